import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from skdimred import SiameseVATTransformer
from skdimred.metrics import discovery_score
from skdimred.model_selection import ClassHoldoutSplit, hide_labels


def test_hide_labels_hides_classes_and_a_fraction_of_each_other_class():
    y = np.repeat(["a", "b", "c"], [10, 20, 5])
    hidden = hide_labels(y, classes=["c"], share=0.7, random_state=0)
    assert dict(zip(*np.unique(hidden, return_counts=True), strict=True)) == {
        "-1": 26,
        "a": 3,
        "b": 6,
    }
    assert ((hidden == y) | (hidden == "-1")).all()


def test_hide_labels_does_not_wrap_unsigned_integers():
    assert hide_labels(np.uint8([1, 2]), classes=2).tolist() == [1, -1]


def test_hide_labels_raises_on_unknown_class():
    with pytest.raises(ValueError, match=r"No row is labelled \['blip'\]"):
        hide_labels(["Blip"], classes=["blip"])


@given(st.lists(st.sampled_from([*"abcdef", None]), max_size=30), st.integers(0, 9))
def test_splits_hold_out_whole_classes_and_train_on_unlabelled_rows(extra, seed):
    y = np.array([*"abc", *extra], dtype=object)
    splits = list(ClassHoldoutSplit(random_state=seed).split(y, y))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert not set(y[train]) & set(y[test])
        assert len(set(y[test])) >= 2
    assert {name for _, test in splits for name in y[test]} == set(y) - {None}


def test_split_raises_on_too_few_classes():
    with pytest.raises(ValueError, match="at least 3 labelled classes, but y has 2"):
        next(ClassHoldoutSplit().split([0, 1, -1], [0, 1, -1]))


def test_search_prefers_a_sound_model_to_collapsed_ones():
    X, digit = (array[:600] for array in load_digits(return_X_y=True))
    # Each split holds out 4 classes. With 10 clusters and one initialisation, the seed of k-means
    # moves the NMI by as much as the choice of objective does.
    kmeans = KMeans(4, n_init=10, random_state=0)
    steps = [("emb", SiameseVATTransformer(random_state=0)), ("km", kmeans)]
    grid = [{"emb__objective": ["paper", "neighbors"]}, {"emb__n_components": [1]}]
    search = GridSearchCV(
        Pipeline(steps).set_params(emb__max_epochs=15),
        grid,
        cv=ClassHoldoutSplit(2),
        scoring=discovery_score,
        refit=False,
    ).fit(X, hide_labels(digit, classes=[7, 8, 9]))
    assert search.best_params_ == {"emb__objective": "neighbors"}


def test_hide_labels_raises_on_nan_share_and_nested_labels():
    with pytest.raises(ValueError, match="share must be from 0 to 1"):
        hide_labels([0, 1], share=np.nan)
    with pytest.raises(ValueError, match="one name or number for each row"):
        hide_labels([[0], [1, 2]])
