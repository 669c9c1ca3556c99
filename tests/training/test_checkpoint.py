"""An interrupted fit resumes from its checkpoint to the result of an uninterrupted one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
import zarr
from sklearn.base import clone
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR

from skdimred import SiameseAETransformer, SiameseVATTransformer
from skdimred._training import Batches, TrainingConfig, checkpoint
from skdimred.base import NeuralEstimator
from skdimred.nn import Descriptor

X = np.random.default_rng(0).integers(256, size=(120, 1, 6, 6), dtype=np.uint8)
Y = np.arange(120) % 3 - 1


class SimulatedCrash(BaseException):
    pass


class Interrupt(Callback):
    def __init__(self, crash_step=None, n_steps=0):
        self.crash_step, self.n_steps = crash_step, n_steps

    def on_batch_end(self, net, **kwargs):
        self.n_steps += 1
        if self.n_steps == self.crash_step:
            raise SimulatedCrash


@dataclass(kw_only=True, repr=False, eq=False)
class OverfittingEstimator(NeuralEstimator):
    """Validation and training targets have opposite signs, so the first epoch is the best."""

    def _prepare_training(self, X, y, context):
        x = torch.from_numpy(X).flatten(1) / 255

        def make_batches(target_value):
            return Batches.from_shuffled_rows(
                lambda rows: (x[rows], {"y": target_value}), torch.arange(120), 30
            )

        def compute_terms(module, x, z, target):
            return {"error": (1, (z - target["y"]).square().mean())}

        return TrainingConfig(
            compute_terms,
            make_batches(50),
            n_steps=16,
            learning_rate=0.01,
            validation_batches=make_batches(-50),
        )

    def _build_network(self):
        return nn.Sequential(nn.Dropout(), nn.Linear(36, 1))

    def _build_fixed_modules(self, weights):
        pass


def fit_until_crash(model, path, crash_step, X=X, y=Y):
    with pytest.raises(SimulatedCrash):
        model.set_params(
            checkpoint=path, callbacks=[*(model.callbacks or []), Interrupt(crash_step)]
        ).fit(X, y)
    model.callbacks[-1] = Interrupt()
    return model


def assert_same_fit(model, expected):
    torch.testing.assert_close(model._get_state_dict(), expected._get_state_dict(), rtol=0, atol=0)
    pd.testing.assert_frame_equal(*(m.history_.drop(columns="dur") for m in (model, expected)))


CUSTOM_ENCODER = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout())
MODELS = {
    "vat": SiameseVATTransformer(),
    "custom encoder": SiameseAETransformer(encoder=CUSTOM_ENCODER),
    "best epoch": OverfittingEstimator(),
    "scheduler": OverfittingEstimator(
        callbacks=[LRScheduler(OneCycleLR, step_every="batch", max_lr=1, total_steps=16)]
    ),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(("seconds", "n_steps_left"), [(60, 8), (0, 6)], ids=["epoch", "step"])
def test_interrupted_fit_resumes_to_identical_result(
    model, seconds, n_steps_left, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", seconds)
    model = clone(model).set_params(max_epochs=4, batch_size=30, device="cpu", random_state=0)
    expected = clone(model).fit(X, Y)
    resumed = fit_until_crash(model, tmp_path / "fit", crash_step=11).fit(X, Y)
    assert resumed.callbacks[-1].n_steps == n_steps_left
    assert_same_fit(resumed, expected)
    assert not list(tmp_path.iterdir())


def test_resumed_fit_restores_early_stopping_counter(tmp_path):
    model = OverfittingEstimator(
        max_epochs=9, callbacks=[EarlyStopping(patience=3)], random_state=0
    )
    assert len(fit_until_crash(model, tmp_path / "fit", crash_step=11).fit(X, Y).history_) == 4


def test_resumed_unseeded_fit_reuses_stored_seed(tmp_path):
    model = fit_until_crash(
        SiameseVATTransformer(max_epochs=2, device="cpu"), tmp_path / "fit", crash_step=6
    )
    saved = model.checkpoint.read_bytes()
    first = clone(model).fit(X, Y)
    model.checkpoint.write_bytes(saved)
    assert_same_fit(model.fit(X, Y), first)


def test_resumed_fit_reuses_cached_features(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("skdimred.siamese._features._CHECKPOINT_CHUNK_VALUES", 30 * 36)
    chunk_sizes, crash_calls = [], [4]

    class CrashingDescriptor(Descriptor):
        def forward(self, x):
            chunk_sizes.append(len(x))
            if len(chunk_sizes) in crash_calls:
                raise SimulatedCrash
            return x.flatten(1)

    model = SiameseVATTransformer(
        encoder=CrashingDescriptor(), max_epochs=1, device="cpu", random_state=0
    )
    with pytest.raises(SimulatedCrash):
        model.set_params(checkpoint=tmp_path / "fit").fit(X, Y)
    model.fit(X, Y)
    assert chunk_sizes == [1, 30, 30, 30, 1, 30, 30]
    assert_same_fit(model, clone(model).fit(X, Y))


@pytest.mark.parametrize(
    ("changes", "data", "changed_name"),
    [
        ({"n_neighbors": 5}, (X, Y), "n_neighbors"),
        ({"random_state": 1}, (X, Y), "random_state"),
        ({}, (np.where(np.arange(120)[:, None, None, None] == 77, X[0], X), Y), "X"),
        ({}, (X, np.roll(Y, 1)), "y"),
    ],
)
def test_mismatched_fit_raises_and_preserves_checkpoint(changes, data, changed_name, tmp_path):
    model = fit_until_crash(SiameseVATTransformer(random_state=0), tmp_path / "fit", crash_step=1)
    before = model.checkpoint.read_bytes()
    with pytest.raises(ValueError, match=f"fit with another {changed_name}\\."):
        model.set_params(**changes).fit(*data)
    assert model.checkpoint.read_bytes() == before


def test_checkpoint_supports_out_of_core_string_labels(tmp_path):
    y = np.array(["Blip", "Tomte", ""] * 40, "T")
    model = fit_until_crash(
        OverfittingEstimator(), tmp_path / "fit", crash_step=11, y=zarr.create_array({}, data=y)
    )
    assert model.fit(X, y).callbacks[-1].n_steps == 8


def test_invalid_checkpoint_file_raises_and_is_not_modified(tmp_path):
    path = fit_until_crash(OverfittingEstimator(), tmp_path / "fit", crash_step=1).checkpoint
    valid_bytes = path.read_bytes()
    for content in valid_bytes[:-9], valid_bytes[:-1] + bytes([valid_bytes[-1] ^ 1]), b"my notes":
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            OverfittingEstimator(checkpoint=path).fit(X)
        assert path.read_bytes() == content
    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        OverfittingEstimator(checkpoint=tmp_path / "no" / "fit").fit(X)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.complex128, torch.bool])
def test_checkpoint_preserves_tensor_dtype_and_values(tmp_path, dtype):
    expected = {
        "matrix": torch.arange(6).view(2, 3).T.to(dtype),
        "scalar": torch.ones((), dtype=dtype),
    }
    checkpoint.Checkpoint(tmp_path / "fit", {}).save(results=expected)
    actual = checkpoint.Checkpoint(tmp_path / "fit", {}).state["results"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
