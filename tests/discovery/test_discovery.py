import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels


def make_clusters(*sizes):
    return make_blobs(sizes, centers=np.eye(len(sizes)), cluster_std=0.05, random_state=0)


@parametrize_with_checks([ClassDiscovery()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
@pytest.mark.parametrize("n_clusters", ["auto", 4])
def test_a_common_and_a_rare_new_class_are_found(share, n_clusters):
    X, truth = make_clusters(400, 300, 500, 15)
    y = hide_labels(truth, classes=[2, 3], share=share, random_state=0)
    model = ClassDiscovery(n_clusters).fit(X, y)
    assert model.known_class_.tolist() == [None, None, 0, 1]
    # At a label rate of 2%, 15 rows without a label are not significant.
    rare_status = "candidate" if share == 0.98 else "new"
    assert model.status_.tolist() == ["new", rare_status, "known", "known"]
    np.testing.assert_array_equal(model.is_new_, model.status_ == "new")
    assert model.cluster_sizes_.tolist() == [500, 15, 400, 300]
    np.testing.assert_allclose(model.novelty_, [1, 1, 0, 0], atol=0.15)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert truth[model.exemplars_[1]].tolist() == [3] * 12
    assert model.typicality_[model.exemplars_[1][0]] == 1


@pytest.mark.parametrize("share", [0.5, 0.95])
@pytest.mark.parametrize("sizes", [(1000,), (400, 300, 60)])
def test_known_classes_alone_give_no_new_cluster(sizes, share):
    X, truth = make_blobs(sizes, n_features=8, random_state=0)
    model = ClassDiscovery().fit(X, hide_labels(truth, share=share, random_state=0))
    assert np.mean(model.is_new_[model.labels_]) < 0.05


def test_adjacent_new_class_is_detected_by_its_label_count():
    X, truth = make_blobs(900, centers=[[0, 0], [5, 0], [40, 0]], random_state=0)
    model = ClassDiscovery().fit(X, hide_labels(truth, classes=[1], share=0.5, random_state=0))
    assert np.mean(model.is_new_[model.labels_] == (truth == 1)) > 0.95
    assert model.nearest_class_[0] == 0


def test_overlapping_new_class_is_not_a_variant():
    centers = np.pad([[0], [5], [60]], [(0, 0), (0, 7)])
    X, truth = make_blobs(1200, centers=centers, random_state=0)
    model = ClassDiscovery().fit(X, hide_labels(truth, classes=[1], share=0.5, random_state=0))
    assert model.is_new_.sum() == 1
    assert np.mean(model.is_new_[model.labels_] == (truth == 1)) > 0.95


def test_a_few_rows_between_two_new_classes_do_not_join_them():
    X, truth = make_blobs(900, centers=[[0, 0], [20, 0], [10, 40]], random_state=0)
    bridge = np.linspace([2, 0], [18, 0], 16)
    y = [*hide_labels(truth, classes=[0, 1], share=0.5, random_state=0), *[-1] * 16]
    assert nmi_score(truth, ClassDiscovery().fit(np.vstack([X, bridge]), y).labels_[:900]) > 0.99


def test_new_cluster_excludes_the_boundary_of_a_known_class():
    centers = np.array([[0, 0], [0, 20], [-20, 0], [10, 0]])
    X, truth = make_blobs([400, 400, 400, 300], centers=centers, shuffle=False, random_state=0)
    typical = np.linalg.norm(X - centers[truth], axis=1) < 0.85
    model = ClassDiscovery().fit(X, np.where(typical & (truth < 3), truth, -1))
    assert np.mean(np.append(model.is_new_, False)[model.labels_] == (truth == 3)) > 0.98


def test_peripheral_labels_do_not_make_a_cluster_known():
    X, truth = make_clusters(200, 200, 200)
    y = hide_labels(truth, classes=[1, 2])
    fringe = X[truth == 1].mean(axis=0) + np.array([[0, 0.2, 0.1], [0, 0.22, 0.1]])
    model = ClassDiscovery().fit(np.vstack([X, fringe]), [*y, 7, 7])
    assert model.known_class_.tolist() == [None, None, 0, 7]


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_naming_a_clusters_typical_members_names_all_of_it(share):
    X, truth = make_clusters(300, 300, 300)
    y = hide_labels(truth, classes=[2], share=0.5, random_state=0)
    first = ClassDiscovery().fit(X, y)
    y[(first.labels_ == 0) & (first.typicality_ > 1 - share)] = 2
    assert not ClassDiscovery().fit(X, y).is_new_.any()


def test_sub_classes_are_sought_only_where_asked():
    X, truth = make_clusters(200, 100, 200)
    y = hide_labels(np.array(["Blip", "Blip", "Tomte"])[truth], share=0.5, random_state=0)
    assert ClassDiscovery().fit(X, y).n_clusters_ == 2
    model = ClassDiscovery(split=["Blip", "Tomte"]).fit(X, y)
    assert sorted(model.known_class_) == ["Blip", "Blip", "Tomte"]
    assert nmi_score(truth, model.labels_) == pytest.approx(1)


def test_a_lone_far_row_is_stray():
    X, truth = make_clusters(200, 200, 1)
    model = ClassDiscovery().fit(X, hide_labels(truth, classes=[1, 2]))
    np.testing.assert_array_equal(model.labels_ == -1, truth == 2)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(-1, 3)), min_size=1, max_size=60))
def test_labelled_rows_keep_their_class_and_no_cluster_is_empty(rows):
    position, y = np.transpose(rows)
    model = ClassDiscovery().fit(position[:, None], y)
    assert model.known_class_[model.labels_[y >= 0]].tolist() == y[y >= 0].tolist()
    assert set(model.labels_) - {-1} == set(range(model.n_clusters_))


def test_a_bare_search_does_not_reward_collapse():
    X, digit = (array[:900] for array in load_digits(return_X_y=True))
    y = hide_labels(digit, classes=range(5, 10), share=0.5, random_state=0)
    embedding = SiameseVATTransformer(random_state=0)
    pipeline = Pipeline([("emb", embedding), ("find", ClassDiscovery())])
    grid = [{"emb__n_components": [1, 32]}, {"emb__vat_weight": [1e4]}]
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    assert search.best_params_ == {"emb__n_components": 32}
    assert nmi_score(digit[y < 0], search.best_estimator_["find"].labels_[y < 0]) > 0.8


def test_a_failed_fit_changes_nothing():
    X, y = make_clusters(20, 20)
    with pytest.raises(ValueError, match="3 labels"):
        (model := ClassDiscovery()).fit(X, y[:3])
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 5), np.nan))
    np.testing.assert_array_equal(model.predict(X), expected)
