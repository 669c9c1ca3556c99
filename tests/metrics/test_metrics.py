import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdimred import metrics

X, Y = make_blobs(60, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)


def test_nmi_uses_the_geometric_mean_and_ignores_unlabelled_rows():
    # The mutual information is 1 bit, and the entropies are 1 and 2 bits.
    assert metrics.nmi_score([0, 0, 1, 1, -1], [0, 1, 2, 3, 0]) == pytest.approx(1 / np.sqrt(2))


def test_nmi_raises_on_single_class():
    with pytest.raises(ValueError, match="at least two labelled classes"):
        metrics.nmi_score(["a", "a", None], [0, 0, 1])


@pytest.mark.parametrize("clusterer", [KMeans(3, random_state=0), AgglomerativeClustering(3)])
def test_discovery_score_with_and_without_predict(clusterer):
    pipeline = make_pipeline(StandardScaler(), clusterer).fit(X)
    partial_labels = np.where(np.arange(60) % 2, Y, -1)
    assert metrics.discovery_score(pipeline, X[:40], partial_labels[:40]) == pytest.approx(1)
    assert len(pipeline[-1].labels_) == 60


def test_discovery_score_raises_without_clusterer():
    with pytest.raises(TypeError, match="not a clusterer"):
        metrics.discovery_score(StandardScaler().fit(X), X, Y)


def test_pooled_scorer_fits_on_the_test_rows_without_their_labels():
    fit_labels = []

    class Spy(KMeans):
        def fit(self, X, y):
            fit_labels.append(y)
            return super().fit(X)

    score = metrics.PooledScorer(X, Y)(Spy(3, random_state=0), X[Y > 0], Y[Y > 0])
    assert score == pytest.approx(1)
    assert fit_labels[0].tolist() == np.where(Y > 0, -1, 0).tolist()


def test_mean_average_precision_matches_worked_example():
    embedding, y = [[0], [1], [3], [9], [100], [0.5]], ["a", "a", "b", "b", "alone", None]
    assert metrics.mean_average_precision(embedding, y) == pytest.approx((1 + 1 + 1 / 3 + 1) / 4)


def test_collapsed_embedding_scores_no_better_than_chance():
    collapsed, y = np.zeros((60, 2)), np.sort(Y)
    assert metrics.pair_accuracy(collapsed, y, metrics.pair_threshold(collapsed, y)) == 0.5
    assert metrics.mean_average_precision(collapsed, y) < 1 / 3


def test_mean_average_precision_handles_float32_at_strain_scale():
    assert metrics.mean_average_precision(np.float32(X * 1e-24), Y) == 1


@pytest.mark.parametrize("threshold", [np.nan, "1", None])
def test_pair_accuracy_raises_on_invalid_threshold(threshold):
    with pytest.raises(ValueError, match="threshold must be a distance"):
        metrics.pair_accuracy(X, Y, threshold)
