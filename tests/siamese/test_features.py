"""Choosing features and weighting columns; missing values and categorical columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs

from skdimred import (
    ClassDiscovery,
    SiameseAETransformer,
    SiameseVATTransformer,
    load,
    save,
)
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels
from skdimred.siamese._columns import compute_column_weights
from skdimred.siamese._metric import propagate_labels

X, TRUTH = make_blobs(600, n_features=8, centers=4, cluster_std=2, random_state=0)
Y = hide_labels(TRUTH, classes=[3], share=0.5, random_state=0)


def score_clusters(Z, truth):
    return nmi_score(truth, KMeans(len(set(truth)), n_init=10, random_state=0).fit_predict(Z))


def test_known_classes_select_features_that_ignore_position(tmp_path):
    rng = np.random.default_rng(0)
    truth, time = np.arange(300) % 6, np.arange(96) - rng.uniform(20, 76, (300, 1))
    # A pulse and its mirror image have one spectrum and one histogram; only their shape differs.
    time *= np.array([1, -1, 2, -2, 4, -4])[truth, None] / 12
    series = (np.exp(-abs(time)) * (time > 0) + rng.normal(0, 0.01, time.shape))[:, None]
    model = SiameseVATTransformer(random_state=0)
    Z = model.fit_transform(series, np.where(truth < 4, truth, -1))
    assert model.descriptor_names_ == ["convolutions"]
    assert model.feature_selection_["weight"].sum() == pytest.approx(1)
    assert score_clusters(Z[truth >= 4], truth[truth >= 4]) > 0.9
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").transform(series), Z, atol=1e-3)


def test_default_descriptor_is_used_with_too_few_labels():
    model = SiameseVATTransformer(max_epochs=1).fit(X[:100], [0, 0, 1, 1] + [-1] * 96)
    assert model.descriptor_names_ == ["table"]
    assert model.feature_selection_["score"].isna().all()


def test_a_label_reaches_the_neighbours_and_not_its_own_row():
    points = torch.tensor([0.0, 1, 2, 3, 50, 51, 52, 53])[:, None]
    propagated = propagate_labels(points, torch.tensor([0, -1, -1, -1, 1, 1, 0, -1]))
    assert propagated.tolist()[:7] == [-1, 0, 0, 0, 1, 1, -1]


def test_only_columns_without_structure_are_down_weighted():
    rng = np.random.default_rng(0)
    rare_shift = rng.normal(size=600) + 50 * (np.arange(600) < 15)
    table = np.c_[X, rare_shift, rng.normal(size=(600, 50)), np.eye(3)[rng.integers(3, size=600)]]
    weights = compute_column_weights(torch.tensor(table).float(), torch.tensor(Y))
    assert weights[:9].min() > 0.5 > 0.2 > weights[9:].max()


def test_noise_columns_keep_the_clustering_of_real_triggers(real_data):
    table = pd.read_csv(real_data / "glitches" / "o1_omicron.csv")[::3]
    clean = table[["peakFreq", "snr", "centralFreq", "duration", "bandwidth"]].to_numpy()
    noisy = np.c_[clean, np.random.default_rng(0).normal(size=(len(clean), 100))]
    truth = table["label"].to_numpy(str)
    hidden = np.isin(truth, np.unique(truth)[::2])
    y, model = np.where(hidden, None, truth), SiameseVATTransformer(random_state=0)
    scores = [
        score_clusters(model.fit_transform(x, y)[hidden], truth[hidden]) for x in (clean, noisy)
    ]
    assert scores[1] > 0.9 * scores[0]


def test_rows_that_fit_did_not_see_cluster_as_well():
    images, digit = load_digits(return_X_y=True)
    hidden, is_fitted = digit >= 5, np.arange(len(digit)) % 3 == 0
    y = np.where(hidden, -1, digit)
    Z = SiameseVATTransformer(random_state=0).fit(images[is_fitted], y[is_fitted]).transform(images)
    fitted, unseen = (
        score_clusters(Z[r], digit[r]) for r in (hidden & is_fitted, hidden & ~is_fitted)
    )
    assert unseen > fitted - 0.03


@pytest.mark.parametrize("cls", [SiameseAETransformer, SiameseVATTransformer])
def test_missingness_alone_makes_no_class(cls):
    table = X.copy()
    table[(Y < 0) & (np.arange(600) % 2 == 0), :3] = np.nan
    model = cls(random_state=0)
    discovery = ClassDiscovery().fit(model.fit_transform(table, Y), Y)
    assert discovery.is_new_.sum() == 1
    assert nmi_score(TRUTH, discovery.labels_) > 0.9


def test_model_fitted_on_complete_rows_fills_missing_values():
    model = SiameseVATTransformer(random_state=0).fit(X, Y)
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    assert score_clusters(model.transform(incomplete), TRUTH) > 0.9
    incomplete[7] = np.nan
    with pytest.raises(ValueError, match="Row 7 of X is all NaN"):
        model.transform(incomplete)


def test_categorical_columns_count_only_where_they_relate_to_the_classes(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(
        detector=rng.choice(["H1", "L1", "V1"], 600),
        state=pd.Categorical(np.where(np.arange(600) % 2 * (TRUTH == 3), "unlocked", "locked")),
    )
    truth = TRUTH + (table["state"] == "unlocked")
    table.loc[:5, "detector"] = None
    model = SiameseVATTransformer(random_state=0)
    Z = model.fit_transform(table, Y)
    assert score_clusters(Z, truth) > 0.95
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").transform(table[:9]), Z[:9], atol=1e-4)
    with pytest.warns(UserWarning, match="'detector' has values that fit did not see"):
        assert score_clusters(model.transform(table.assign(detector="K1")), truth) > 0.95
    with pytest.raises(ValueError, match="categorical columns"):
        model.transform(table.drop(columns="state"))


@pytest.mark.parametrize("learning_rate", [1, 100])
def test_collapse_from_a_high_learning_rate_raises(learning_rate):
    model = SiameseAETransformer(learning_rate=learning_rate, random_state=0)
    with pytest.raises(ValueError, match=f"learning_rate below {learning_rate}"):
        model.fit(load_digits().data[:500])


def test_default_descriptor_that_sees_nothing_is_replaced():
    rng, classes = np.random.default_rng(0), np.arange(60) % 2
    X = rng.random((2, 2, 12, 12))[classes] + rng.uniform(0, 0.05, (60, 2, 12, 12))
    model = SiameseVATTransformer(random_state=0).fit(X)
    assert model.descriptor_names_ == ["image"]
    Z = model.transform(X)
    assert ((Z @ Z[0] > Z @ Z[1]) == (classes == 0)).all()


def test_listed_candidates_read_series_of_many_channels(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(40, 12, 20)), np.arange(40) % 2
    with pytest.raises(ValueError, match=r"encoder=\['series', 'raw', 'convolutions'"):
        SiameseVATTransformer().fit(X, y)
    model = SiameseVATTransformer(encoder=["convolutions", "raw"]).fit(X, y)
    assert set(model.feature_selection_["descriptor"]) == {"convolutions", "raw"}
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), model.transform(X))


@pytest.mark.parametrize(
    ("parameters", "shape", "message"),
    [
        ({"encoder": []}, (4,), "must list some of"),
        ({"encoder": ["raw", "rwa"]}, (1, 9), "must list some of"),
        ({"encoder": ["series", "image"]}, (1, 9), r"reads images .*\(20, 1, 9\)\.$"),
        ({"encoder": ["raw"]}, (9,), r"pass X\[:, None\]"),
        ({"encoder": "convolutional"}, (64, 1), r"X.transpose\(0, 2, 1\)"),
        ({"encoder": ["convolutional"], "objective": "paper"}, (1, 9), "does not choose among"),
    ],
)
def test_encoder_that_does_not_suit_the_samples_is_refused(parameters, shape, message):
    with pytest.raises(ValueError, match=message):
        SiameseVATTransformer(**parameters).fit(np.random.default_rng(0).random((20, *shape)))
