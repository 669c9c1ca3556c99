import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_moons

from skdimred.metrics import nmi_score
from skdimred.siamese import _neighbors
from skdimred.siamese._graph import (
    build_neighbor_graph,
    compute_graph_targets,
    compute_top_eigenpairs,
)


def test_eigenvalues_match_a_dense_solver_on_a_graph_of_many_clusters():
    torch.manual_seed(0)
    points = make_blobs(600, n_features=5, centers=12, cluster_std=0.3, random_state=0)[0]
    graph = build_neighbor_graph(torch.tensor(points).float(), 10).weights
    scale = graph.sum(axis=1) ** -0.5
    expected = np.linalg.eigvalsh(scale[:, None] * graph.toarray() * scale)
    np.testing.assert_allclose(
        compute_top_eigenpairs(graph, 64)[0][-20:], expected[-20:], atol=1e-3
    )


@pytest.mark.parametrize(("n_copies", "max_exact_rows"), [(1, 20_000), (15, 20_000), (1, 400)])
def test_targets_follow_the_shape_of_a_class(monkeypatch, n_copies, max_exact_rows):
    monkeypatch.setattr(_neighbors, "MAX_EXACT_ROWS", max_exact_rows)
    torch.manual_seed(0)
    X, y = (
        torch.tensor(a).repeat_interleave(n_copies, 0)
        for a in make_moons(500, noise=0.05, random_state=0)
    )
    targets = compute_graph_targets(X.float(), 10).embeddings[::n_copies]
    similarities, same_class = targets @ targets.T, y[::n_copies, None] == y[::n_copies]
    assert similarities[same_class].mean() > 0.4 > 0.1 > similarities[~same_class].mean()
    assert nmi_score(y[::n_copies], KMeans(2, n_init=10, random_state=0).fit_predict(targets)) == 1


def test_only_a_rare_class_is_oversampled():
    torch.manual_seed(0)
    X, y = make_blobs([2000, 980, 20], centers=20 * np.eye(10)[:3], random_state=0)
    weights = compute_graph_targets(torch.tensor(X).float(), 10).sampling_weights
    assert (weights[y < 2] == 1).all()
    assert weights[y == 2].tolist() == pytest.approx([0.02 * 3000 / 20] * 20, rel=0.01)


@pytest.mark.parametrize(("labelled_fraction", "is_weakened"), [(0.5, False), (1, True)])
def test_edges_leaving_a_class_are_weakened_only_if_it_is_fully_labelled(
    labelled_fraction, is_weakened
):
    X, y = make_blobs(600, centers=[[0, 0], [4, 0]], random_state=0)
    is_labelled = (y == 0) & (np.arange(600) < 600 * labelled_fraction)
    similarities = []
    for class_indices in None, torch.tensor(np.where(is_labelled, 0, -1)):
        torch.manual_seed(0)
        targets = compute_graph_targets(torch.tensor(X).float(), 10, 1, class_indices).embeddings
        similarities.append((targets[y == 0].mean(0) @ targets[y == 1].mean(0)).item())
    without_labels, with_labels = similarities
    assert with_labels < without_labels if is_weakened else with_labels == without_labels
