"""skorch's and scikit-learn's callbacks, and copying the estimators that hold them."""

import pickle
from copy import deepcopy

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback, Checkpoint, EarlyStopping

from skdimred import (
    ClassDiscovery,
    DenoisingAutoencoder,
    FlowDensity,
    SiameseVATTransformer,
    WaveformSVD,
)

X = np.random.default_rng(0).normal(size=(100, 4))
SETTINGS = {"max_epochs": 3, "random_state": 0, "device": "cpu"}


class LogToFile(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_begin(self, net, **kwargs):
        self.file_ = self.path.open("w")


class RecordTasks(AutoPropagatedCallbackMixin, FitCallback):
    max_propagation_depth = None

    def __init__(self, last_epoch=None):
        self.tasks, self.outputs, self.last_epoch = [], [], last_epoch

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.tasks.append((type(estimator).__name__, context.task_name))
        if context.task_name == "epoch":
            self.outputs.append(fitted_estimator.transform(X))
        return len(self.outputs) == self.last_epoch


def test_callback_with_an_open_file_is_omitted_from_copies(tmp_path):
    callbacks = [LogToFile(tmp_path / "log"), EarlyStopping("train_loss")]
    model = SiameseVATTransformer(callbacks=callbacks, **SETTINGS).fit(X)
    with callbacks[0].file_:
        for copied in pickle.loads(pickle.dumps(model)), deepcopy(model):
            np.testing.assert_array_equal(copied.transform(X), model.transform(X))
            assert [type(callback) for callback in copied.callbacks] == [EarlyStopping]
        np.testing.assert_array_equal(model.transform(da.from_array(X)), model.transform(X))
    assert len(model.callbacks) == 2


@pytest.mark.parametrize("options", [{}, {"monitor": "train_loss_best"}])
def test_skorch_checkpoint_saves_the_best_epoch(options, tmp_path):
    callbacks = [Checkpoint(dirname=tmp_path, **options)]
    history = FlowDensity(callbacks=callbacks, **SETTINGS).fit(X).history_
    loss = history["train_loss" if options else "valid_loss"]
    assert history["event_cp"].tolist() == (loss == loss.cummin()).tolist()
    assert (tmp_path / "params.pt").exists()


@pytest.mark.filterwarnings("error:The auto-propagated")
def test_pipeline_propagates_callbacks_to_every_step():
    recorder = RecordTasks()
    steps = WaveformSVD(3), SiameseVATTransformer(**SETTINGS), ClassDiscovery()
    make_pipeline(*steps).set_callbacks(recorder).fit(X)
    assert {(type(step).__name__, "fit") for step in steps} <= set(recorder.tasks)
    assert recorder.tasks.count(("SiameseVATTransformer", "epoch")) == 3


@pytest.mark.parametrize("cls", [SiameseVATTransformer, FlowDensity, DenoisingAutoencoder])
def test_callback_gets_each_epochs_model_and_can_stop_training(cls):
    recorder = RecordTasks()
    model = cls(**SETTINGS).set_callbacks(recorder).fit(X)
    np.testing.assert_array_equal(model.transform(X), cls(**SETTINGS).fit(X).transform(X))
    assert not np.array_equal(recorder.outputs[0], recorder.outputs[2])
    assert any(np.array_equal(output, model.transform(X)) for output in recorder.outputs)
    assert len(clone(model).set_callbacks(RecordTasks(last_epoch=2)).fit(X).history_) == 2
