from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skdimred.diagnostics import FailedSimulationsWarning, _c2st, c2st

A, B = np.random.default_rng(0).normal(size=(2, 1000, 2))


@pytest.mark.parametrize("shift", [0, 2])
def test_c2st_reaches_bayes_accuracy_at_strain_scale(shift):
    reference, draws = np.float32(1e-22 * A), np.float32(1e-22 * (B + np.array([shift, 0])))
    assert c2st(reference, draws) == pytest.approx(norm.cdf(shift / 2), abs=0.03)


def test_c2st_follows_sbibm_protocol_and_matches_columns_by_name(monkeypatch):
    classifier = Mock(return_value=KNeighborsClassifier())  # Fast, and sensitive to scale.
    monkeypatch.setattr(_c2st, "MLPClassifier", classifier)
    a, b = A[:150].reshape(60, 5), B[:150].reshape(60, 5) + np.arange(5) / 2
    expected = cross_val_score(
        KNeighborsClassifier(),
        (np.r_[a, b] - a.mean(axis=0)) / a.std(axis=0, ddof=1),
        np.arange(120) >= 60,
        cv=KFold(5, shuffle=True, random_state=1),
    ).mean()
    a, b = (pd.DataFrame(values, columns=list("abcde")) for values in (a, b))
    assert c2st(a, b[list("edcba")]) == expected
    classifier.assert_called_once_with((50, 50), max_iter=10000, random_state=1)


def test_c2st_warns_of_nan_rows_and_separates_constant_reference():
    with pytest.warns(FailedSimulationsWarning, match="1 of 30"):
        assert c2st(np.zeros((30, 6)), np.outer(np.r_[np.nan, np.ones(29)], [1e-22] * 6)) == 1


@pytest.mark.parametrize(
    ("reference", "draws", "message"),
    [
        (A, B[:10], "same number of rows; got 1,000 and 10"),
        (A, B[:, 0], "1 parameters, not 2"),
        (A, B[None], "draws must have shape"),
        (A[:0], B[:0], "reference must have shape"),
        (A[:1], B[:1], "at least 5"),
    ],
)
def test_c2st_raises_on_invalid_input(reference, draws, message):
    with pytest.raises(ValueError, match=message):
        c2st(reference, draws)
