"""What users pass in, good and bad."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from torch import nn

from skdimred import SiameseAETransformer, SiameseTransformer, SiameseVATTransformer
from skdimred.metrics import nmi_score
from skdimred.nn import Descriptor

POOL_LEARNERS = [SiameseAETransformer, SiameseVATTransformer]
X, TRUTH = make_blobs(160, n_features=6, centers=4, random_state=1)
Y = np.where(TRUTH < 2, TRUTH, -1)
IMAGES = np.random.default_rng(0).integers(256, size=(160, 2, 12, 14), dtype=np.uint8)


def make_model(cls=SiameseVATTransformer, **parameters):
    return cls(**{"max_epochs": 5, "random_state": 0} | parameters)


def score_clusters(Z, truth=TRUTH):
    return nmi_score(truth, KMeans(len(set(truth)), n_init=3, random_state=0).fit_predict(Z))


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


SAME_DATA = {
    "strain scale": X * 1e-21,
    "float32 strain scale": (X * 1e-21).astype(np.float32),
    "mixed units": X * [1e-200, 1, 1e200, 3, 1e-5, 1] + [0, 1e9, 0, 0, 0, -7],
    "big-endian": X.astype(">f8"),
    "negative strides": X[::-1].copy()[::-1],
    "read-only": make_read_only(X),
    "lists": X.tolist(),
    "frame": pd.DataFrame(X).astype("Float64"),
}


@pytest.mark.parametrize("same", SAME_DATA.values(), ids=SAME_DATA)
def test_units_and_storage_do_not_matter(same):
    expected = make_model().fit_transform(X, Y)
    np.testing.assert_allclose(make_model().fit_transform(same, Y), expected, atol=0.02)


def test_label_spellings_give_the_same_fit():
    names = np.array(["Whistle", "Blip", "None_of_the_Above"])[Y]
    named = make_model(unlabelled="None_of_the_Above").fit_transform(X, names)
    np.testing.assert_array_equal(named, make_model().fit_transform(X, Y))


@pytest.mark.parametrize("cls", POOL_LEARNERS)
@pytest.mark.parametrize(
    ("y", "lack"),
    [
        (None, "requires y"),
        (np.full(160, -1), "no row is labelled"),
        (np.where(Y == 0, 0, -1), "only one class"),
        ([0, 1, 2] + [-1] * 157, "single row"),
    ],
)
def test_only_direct_raises_on_too_few_labels(cls, y, lack):
    assert score_clusters(make_model(cls, max_epochs=20).fit_transform(X, y)) > 0.95
    with pytest.raises(ValueError, match=lack):
        make_model(SiameseTransformer).fit(X, y)


@pytest.mark.parametrize("cls", POOL_LEARNERS)
def test_constant_columns_copies_and_a_far_outlier(cls):
    awkward = np.vstack([X, X[:80], np.full((1, 6), 1e30)])
    awkward = np.column_stack([awkward, np.full(len(awkward), 5.0)])
    Z = make_model(cls, max_epochs=20).fit_transform(awkward, [*Y, *Y[:80], 0])
    assert np.isfinite(Z).all()
    assert score_clusters(Z[:160]) > 0.95


@pytest.mark.parametrize("cls", POOL_LEARNERS)
@pytest.mark.parametrize("data", [X[:2], np.ones((150, 3)), IMAGES[:3], IMAGES * 0, IMAGES > 99])
def test_tiny_and_featureless_data_give_finite_output(cls, data):
    assert np.isfinite(make_model(cls, max_epochs=2).fit_transform(data)).all()


@pytest.mark.parametrize("data", [X, IMAGES[:, :, 0], IMAGES], ids=["table", "series", "images"])
def test_a_row_is_embedded_alone_and_reconstructed_in_its_shape(data):
    model = make_model(SiameseAETransformer).fit(data, Y)
    Z = model.transform(data)
    np.testing.assert_allclose(model.transform(data[7:8]), Z[7:8], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(Z, axis=1), 1, atol=1e-5)
    assert model.inverse_transform(Z).shape == data.shape


@pytest.mark.parametrize("scale", [1, 1e-21])
def test_reconstruction_is_in_the_users_units(scale):
    data = (X + 100) * scale
    model = SiameseAETransformer(random_state=0).fit(data, Y)
    error = model.inverse_transform(model.transform(data)) - data
    assert np.std(error) < 0.15 * np.std(data - data.mean(axis=0))


@pytest.mark.parametrize("scale", [1, 1e-22])
def test_columns_that_span_decades_are_read_as_logarithms(scale):
    decades = np.c_[scale * np.exp(X[:, :5]), X[:, 5]].astype("f4")
    model = make_model(SiameseAETransformer).fit(decades, Y)
    on_logs = make_model(SiameseAETransformer).fit(X, Y)
    scaled = model.describer_[0](torch.tensor(decades))
    np.testing.assert_allclose(scaled, on_logs.describer_[0](torch.tensor(X)), atol=1e-3)
    np.testing.assert_allclose(model.describer_[0].inverse(scaled), decades, rtol=1e-3)
    assert np.isfinite(model.transform(decades * [0, -1, 1, 1, 1, 1])).all()


def test_even_signed_and_on_or_off_columns_stay_as_they_are():
    rng = np.random.default_rng(0)
    on_or_off = abs(rng.normal(rng.choice([0, 0, 0, 10, 20], 500)))
    table = np.c_[rng.random(500), rng.normal(size=500) ** 3, rng.poisson(0.5, 500), on_or_off]
    assert not make_model().fit(table).describer_[0].floor.any()


def test_series_are_told_apart_by_frequency_whatever_their_phase():
    rng = np.random.default_rng(0)
    phase = np.array([5, 9, 17, 40])[TRUTH, None] * np.linspace(0, 2 * np.pi, 300)
    series = np.sin(phase + rng.uniform(0, 7, (160, 1))) + rng.normal(0, 0.5, phase.shape)
    assert (
        score_clusters(SiameseVATTransformer(random_state=0).fit_transform(series[:, None], Y))
        > 0.9
    )


def test_a_memmap_is_never_copied_whole(tmp_path):
    shape = (3000, 1, 96, 96)
    on_disk = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.uint8, shape)
    on_disk[:] = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    make_model().fit(IMAGES)
    tracemalloc.start()
    make_model(max_epochs=1, neighbor_weight=0).fit(on_disk).transform(on_disk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * on_disk.nbytes


def insert_value(array, value):
    array = array.astype(float)
    array[150, 1] = value
    return array


@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [
        ({}, insert_value(X, np.inf), r"infinity, at index \(150, 1\)"),
        ({}, insert_value(IMAGES, np.nan), r"NaN, at index \(150, 1, 0, 0\)"),
        ({}, insert_value(IMAGES, np.inf), "infinity"),
        ({}, np.ma.masked_greater(X, 0), "masked"),
        (
            {},
            pd.DataFrame(X).assign(name=[f"g{n}" for n in range(160)]),
            "'name' of X has 160 distinct",
        ),
        ({}, pd.DataFrame(X).assign(day=pd.Timestamp(0)), r"columns \['day'\]"),
        ({}, [np.zeros((1, 30 + n % 2)) for n in range(160)], r"X\[1\] has \(1, 31\)"),
        ({}, X[:99], "99 rows but y has 160"),
        ({}, IMAGES[:, 0], r"X\[:, None\]"),
        ({"encoder": "spectrogram"}, IMAGES[:, 0], r"X\[:, None\]"),
        ({}, IMAGES.transpose(0, 2, 3, 1), "Channels come first"),
        ({}, IMAGES[:, None], "its shape is"),
        ({}, np.broadcast_to(np.uint8(0), (160, 1, 3000, 3000)), "limits"),
        ({"encoder": nn.Linear(5, 2)}, X, "cannot read samples"),
        ({"encoder": "resnet"}, X, "'encoder' parameter"),
        ({"vat_radius": -1}, X, "'vat_radius' parameter"),
        ({"device": "cuda:99"}, X, "not available"),
        ({"learning_rate": 1e12}, X, "diverged"),
        ({"learning_rate": 1e12, "metric": "euclidean"}, X, "diverged"),
    ],
)
def test_bad_input_names_its_cause(parameters, data, message):
    with pytest.raises(ValueError, match=message):
        make_model(**parameters).fit(data, Y)


@pytest.mark.parametrize("other", [IMAGES[..., :13], IMAGES[:, :, 0], IMAGES[0]])
def test_transform_raises_on_another_sample_shape(other):
    with pytest.raises(ValueError, match=r"fitted on samples of shape \(2, 12, 14\)"):
        make_model().fit(IMAGES).transform(other)


class FlattenedByView(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).view(len(x), -1)


@pytest.mark.parametrize("cls", [SiameseTransformer, *POOL_LEARNERS])
@pytest.mark.parametrize("convolution", [nn.Conv2d, FlattenedByView])
def test_own_encoder_is_copied_and_trained(cls, convolution):
    encoder = nn.Sequential(convolution(2, 3, 5), nn.Flatten(), nn.BatchNorm1d(240), nn.Dropout())
    before = encoder[0].weight.clone()
    model = make_model(cls, encoder=encoder, max_epochs=2, n_components=5).fit(
        IMAGES[:129], Y[:129]
    )
    assert torch.equal(encoder[0].weight, before)
    assert not torch.equal(next(model.net_.module_.parameters()), before)
    np.testing.assert_allclose(model.transform(IMAGES[:1]), model.transform(IMAGES)[:1], atol=1e-5)


def test_own_descriptor_sees_each_row_once():
    seen = []

    class Counting(Descriptor):
        def forward(self, x):
            seen.append(len(x))
            return x.mean(2)

    make_model(encoder=Counting()).fit(IMAGES, Y)
    assert sum(seen) == len(IMAGES) + 1  # one more, to learn the size of a description
