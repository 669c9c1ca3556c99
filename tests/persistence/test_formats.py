"""Files of every format version must keep giving the outputs that were stored beside them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from torch import nn

from skdimred import load, save
from skdimred.persistence import FORMAT_VERSION, _migrations
from skdimred.persistence._reading import load_search_table

FORMATS = Path(__file__).parent / "formats"
FIXTURE_SCRIPT = runpy.run_path(str(FORMATS.with_name("write_fixtures.py")))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["table", "series", "image", "spectrogram"])
def test_pipelines(version, name):
    pipeline = load(FORMATS / str(version) / f"{name}.safetensors")
    with np.load(FORMATS / str(version) / f"{name}.npz") as expected:
        embedding = pipeline[0].transform(expected["X"])
        np.testing.assert_allclose(embedding, expected["embedding"], atol=1e-3)
        np.testing.assert_array_equal(pipeline.predict(expected["X"]), expected["clusters"])
        if "rebuilt" in expected:
            rebuilt = pipeline[0].inverse_transform(embedding)
            np.testing.assert_allclose(rebuilt, expected["rebuilt"], atol=1e-3)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_index(version):
    nearest = load(FORMATS / str(version) / "index.safetensors").query_time(1e9, 1)
    table = load_search_table(FORMATS / str(version) / "index.safetensors")
    assert table.query_id(table.find_id_at(1e9, 1), 1, None).equals(nearest)
    assert nearest[["id", "distance", "detector"]].to_numpy().tolist() == [["002", 5.0, "L1"]]


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, name)
        for version in range(1, FORMAT_VERSION + 1)
        for name in ["svd", "density", "posterior", "denoising", "variational"]
        + ["discovery", "sequential", "tempered"] * (version > 1)
    ],
)
def test_other_estimators(version, name):
    model = load(FORMATS / str(version) / f"{name}.safetensors")
    with np.load(FORMATS / str(version) / f"{name}.npz") as stored:
        X, *methods = stored.files
        assert methods
        for method in methods:
            np.testing.assert_allclose(getattr(model, method)(stored[X]), stored[method], atol=1e-3)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_likelihood(version):
    model = load(FORMATS / str(version) / "likelihood.safetensors")
    with np.load(FORMATS / str(version) / "likelihood.npz") as stored:
        log_densities = model.log_prob(stored["X"], stored["theta"])
        np.testing.assert_allclose(log_densities, stored["log_prob"], atol=1e-3)


def test_format_1_autoencoder_with_templates_search_and_custom_encoder():
    model = load(FORMATS / "1" / "templates.safetensors", encoder=nn.Linear(32, 2))
    with np.load(FORMATS / "1" / "templates.npz") as stored:
        np.testing.assert_allclose(model.score_samples(stored["X"]), stored["scores"], atol=1e-3)
        np.testing.assert_allclose(model.impute(stored["gapped"]), stored["imputed"], atol=1e-3)


def test_descriptors_give_the_outputs_that_saved_models_rely_on():
    outputs = FIXTURE_SCRIPT["describe_fixed_samples"]()
    with np.load(FORMATS / "2" / "descriptors.npz") as stored:
        assert sorted(stored) == sorted(outputs)
        for name, expected in stored.items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-3, err_msg=name)


def read_keys(path):
    """Return the class name and key of every fitted attribute and weight in the file."""
    keys = set()

    def collect_keys(node):
        if "class" in node:
            entries = node["fitted"]["dict"] + node.get("weights", {"dict": []})["dict"]
            keys.update((node["class"], key) for key, _ in entries)
        return node

    with safe_open(path, "numpy") as file:
        json.loads(file.metadata()["estimator"], object_hook=collect_keys)
    return keys


@pytest.mark.parametrize("name", FIXTURE_SCRIPT["NAMES"])
def test_saved_keys_are_stable(tmp_path, name):
    """If this fails after a rename, declare the old key in the class's ``_saved_keys``."""
    model, _ = FIXTURE_SCRIPT["fit_fixture"](name)
    save(model, tmp_path / name)
    expected = read_keys(FORMATS / str(FORMAT_VERSION) / f"{name}.safetensors")
    assert expected
    assert not expected - read_keys(tmp_path / name)


def test_migration_keeps_keys_inside_a_custom_module():
    state = {
        "parameters": {"width": "auto"},
        "fitted": {"sample_shape_": (33,)},
        "weights": {"net_.embedding.guess_.scaler.centre": 1},
    }
    _migrations.migrate_state("FlowPosterior", state, 1)
    assert state["fitted"]["width"] == 128
    assert state["weights"] == {"network.embedding.guess_.scaler.centre": 1}


def test_migration_adds_defaults(monkeypatch):
    monkeypatch.setitem(_migrations._FORMAT_1_DEFAULTS, "WaveformSVD", {"added": 3})
    assert load(FORMATS / "1" / "svd.safetensors").added_ == 3
    assert not hasattr(load(FORMATS / "1" / "posterior.safetensors").embedding, "added_")
