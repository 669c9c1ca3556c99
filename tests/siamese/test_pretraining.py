"""``encoder="convolutional"`` and ``encoder="search"``."""

import sys

import numpy as np
import pytest
import torch
import zarr
from sklearn.base import clone

from skdimred import SiameseAETransformer, SiameseTransformer, SiameseVATTransformer, load, save
from skdimred._training import checkpoint
from skdimred.metrics import precision_at_k
from skdimred.nn import ConvolutionalDescriptor, ConvolutionalEncoder, Descriptor
from skdimred.siamese import _encoders, _pretraining

CLASSES = np.arange(48) % 4
Y = np.where(CLASSES < 3, CLASSES, -1)


def make_series(length=24):
    """Return noisy sines of random phase, with one frequency for each class."""
    rng = np.random.default_rng(0)
    phases = np.linspace(0, 2 * np.pi, length) * (1 + 2 * CLASSES[:, None])
    waves = np.sin(phases + rng.uniform(0, 2 * np.pi, (len(CLASSES), 1)))
    return (waves + 0.1 * rng.normal(size=waves.shape))[:, None]


SERIES = make_series()
IMAGES = SERIES.reshape(-1, 1, 4, 6)


def build_model(cls=SiameseVATTransformer, **parameters):
    defaults = {"encoder": "convolutional", "max_epochs": 1, "batch_size": 16, "device": "cpu"}
    return cls(random_state=0, **defaults | parameters)


def get_first_kernels(model):
    modules = model._get_fitted_modules().modules()
    body = next(module for module in modules if isinstance(module, ConvolutionalDescriptor))
    return body.layers[0][0].weight.detach()


@pytest.fixture
def info_nce_calls(monkeypatch):
    """Records the groups and the loss of each pretraining step."""
    calls, compute_loss = [], _pretraining.info_nce_loss

    def record_call(z, groups, temperature):
        loss = compute_loss(z, groups, temperature)
        calls.append((groups, loss.item()))
        return loss

    monkeypatch.setattr(_pretraining, "info_nce_loss", record_call)
    return calls


def test_training_lowers_the_loss_and_separates_an_unlabelled_class(info_nce_calls):
    Z = build_model(max_epochs=10).fit_transform(SERIES, Y)
    losses = [loss for _, loss in info_nce_calls[:30]]
    chance_loss = np.log(2 * 16 - 1)
    assert np.mean(losses[-5:]) < chance_loss - 0.75 < np.mean(losses[:5])
    assert precision_at_k(Z, CLASSES) > 0.95


@pytest.mark.parametrize(
    ("cls", "X", "parameters"),
    [
        (SiameseVATTransformer, IMAGES, {}),
        (SiameseAETransformer, SERIES, {}),
        (SiameseVATTransformer, SERIES, {"encoder": "search"}),
        (SiameseVATTransformer, SERIES, {"objective": "paper"}),
        (SiameseAETransformer, IMAGES, {"objective": "paper"}),
        (SiameseTransformer, IMAGES, {}),
    ],
)
def test_output_is_the_same_from_transform_and_after_loading(cls, X, parameters, tmp_path):
    model = build_model(cls, **parameters)
    Z = model.fit_transform(X, Y)
    np.testing.assert_allclose(model.transform(X[:1]), Z[:1], atol=1e-3)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), model.transform(X))


def test_paper_objective_trains_the_network_end_to_end(info_nce_calls):
    model = build_model(objective="paper", max_epochs=10).fit(SERIES, Y)
    assert isinstance(model.net_.module_.encoder, ConvolutionalEncoder)
    assert model.history_["pairs"].iloc[-1] < 0.5 * model.history_["pairs"].iloc[0]
    assert not info_nce_calls


@pytest.mark.parametrize(
    ("cls", "weight"),
    [(SiameseVATTransformer, "vat_weight"), (SiameseAETransformer, "reconstruction_weight")],
)
def test_regulariser_reaches_the_convolutional_layers(cls, weight):
    models = [build_model(cls, **{weight: value}).fit(SERIES, Y) for value in (0.1, 10)]
    assert not torch.allclose(*map(get_first_kernels, models))


def test_labels_are_used_only_in_the_second_stage(info_nce_calls):
    build_model().fit(SERIES, Y)
    assert [bool((groups >= 0).any()) for groups, _ in info_nce_calls] == [False] * 3 + [True] * 3


def test_row_is_not_trained_on_its_own_label(info_nce_calls):
    build_model(batch_size=48).fit(SERIES, [0] + [-1] * 47)
    groups = info_nce_calls[-1][0]
    assert (groups == 0).any()
    assert (groups == -1).sum() == 2  # The group of row 0, if it is unlabelled.


def test_partner_is_the_row_itself_or_in_its_class():
    class_indices, rows = torch.tensor(Y), torch.arange(48).repeat(10)
    partners = _pretraining._make_partner_sampler(class_indices)(rows)
    assert torch.equal(class_indices[partners], class_indices[rows])
    assert (partners == rows)[class_indices[rows] < 0].all()
    assert (partners != rows).any()


def test_on_disk_array_gives_the_same_fit_within_the_cache_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(_pretraining, "_MAX_CACHED_ROWS", 20)
    stored = zarr.create_array(tmp_path / "X.zarr", data=IMAGES, chunks=(7, 1, 4, 6))
    expected = build_model().fit_transform(IMAGES, Y)
    np.testing.assert_array_equal(build_model().fit_transform(stored, Y), expected)


@pytest.mark.parametrize("crash_step", [2, 5])
def test_interrupted_stage_resumes_to_identical_result(
    crash_step, info_nce_calls, tmp_path, monkeypatch
):
    expected = build_model().fit_transform(SERIES, Y)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    model, compute_loss = build_model(checkpoint=tmp_path / "fit"), _pretraining.info_nce_loss

    def interrupt(*arguments):
        if len(info_nce_calls) == crash_step:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    info_nce_calls.clear()
    with monkeypatch.context() as patch:
        patch.setattr(_pretraining, "info_nce_loss", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(SERIES, Y)
    np.testing.assert_array_equal(model.fit_transform(SERIES, Y), expected)
    assert len(info_nce_calls) == 6


def test_warm_start_continues_from_the_fitted_network(info_nce_calls):
    model = build_model(warm_start=True).fit(SERIES, Y)
    before = get_first_kernels(model)
    info_nce_calls.clear()
    after = get_first_kernels(model.set_params(random_state=1).fit(SERIES, CLASSES))
    assert len(info_nce_calls) == 3
    assert 0 < (after - before).norm() < 0.2 * before.norm()


def test_changing_the_objective_keeps_the_output_and_prevents_a_warm_start():
    model = build_model(objective="paper", warm_start=True).fit(SERIES, Y)
    expected = model.transform(SERIES)
    np.testing.assert_array_equal(
        model.set_params(objective="neighbors").transform(SERIES), expected
    )
    with pytest.raises(ValueError, match="objective has changed"):
        model.fit(SERIES, Y)


@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 2, 1100), (3, 1, 1, 1), (3, 2, 3, 150)])
@pytest.mark.parametrize("scale", [0, 1])
def test_extreme_shapes_and_constant_input_give_finite_output(shape, scale):
    X = scale * np.random.default_rng(0).normal(size=shape)
    assert np.isfinite(build_model().fit_transform(X)).all()


def test_search_scores_the_slow_candidates(monkeypatch):
    monkeypatch.setitem(_encoders._FACTORIES, "pretrained", lambda shape: Descriptor())
    model = build_model(encoder="search")
    slow_names = {
        X.ndim: set(clone(model).fit(X, Y).feature_selection_.dropna()["descriptor"])
        - set(_encoders.get_candidate_names("auto", X.shape[1:]))
        for X in (SERIES[:, 0], SERIES, IMAGES)
    }
    assert slow_names == {2: set(), 3: {"convolutional"}, 4: {"convolutional", "pretrained"}}


def test_search_reports_a_missing_extra_before_training(info_nce_calls, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match="pretrained"):
        build_model(encoder="search").fit(IMAGES, Y)
    assert not info_nce_calls


def test_table_is_rejected():
    with pytest.raises(ValueError, match=r"reads series .* or images"):
        build_model().fit(SERIES[:, 0], Y)
