import astropy.table
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from skdimred import ClassDiscovery, FlowPosterior, SiameseTransformer, SimilarityIndex, WaveformSVD
from skdimred._validation.labels import encode_labels

COLUMNS = dict(zip("abc", np.random.default_rng(0).random((3, 40)), strict=True))
LABELS = ["x", "y", "", ""] * 10

pytestmark = pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table, astropy.table.Table])


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (SiameseTransformer(max_epochs=1, random_state=0), "transform"),
        (ClassDiscovery(2, random_state=0), "predict"),
        (WaveformSVD(2), "transform"),
    ],
)
def test_estimators_match_pandas(make_table, estimator, method):
    frame, table = pd.DataFrame(COLUMNS), make_table(COLUMNS)
    expected = getattr(clone(estimator).fit(frame, LABELS), method)(frame)
    fitted = clone(estimator).fit(table, make_table({"y": LABELS})["y"])
    assert list(fitted.feature_names_in_) == list(COLUMNS)
    np.testing.assert_allclose(getattr(fitted, method)(table), expected, atol=1e-6)


def test_index_accepts_samples_and_metadata(make_table):
    index = SimilarityIndex().fit(make_table(COLUMNS), metadata=make_table({"label": LABELS}))
    assert set(index.query_id(0, where={"label": "y"})["label"]) == {"y"}


def test_single_column_table_as_labels(make_table):
    assert encode_labels(make_table({"y": [7, -1, 3]})).names.tolist() == [7, None, 3]


def test_posterior_matches_parameters_by_name(make_table):
    X, theta = COLUMNS["c"][:, None], {"a": COLUMNS["a"], "b": COLUMNS["b"]}
    posterior = FlowPosterior(max_epochs=1, random_state=0).fit(X, make_table(theta))
    reordered = make_table(dict(reversed(theta.items())))
    assert posterior.parameter_names_ == ["a", "b"]
    assert posterior.score(X, reordered) == posterior.score(X, pd.DataFrame(theta))
