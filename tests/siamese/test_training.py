"""Seeding, interruption, records, and life inside scikit-learn."""

import pickle
import random
import signal

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from skorch.callbacks import Callback, EarlyStopping, LRScheduler, PrintLog

from skdimred import FlowDensity, SiameseAETransformer, SiameseTransformer, SiameseVATTransformer
from skdimred.metrics import nmi_score

ESTIMATORS = [SiameseTransformer, SiameseAETransformer, SiameseVATTransformer]
X, DIGIT = (array[:500] for array in load_digits(return_X_y=True))
Y = np.where(DIGIT < 5, DIGIT, -1)


def make_model(cls=SiameseVATTransformer, **parameters):
    return cls(**{"max_epochs": 3, "random_state": 0, "device": "cpu"} | parameters)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_one_seed_gives_one_result_in_parallel(backend):
    images = X.reshape(-1, 1, 8, 8)
    jobs = (joblib.delayed(make_model(random_state=s).fit_transform)(images, Y) for s in (0, 0, 1))
    first, second, other = joblib.Parallel(2, backend=backend)(jobs)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, make_model().fit_transform(images, Y))
    assert not np.allclose(first, other)


def test_cross_validate_returns_estimators_from_worker_processes():
    model, table = (
        FlowDensity(max_epochs=3, device="cpu"),
        np.random.default_rng(0).random((100, 4)),
    )
    result = cross_validate(model, table, cv=2, n_jobs=2, return_estimator=True)
    assert result["estimator"][0].score(table[:50]) == pytest.approx(result["test_score"][0])


@pytest.mark.parametrize("random_state", [0, None])
def test_global_state_is_unchanged(random_state):
    def state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([torch.get_rng_state().numpy(), numpy_state, random.getstate()])

    before = state(), torch.get_num_threads()
    make_model(random_state=random_state).fit_transform(X.reshape(-1, 1, 8, 8), Y)
    assert (state(), torch.get_num_threads()) == before


class PressCtrlC(Callback):
    def on_batch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_stops_the_fit_and_changes_nothing(request):
    # A shell starts its background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model = make_model(callbacks=[PressCtrlC()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.transform(X)

    before = model.set_params(callbacks=None).fit_transform(X, Y)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[PressCtrlC()], warm_start=True).fit(2 * X, DIGIT)
    np.testing.assert_array_equal(model.transform(X), before)


def test_skorch_callbacks_stop_early_and_set_the_rate():
    callbacks = [
        EarlyStopping("train_loss", patience=1, threshold=1.0),
        ("rate", LRScheduler("ExponentialLR", gamma=0.5)),
    ]
    history = make_model(max_epochs=9, callbacks=callbacks).fit(X, Y).history_
    assert len(history) < 9
    assert history["event_lr"][0] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (make_model(SiameseTransformer), {"pairs": 0.1}),
        (make_model(), {"pairs": 0.1, "neighbors": 3, "vat": 0.5 / 4}),  # every fourth step
        (
            make_model(objective="paper", pair_weight=0.7, vat_weight=0.3),
            {"pairs": 0.7, "vat": 0.3},
        ),
        (
            make_model(SiameseAETransformer, objective="paper", pair_weight=1, weight_penalty=0.01),
            {"pairs": 1, "reconstruction": 0.3, "weights": 0.01},
        ),
    ],
)
def test_the_loss_is_the_weighted_sum_of_the_recorded_terms(model, weights):
    history = model.fit(X, Y).history_
    assert set(history) == {"epoch", "dur", "train_loss", *weights}
    total = sum(weight * history[term] for term, weight in weights.items())
    np.testing.assert_allclose(history["train_loss"], total, rtol=1e-5)


def test_progress_shows_only_when_asked(capsys):
    make_model().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    make_model(verbose=True).fit(X, Y)
    assert "12/12" in capsys.readouterr().err


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_cached_pipeline_with_named_output_survives_pickle(cls, tmp_path):
    steps = [("emb", make_model(cls, n_components=6)), ("km", KMeans(10, random_state=0))]
    pipeline = Pipeline(steps, memory=str(tmp_path)).set_output(transform="pandas")
    first, again = pipeline.fit(X, Y), clone(pipeline).fit(X, Y)
    assert first["emb"].history_["dur"].equals(again["emb"].history_["dur"])  # from the cache
    assert first[:1].transform(X).columns[0] == f"{cls.__name__.lower()}0"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).predict(X), again.predict(X))


def test_pickle_size_is_independent_of_the_row_count():
    table = np.random.default_rng(0).normal(size=(5000, 8))
    small, large = (
        len(pickle.dumps(make_model(max_epochs=1).fit(rows))) for rows in np.split(table, [1100])
    )
    assert abs(large - small) < 500


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_warm_start_resumes_when_labels_are_added(cls):
    model = make_model(cls, max_epochs=20, warm_start=True).fit(X, Y)
    before = model.transform(X)
    after = model.set_params(max_epochs=1, learning_rate=1e-4, random_state=1).fit_transform(
        X, DIGIT
    )
    assert np.mean(np.sum(before * after, axis=1)) > 0.9
    with pytest.raises(ValueError, match="n_components has changed"):
        model.set_params(n_components=3).fit(X, DIGIT)


def test_euclidean_pairs_end_about_the_margin_apart():
    Z = make_model(SiameseTransformer, metric="euclidean", max_epochs=30).fit_transform(X, Y)
    distances = np.linalg.norm(Z[Y == 0][:, None] - Z[Y >= 0], axis=2)
    assert distances[:, Y[Y >= 0] == 0].mean() < 0.2
    assert distances[:, Y[Y >= 0] > 0].mean() > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_model_fitted_on_a_gpu_is_kept_on_the_cpu(cls):
    model = make_model(cls, device="auto").fit(X.reshape(-1, 1, 8, 8), Y)
    assert b"cuda:" not in pickle.dumps(model)
    assert nmi_score(Y, KMeans(5).fit_predict(model.transform(X.reshape(-1, 1, 8, 8)))) > 0.3


@pytest.mark.parametrize("encoder", ["image", "spectrogram"])
def test_torchs_global_modes_do_not_change_a_fit(encoder):
    images, y = X[:40].reshape(-1, 1, 8, 8)[..., :7], Y[:40]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            Z = make_model(encoder=encoder).fit(images, y).transform(images)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(Z, make_model(encoder=encoder).fit(images, y).transform(images))


def test_callbacks_come_in_any_of_skorchs_forms(capsys):
    callbacks = [["rate", LRScheduler("StepLR", step_size=9)], PrintLog]
    model = make_model(callbacks=callbacks, learning_rate=0.01, verbose=True).fit(X[:40], Y[:40])
    assert model.history_["event_lr"].tolist() == [0.01] * 3
    assert "train_loss" in capsys.readouterr().out
    with pytest.raises(ValueError, match="must be skorch callbacks"):
        make_model(callbacks=[print]).fit(X[:40], Y[:40])
