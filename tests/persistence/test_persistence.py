import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import skdimred
from skdimred import ClassDiscovery, SimilarityIndex, load, save
from skdimred._io.archive import compute_checksum

IMAGES = np.random.default_rng(0).integers(256, size=(40, 2, 12, 14), dtype=np.uint8)
TABLE = pd.DataFrame(IMAGES[:, 0, 0, :3] * 1e-21, columns=["snr", "peak é", "=q"])
Y = np.array(["Blip", "Tomte", None, None] * 10)


def make_siamese(kind="VAT", **parameters):
    cls = getattr(skdimred, f"Siamese{kind}Transformer")
    return cls(**{"max_epochs": 2, "n_components": 4, "random_state": 0} | parameters)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my modèle.safetensors"


@pytest.mark.parametrize("kind", ["", "AE", "VAT"])
@pytest.mark.parametrize(
    ("X", "encoder"), [(TABLE, "auto"), (IMAGES, "spectrogram"), (IMAGES[:, :, 0], "auto")]
)
def test_loaded_transformer_is_equal_and_can_warm_start(path, kind, X, encoder):
    model = make_siamese(kind, encoder=encoder, unlabelled=("x",), warm_start=True).fit(X, Y)
    save(model.set_output(transform="pandas"), path)
    loaded = load(path)
    assert loaded.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    pd.testing.assert_frame_equal(Z := loaded.transform(X), model.transform(X), check_exact=True)
    if kind == "AE":
        np.testing.assert_array_equal(loaded.inverse_transform(Z), model.inverse_transform(Z))
    np.testing.assert_array_equal(loaded.fit_transform(X, Y), model.fit_transform(X, Y))


@pytest.mark.parametrize(
    "encoder",
    [
        skdimred.nn.Descriptor(),
        skdimred.nn.HellingerDescriptor(),
        skdimred.nn.RawDescriptor(),
        skdimred.nn.RandomConvolutionDescriptor(IMAGES.shape[1:], 3),
    ],
)
def test_built_in_descriptor_is_rebuilt(path, encoder):
    model = skdimred.SiameseTransformer(encoder=encoder, max_epochs=1).fit(IMAGES, Y)
    save(model, path)
    np.testing.assert_array_equal(load(path).transform(IMAGES), model.transform(IMAGES))


def test_pipelines_predict_the_same_in_a_fresh_process(tmp_path):
    np.save(tmp_path / "X.npy", IMAGES)
    expected = []
    for name, last in {
        "a": KMeans(3, random_state=np.random.RandomState(0)),
        "b": ClassDiscovery(),
    }.items():
        pipeline = make_pipeline(make_siamese(), "passthrough", last).fit(IMAGES, Y)
        save(pipeline, tmp_path / name)
        expected.append(pipeline.predict(IMAGES).tolist())
    code = (
        "import numpy, skdimred, sys; "
        "print([skdimred.load(n).predict(numpy.load('X.npy')).tolist() for n in 'ab']); "
        "skdimred.SiameseVATTransformer().fit(numpy.eye(9)); "
        "print('torch._dynamo' in sys.modules)"  # The import takes longer than a small fit.
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.splitlines() == [str(expected), "False"], run.stderr


def test_an_index_keeps_its_ids_and_metadata(path):
    metadata = {
        "detector": pd.Categorical(["H1", None] * 20),
        "gps_time": 1243436731.92188 + np.arange(40),
        "day": pd.date_range("2019-05-01", periods=40, tz="UTC"),
        "count": pd.array([1, None] * 20),
        "files": [("a.png", "b.png")] * 40,
        "note": ["x", None] * 20,
    }
    ids = [f"00{row}" for row in range(40)]
    index = SimilarityIndex(make_siamese().fit(IMAGES)).fit(IMAGES, ids=ids, metadata=metadata)
    save(index, path)
    pd.testing.assert_frame_equal(load(path).query(IMAGES[3]), index.query(IMAGES[3]))


def test_custom_encoder_is_required_and_tied_weights_are_restored(path):
    def encoder():
        shared = nn.Linear(3, 3)
        return nn.Sequential(shared, nn.BatchNorm1d(3), shared)

    model = make_siamese(encoder=encoder()).fit(TABLE, Y)
    save(model, path)
    with pytest.raises(ValueError, match=r"load\(path, encoder=...\)"):
        load(path)
    with pytest.raises(ValueError, match="Cannot rebuild"):
        load(path, encoder=nn.Linear(3, 9))
    loaded = load(path, encoder=encoder())
    np.testing.assert_array_equal(loaded.transform(TABLE), model.transform(TABLE))


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (ClassDiscovery(), NotFittedError, "not fitted"),
        (make_pipeline(StandardScaler(), KMeans(2)).fit(TABLE), TypeError, "StandardScaler cannot"),
    ],
)
def test_rejected_save_keeps_existing_file(path, model, error, message):
    path.write_text("old")
    with pytest.raises(error, match=message):
        save(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_full_disk_keeps_existing_file(path, monkeypatch):
    def write_half(self, data):
        self.write_text("half")
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        save(ClassDiscovery().fit(TABLE), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def rewrite_header(path, old="", new="", **header):
    with safe_open(path, "numpy") as file:
        header = file.metadata() | header
    arrays = load_file(path)
    header["estimator"] = header["estimator"].replace(old, new)
    save_file(arrays, path, header | {"checksum": compute_checksum(header["estimator"], arrays)})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: TABLE.to_pickle(path), "not a skdimred model"),
        (lambda path: save_file({"w": np.ones(2)}, path), "not a skdimred model"),
        (lambda path: path.write_bytes(path.read_bytes()[:-2] + b"xy"), "damaged"),
        (lambda path: rewrite_header(path, skdimred_format="99"), "version 99"),
        (lambda path: rewrite_header(path, "ClassDiscovery", "os.system"), "does not load"),
        (lambda path: rewrite_header(path, "ClassDiscovery", "load"), "does not load"),
        (lambda path: rewrite_header(path, '"labels"', '"__class__"'), "not a fitted attribute"),
    ],
)
def test_load_raises_on_invalid_file(path, corrupt, message):
    save(ClassDiscovery().fit(TABLE), path)
    corrupt(path)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_checkpoint_parameter_is_not_saved(path):
    save(make_siamese(checkpoint=path.with_name("fit")).fit(TABLE, Y), path)
    assert load(path).checkpoint is None


def test_index_keeps_path_and_bytes_metadata(path):
    metadata = {"file": [Path("é.png")], "detector": [b"H1"]}
    save(SimilarityIndex().fit([[0]], ids=[b"007"], metadata=metadata), path)
    assert load(path).metadata_.loc["007"].tolist() == ["é.png", b"H1"]


def test_unreadable_file_raises_permission_error(path, monkeypatch):
    def raise_permission_error(*args):
        raise PermissionError("Permission denied")

    path.touch()
    monkeypatch.setattr(Path, "open", raise_permission_error)
    with pytest.raises(PermissionError):
        load(path)
