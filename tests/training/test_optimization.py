"""The learning-rate schedule, weight averaging, and restoring the best epoch."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback
from torch import nn

from skdimred._training import Batches, TrainingConfig
from skdimred.base import NeuralEstimator

X = np.zeros((4, 1))
STEPS_PER_EPOCH = 50


@dataclass(kw_only=True, repr=False, eq=False)
class ScalarEstimator(NeuralEstimator):
    """Trains one weight from 0 towards 1."""

    average_weights: bool = False
    validation_target: float | None = None

    def _prepare_training(self, X, y, context):
        def make_batches(target):
            return Batches.from_sampler(lambda: (torch.ones(1, 1), {"y": target}), STEPS_PER_EPOCH)

        return TrainingConfig(
            lambda module, x, z, target: {"error": (1, (z - target["y"]).square().mean())},
            make_batches(1.0),
            n_steps=10 * STEPS_PER_EPOCH,
            learning_rate=0.002,
            average_weights=self.average_weights,
            validation_batches=self.validation_target and make_batches(self.validation_target),
        )

    def _build_network(self):
        module = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(module.weight)
        return module

    def _build_fixed_modules(self, weights):
        pass


class RecordWeights(Callback):
    def on_train_begin(self, net, **kwargs):
        self.learning_rates, self.before_step, self.after_step, self.after_epoch = [], [], [], []

    def on_batch_begin(self, net, **kwargs):
        self.learning_rates.append(net.optimizer_.param_groups[0]["lr"])
        self.before_step.append(net.module_.weight.item())

    def on_batch_end(self, net, **kwargs):
        self.after_step.append(net.module_.weight.item())

    def on_epoch_end(self, net, **kwargs):
        self.after_epoch.append(net.module_.weight.item())


def fit_and_record(**parameters):
    recorder = RecordWeights()
    return ScalarEstimator(callbacks=[recorder], device="cpu", **parameters).fit(X), recorder


def test_learning_rate_warms_up_linearly_and_decays_as_a_cosine():
    _, recorder = fit_and_record(max_epochs=2, learning_rate=0.5)
    progress = (np.arange(100) + 0.5) / 100
    expected = np.r_[10 * progress[:10], np.cos(np.pi * progress[10:] / 2) ** 2]
    np.testing.assert_allclose(recorder.learning_rates, 0.5 * expected)


def test_fitted_weights_are_the_moving_average_and_training_uses_the_raw_weights():
    model, recorder = fit_and_record(average_weights=True)
    averages = [0.0]
    for step, weight in enumerate(recorder.after_step, start=1):
        averages.append(averages[-1] + max(0.01, 4 / (step + 3)) * (weight - averages[-1]))
    expected = averages[STEPS_PER_EPOCH::STEPS_PER_EPOCH]
    np.testing.assert_allclose(recorder.after_epoch, expected, rtol=1e-5)
    assert model.net_.module_.weight.item() == recorder.after_epoch[-1]
    assert recorder.after_epoch[-1] < recorder.after_step[-1] - 0.01
    assert recorder.before_step[1:] == recorder.after_step[:-1]


def test_fitted_weights_are_those_of_the_last_step_by_default():
    model, recorder = fit_and_record()
    assert model.net_.module_.weight.item() == recorder.after_step[-1]


@pytest.mark.parametrize("average_weights", [False, True])
def test_fit_restores_the_epoch_with_the_lowest_validation_loss(average_weights):
    model, recorder = fit_and_record(validation_target=0.25, average_weights=average_weights)
    losses = np.square(np.array(recorder.after_epoch) - 0.25)
    np.testing.assert_allclose(model.history_["valid_loss"], losses, rtol=1e-4)
    assert 0 < losses.argmin() < len(losses) - 1
    assert model.net_.module_.weight.item() == recorder.after_epoch[losses.argmin()]
