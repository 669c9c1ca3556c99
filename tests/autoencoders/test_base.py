import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from skdimred import DenoisingAutoencoder, load, save

IMAGES = load_digits().images[:80, None, 1:7, 1:7].astype(np.uint8)


def compute_outputs(model, X):
    gapped = np.where(np.arange(X.shape[-1]) == 2, np.nan, X)
    return [model.transform(X), model.predict(X), model.score_samples(X), model.impute(gapped)]


def test_fit_is_reproducible_and_keeps_global_random_state(make_model, tmp_path):
    state = torch.get_rng_state()
    with h5py.File(tmp_path / "images.h5", "w") as file:
        file["X"] = IMAGES
        first, again = (
            compute_outputs(make_model().fit(X), IMAGES[:9]) for X in (IMAGES, file["X"])
        )
    np.testing.assert_equal(first, again)
    assert not np.array_equal(
        first[0], make_model(random_state=1).fit(IMAGES).transform(IMAGES[:9])
    )
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": np.full((6, 1), 2.0)},
        {"noise": lambda clean, rng: rng.poisson(clean), "gaps": 0},
        {"encoder": nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)), "n_components": 3},
    ],
)
def test_loaded_model_has_equal_outputs(make_model, settings, tmp_path):
    model = make_model(**settings).fit(IMAGES)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model", encoder=settings.get("encoder"))
    np.testing.assert_equal(compute_outputs(loaded, IMAGES[:9]), compute_outputs(model, IMAGES[:9]))
    assert loaded.anomaly_threshold(0.1) == model.anomaly_threshold(0.1)
    if hasattr(model, "sample"):
        np.testing.assert_equal(loaded.sample(random_state=0), model.sample(random_state=0))


def test_edited_network_weights_change_predictions(make_model, tmp_path):
    model = make_model().fit(IMAGES)
    before = model.transform(IMAGES)
    model.net_.module_.encoder.gains.data *= 2
    after = model.transform(IMAGES)
    assert not np.allclose(after, before)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(IMAGES), after)


def test_model_unpickled_in_inference_mode_has_equal_outputs(make_model):
    model = make_model().fit(IMAGES)
    with torch.inference_mode():
        restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_equal(*(compute_outputs(m, IMAGES[:9]) for m in (restored, model)))


def test_warm_start_continues_training(make_model):
    model = make_model(
        max_epochs=10, warm_start=True, learning_rate=0.02, gaps=0, batch_size=1024
    ).fit(IMAGES)
    first, before = model.history_["train_loss"], model.predict(IMAGES)
    assert model.fit(IMAGES).history_["train_loss"][:3].mean() < first[:3].mean()
    assert not np.array_equal(model.predict(IMAGES), before)


def test_outputs_are_scale_equivariant(make_model):
    expected = compute_outputs(make_model(noise=2.0).fit(IMAGES), IMAGES[:9])
    for scale in 2.0**-600, 2.0**600:
        scaled = compute_outputs(
            make_model(noise=2 * scale).fit(scale * IMAGES), scale * IMAGES[:9]
        )
        for a, b, unit in zip(expected, scaled, [1, scale, 1, scale], strict=True):
            np.testing.assert_allclose(b / unit if unit != 1 else b, a, atol=1e-3, rtol=1e-3)


def test_columns_with_mixed_units_are_reconstructed(make_model):
    X = load_wine().data * np.logspace(-22, 14, 13)
    X = np.column_stack([X, np.full(len(X), 7.0)])
    reconstructed = make_model(gaps=0).fit(X).predict(X)
    assert (np.std(reconstructed - X, axis=0)[:-1] < 0.3 * X.std(0)[:-1]).all()
    np.testing.assert_allclose(reconstructed[:, -1], 7)


@pytest.mark.parametrize("X", [np.ones((5, 3)), np.zeros((5, 1, 40)), np.eye(2)])
def test_degenerate_data_gives_finite_results(make_model, X):
    for result in compute_outputs(make_model().fit(X), X + 1):
        assert np.isfinite(result).all()


def test_pipeline_labels_are_ignored(make_model):
    X, y = load_wine(return_X_y=True)
    steps = make_pipeline(make_model(gaps=0), LogisticRegression()).fit(X, y)
    np.testing.assert_array_equal(steps[0].transform(X), make_model(gaps=0).fit_transform(X))


def test_noise_after_pipeline_step_raises(make_model):
    X, y = load_wine(return_X_y=True)
    final = make_pipeline(StandardScaler(), make_model(noise=0.1))
    middle = make_pipeline(StandardScaler(), make_model(noise=0.1), LogisticRegression())
    for fit in final.fit, final.fit_transform, middle.fit:
        with pytest.raises(ValueError, match="units of their output"):
            fit(X, y)
    first = make_pipeline(make_model(noise=0.1, gaps=0), StandardScaler()).fit(X)
    assert first[0].mixture_ is not None


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"noise": -1}, None, "not negative"),
        ({"noise": np.ones(3)}, None, "broadcast"),
        ({"noise": lambda clean, rng: clean[0]}, None, "must return rows like"),
        ({"noise": lambda clean, rng: clean * np.nan}, None, "returned NaN"),
        ({"hidden_layer_sizes": (0,)}, None, "hidden_layer_sizes"),
        ({"search": True}, None, "needs the noise distribution"),
        ({"align": True}, None, "align=True needs noise"),
        ({"encoder": nn.Linear(5, 2)}, None, "cannot read samples"),
        ({}, IMAGES[:50], "y has 50"),
        ({}, IMAGES * np.nan, "y must be.*NaN"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unfitted(settings, y, message):
    model = DenoisingAutoencoder(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(IMAGES, y)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(IMAGES)


def test_noise_function_with_wrong_signature_raises():
    with pytest.raises(TypeError, match=r"noise\(clean, rng\)"):
        DenoisingAutoencoder(noise=lambda clean: clean).fit(IMAGES)


@pytest.mark.filterwarnings("error")
def test_noise_may_be_a_tensor_or_a_series_in_any_order(make_model):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    tensor = torch.tensor([0.25, 2.0], requires_grad=True)
    noises = [0.25, 2.0], tensor, pd.Series({"b": 2.0, "a": 0.25})
    expected, *others = (make_model(noise=noise, gaps=0).fit(X).predict(X) for noise in noises)
    np.testing.assert_array_equal(others, [expected, expected])
    with pytest.raises(ValueError, match=r"labels \['a', 'c'\], but X has the columns"):
        make_model(noise=pd.Series({"a": 1.0, "c": 1.0})).fit(X)


def test_grid_search_selects_true_latent_dimension(make_model):
    rng = np.random.default_rng(0)
    X = 1e-22 * rng.normal(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 6)), 0.01)
    search = GridSearchCV(make_model(gaps=0), {"n_components": [1, 3]}, cv=2, refit=False).fit(X)
    assert search.best_params_ == {"n_components": 3}


def test_fit_raises_on_oversized_rows(make_model):
    with pytest.raises(ValueError, match="limit is 262,144"):
        make_model().fit(np.broadcast_to(0.0, (1000, 1, 600, 600)))
