import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

from skdimred.siamese import _neighbors
from skdimred.siamese._neighbors import find_nearest_neighbors

DIGITS = load_digits().data + np.random.default_rng(0).normal(0, 0.1, (1797, 64))


def compute_recall(points, **options):
    torch.manual_seed(0)
    found = find_nearest_neighbors(torch.tensor(points).float(), 10, **options).numpy()
    exact = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
    return (found[:, :, None] == exact[:, None]).any(axis=1).mean(axis=1)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_few_rows_get_their_exact_neighbours_wherever_the_origin_is(n_threads):
    assert compute_recall(DIGITS + 1000, n_threads=n_threads).mean() > 0.9995


def test_many_rows_get_nearly_all_and_so_does_a_rare_class(monkeypatch):
    monkeypatch.setattr(_neighbors, "MAX_EXACT_ROWS", 100)
    rare = np.random.default_rng(0).normal(20, 1, (12, 64))
    fractions = compute_recall(np.vstack([DIGITS, rare]))
    assert fractions.mean() > 0.98
    assert fractions[-12:].min() == 1
