"""The classifier two-sample test."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

from .._utils.random_state import draw_seed
from .._validation.simulations import find_finite_simulations
from ._parameters import check_matching_tables

_N_FOLDS = 5


def c2st(reference: Any, draws: Any, *, n_jobs: int | None = None, random_state: Any = 1) -> float:
    """Run the classifier two-sample test: 0.5 if the sets are indistinguishable, up to 1.

    This is the protocol of the sbibm benchmark. Both sets are standardised by the reference. An MLP
    with two hidden layers, of ten units per parameter, is scored by five-fold cross-validation.
    Published figures use 10,000 draws per set; fewer draws bias the score towards 0.5.

    Parameters
    ----------
    reference, draws : array-like of shape (n, parameters) or (n,)
        Two sets with the same number of rows. A row with NaN or infinity in either is dropped
        from both, with a `FailedSimulationsWarning`.
    n_jobs : int, optional
        The number of folds to train in parallel.
    random_state : int, RandomState or None, default=1
        Seeds the folds and the classifier.

    Returns
    -------
    float
        The accuracy on held-out draws.

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred.diagnostics import c2st
    >>> reference, draws = np.random.default_rng(0).normal(size=(2, 100, 2))
    >>> c2st(reference, draws + 20)
    1.0
    """
    tables = check_matching_tables({"reference": reference, "draws": draws})
    reference, draws = (table.to_numpy() for table in tables)
    if len(reference) != len(draws):
        raise ValueError(
            "reference and draws must have the same number of rows; "
            f"got {len(reference):,} and {len(draws):,}."
        )
    rows = find_finite_simulations(reference, draws)
    if len(rows) < _N_FOLDS:
        raise ValueError(
            f"c2st needs at least {_N_FOLDS} finite rows in each set; got {len(rows)}."
        )
    reference, pooled = reference[rows], np.vstack([reference[rows], draws[rows]])
    # Scale a column that is constant in the reference by the pooled range, so differences remain.
    scale = np.where(np.ptp(reference, axis=0), reference.std(0, ddof=1), np.ptp(pooled, axis=0))
    pooled = (pooled - reference.mean(axis=0)) / np.where(scale, scale, 1)

    seed = draw_seed(None) if random_state is None else random_state
    hidden_size = 10 * pooled.shape[1]
    accuracies = cross_val_score(
        MLPClassifier((hidden_size, hidden_size), max_iter=10_000, random_state=seed),
        pooled,
        np.repeat([0, 1], len(rows)),
        cv=KFold(_N_FOLDS, shuffle=True, random_state=seed),
        n_jobs=n_jobs,
        error_score="raise",
    )
    return float(accuracies.mean())
