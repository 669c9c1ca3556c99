import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred.review._queue import LabelQueue


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), labelled_fraction=st.sampled_from([0, 0.1, 0.5, 1]))
def test_queue_greedily_minimises_the_squared_distance_to_a_label(seed, labelled_fraction):
    rng = np.random.default_rng(seed)
    points, is_labelled = rng.normal(size=(20, 3)), rng.random(20) < labelled_fraction
    queue = LabelQueue(points, np.arange(20), points)
    rows = queue.select_rows(is_labelled, 100)
    assert sorted(rows) == list(np.flatnonzero(~is_labelled))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    for row in rows:
        current = distances[:, is_labelled].min(axis=1, initial=np.inf)
        totals = np.sum(np.minimum(current, distances) ** 2, axis=1)
        assert totals[row] <= totals.min() + 1e-9
        is_labelled[row] = True
