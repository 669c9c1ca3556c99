"""Inputs on which a verdict of "new" or "known" is easy to get wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels


def fit_pipeline(X, y, seed=0):
    steps = SiameseVATTransformer(random_state=seed), ClassDiscovery(random_state=seed)
    return make_pipeline(*steps).fit(X, y)


def get_row_statuses(discovery):
    return np.append(discovery.status_, "stray")[discovery.labels_]


def is_found(discovery, is_member, statuses=("new",)):
    """Whether one cluster holds most of the class, and the class fills most of that cluster."""
    overlaps = np.bincount(discovery.labels_[is_member] + 1, minlength=discovery.n_clusters_ + 1)
    is_match = overlaps[1:] > np.maximum(is_member.sum(), discovery.cluster_sizes_) / 2
    return np.isin(discovery.status_[is_match], statuses).any()


@pytest.fixture(scope="module")
def omicron(real_data):
    table = pd.read_csv(real_data / "glitches" / "o1_omicron.csv").sort_values("GPStime")
    table = table[~table["label"].isin(["No_Glitch", "None_of_the_Above"])]
    columns = ["peakFreq", "snr", "centralFreq", "duration", "bandwidth"]
    return table[columns].to_numpy(), table["label"].to_numpy(str)


@pytest.fixture(scope="module")
def glitches(real_data):
    def read_glitches(name):
        with np.load(real_data / "glitches" / f"{name}.npz") as arrays:
            return arrays["X"], arrays["y"].astype(object)

    return read_glitches("four_views"), read_glitches("o3_livingston")


def test_noise_columns_make_no_new_class(omicron):
    X, truth = omicron
    classes = ["Blip", "Koi_Fish", "Scattered_Light", "Whistle"]
    rows = np.concatenate([np.flatnonzero(truth == name)[:150] for name in classes])
    X = np.c_[X[rows], np.random.default_rng(0).normal(size=(len(rows), 100))]
    y = hide_labels(truth[rows], share=0.5, random_state=0)
    assert not fit_pipeline(X, y)[-1].is_new_.any()


def test_labelled_and_unlabelled_rows_embed_alike():
    X, truth = make_blobs(600, n_features=100, centers=3, cluster_std=25, random_state=0)
    y = hide_labels(truth, share=0.75, random_state=0)
    Z = SiameseVATTransformer(random_state=0).fit_transform(X, y)
    centers = np.array([Z[truth == index].mean(axis=0) for index in range(3)])
    assert roc_auc_score(y >= 0, np.sum(Z * centers[truth], axis=1)) == pytest.approx(0.5, abs=0.08)


def test_the_few_unlabelled_rows_of_known_classes_make_no_new_class():
    X, digit = load_digits(n_class=5, return_X_y=True)
    assert not fit_pipeline(X, hide_labels(digit, share=0.05, random_state=0))[-1].is_new_.any()


def test_predict_accepts_ordinary_later_rows_after_a_small_fit():
    X, digit = load_digits(return_X_y=True)
    model = fit_pipeline(X[::2], hide_labels(digit[::2], classes=[3], share=0.5, random_state=0))
    assert np.mean(model.predict(X[1::2]) < 0) < 0.03


def test_false_alarm_rate_on_classes_with_several_styles():
    X, digit = load_digits(return_X_y=True)
    Z = SiameseVATTransformer(random_state=0).fit_transform(X[:700])
    alarms = [
        ClassDiscovery().fit(Z, hide_labels(digit[:700], share=share, random_state=seed)).is_new_
        for share in (0.5, 0.9)
        for seed in range(5)
    ]
    assert np.mean([is_new.any() for is_new in alarms]) <= 0.1


def test_row_p_values_are_calibrated_and_small_for_a_new_class():
    X, truth = make_blobs(3000, n_features=4, centers=3, random_state=0)
    y = hide_labels(truth, classes=[2], share=0.7, random_state=0)
    p_values = ClassDiscovery().fit(X, y).p_values_
    assert np.isnan(p_values[y >= 0]).all()
    assert 0.03 < np.mean(p_values[(y < 0) & (truth < 2)] <= 0.1) < 0.15
    assert p_values[truth == 2].max() < 0.01


def test_a_large_class_beside_tiny_labelled_ones_is_new(glitches):
    (X, truth), _ = glitches
    discovery = fit_pipeline(X, np.where(truth == "Whistle", None, truth))[-1]
    assert discovery.is_new_.sum() == 1
    assert is_found(discovery, truth == "Whistle")


def test_seeds_agree_on_a_pool_from_another_observing_run(glitches):
    (views, names), (pool, _) = glitches
    X, y = np.concatenate([views[:, 3:], pool]), np.append(names, [None] * len(pool))
    first, second = (get_row_statuses(fit_pipeline(X, y, seed)[-1]) == "new" for seed in (0, 1))
    assert np.mean(first == second) > 0.95


def test_one_wrong_label_makes_no_new_class_and_is_listed(glitches):
    _, (X, truth) = glitches
    is_labelled = (pd.Series(truth).groupby(truth).cumcount() < 40) | (truth == "Fast_Scattering")
    y = np.where(is_labelled, truth, None)
    y[wrong := np.flatnonzero(truth == "Scattered_Light")[100]] = "Fast_Scattering"
    discovery = fit_pipeline(X, y)[-1]
    assert not discovery.is_new_.any()
    assert discovery.suspect_labels_.loc[wrong].tolist() == ["Fast_Scattering", "Scattered_Light"]


def test_seeds_flag_the_same_rows_of_hidden_omicron_classes(omicron):
    X, truth = omicron
    hidden = ["1080Lines", "Extremely_Loud", "Power_Line", "Scratchy", "Whistle"]
    y = hide_labels(truth, classes=hidden, share=0.5, random_state=0)
    fits = [fit_pipeline(X, y, seed)[-1] for seed in (0, 1)]
    is_hidden = np.isin(truth, hidden)
    flagged = [get_row_statuses(fit) == "new" for fit in fits]
    assert np.mean(flagged[0] == flagged[1]) > 0.95
    for is_new in flagged:
        assert is_hidden[is_new].mean() > 0.9
        assert is_new[is_hidden].mean() > 0.65


def test_a_class_that_appears_after_the_labelled_period_is_flagged(omicron):
    X, truth = omicron
    y = np.where(np.arange(len(X)) < len(X) // 2, truth, None)
    statuses = get_row_statuses(fit_pipeline(X, y)[-1])
    assert np.mean(np.isin(statuses[truth == "1400Ripples"], ["new", "candidate", "variant"])) > 0.5


@pytest.mark.parametrize("unseen", ["Fast_Scattering", "Koi_Fish", "Scattered_Light"])
def test_predict_rejects_an_unseen_class_and_noise(glitches, unseen):
    _, (X, truth) = glitches
    is_fitted = (truth != unseen) & (np.arange(len(X)) % 3 > 0)
    model = fit_pipeline(X[is_fitted], hide_labels(truth[is_fitted], share=0.5, random_state=0))
    is_known = model.predict(X) >= 0
    assert is_known[truth == unseen].mean() <= 0.1
    assert is_known[(truth != unseen) & ~is_fitted].mean() >= 0.85
    noise = np.random.default_rng(0).integers(256, size=X[:20].shape, dtype=np.uint8)
    assert (model.predict(noise) == -1).all()


@pytest.mark.parametrize("share", [0.5, 0.995])
def test_a_small_distant_class_in_a_large_pool_is_new(share):
    X, truth = make_blobs([33_000] * 3 + [60], centers=20 * np.eye(8)[:4], random_state=0)
    discovery = ClassDiscovery().fit(
        X, hide_labels(truth, classes=[3], share=share, random_state=0)
    )
    np.testing.assert_array_equal(get_row_statuses(discovery) == "new", truth == 3)


def test_hundreds_of_classes():
    X, truth = make_blobs(8000, n_features=16, centers=400, cluster_std=0.3, random_state=0)
    y = hide_labels(truth, classes=range(200, 400), share=0.5, random_state=0)
    discovery = ClassDiscovery().fit(X, y)
    assert discovery.is_new_.sum() == 200
    assert nmi_score(truth, discovery.labels_) > 0.999


def test_two_distant_classes_are_not_merged_by_clipping():
    X, truth = make_blobs([1500, 1500, 30, 30], centers=8 * np.eye(6)[[0, 1, 0, 0]], random_state=0)
    X[:, 5] += np.array([0, 0, 100, 10_000])[truth]
    discovery = fit_pipeline(X, hide_labels(truth, classes=[2, 3], share=0.5, random_state=0))[-1]
    assert is_found(discovery, truth == 2)
    assert is_found(discovery, truth == 3)


def test_the_unlabelled_side_of_a_class_is_a_variant():
    X, truth = make_blobs([800, 400, 300], centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    y = hide_labels(truth, classes=[2], share=0.5, random_state=0)
    y[(truth == 0) & (X[:, 0] > 0)] = -1
    discovery = ClassDiscovery().fit(X, y)
    assert discovery.status_[0] == "new"
    assert discovery.is_new_.sum() == 1
    assert set(discovery.known_class_[discovery.status_ == "variant"]) == {0}


def test_too_few_labels_give_ranked_candidates():
    X, _ = make_blobs([200, 200, 150, 40], centers=20 * np.eye(4), shuffle=False, random_state=0)
    y = np.full(len(X), -1)
    y[[0, 1, 200, 201]] = 0, 0, 1, 1
    discovery = ClassDiscovery().fit(X, y)
    assert discovery.status_.tolist() == ["candidate", "candidate", "known", "known"]
    assert discovery.cluster_sizes_[:2].tolist() == [150, 40]
    assert discovery.min_detectable_size_ > 150


def test_subclusters_are_nested_and_cover_their_cluster():
    centers = [[0, 0], [6, 0], [0, 15], [99, 0]]
    X, truth = make_blobs(400, centers=centers, cluster_std=0.5, random_state=0)
    discovery = ClassDiscovery().fit(X, truth == 3)
    two, three = (discovery.get_subclusters(0, count) for count in (2, 3))
    assert nmi_score(truth, three) == pytest.approx(1)
    assert nmi_score(truth.clip(min=1), two) == pytest.approx(1)
    np.testing.assert_array_equal(two >= 0, discovery.labels_ == 0)


def test_copies_of_one_row_are_not_a_class_unless_the_data_are_discrete():
    X, truth = make_blobs(600, centers=10 * np.eye(3), random_state=0)
    y = hide_labels(truth, share=0.5, random_state=0)
    copies = np.repeat([[15.0, 0, 0]], 40, axis=0)
    assert set(ClassDiscovery().fit(np.r_[X, copies], [*y, *[-1] * 40]).status_) == {"known"}
    discrete = ClassDiscovery().fit(np.eye(3)[truth], hide_labels(y, classes=[2]))
    assert discrete.status_.tolist() == ["new", "known", "known"]


def test_one_unlabelled_gaussian_is_one_cluster():
    assert fit_pipeline(np.random.default_rng(0).normal(size=(600, 8)), None)[-1].n_clusters_ == 1


@pytest.mark.parametrize("scale", [0, 1])
def test_uninformative_embedding_warns(scale):
    X = scale * np.random.default_rng(0).normal(size=(400, 4))
    with pytest.warns(UserWarning, match="does not separate the labelled classes"):
        ClassDiscovery().fit(X, np.arange(400) % 4 - 1)


def test_labels_inside_a_new_cluster_are_suspect():
    X, truth = make_blobs([200] * 3, centers=10 * np.eye(3), shuffle=False, random_state=0)
    y = hide_labels(truth, classes=[2], share=0.5, random_state=0)
    y[-3:] = 0
    assert ClassDiscovery().fit(X, y).suspect_labels_.index.tolist() == [597, 598, 599]
