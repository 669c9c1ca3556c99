"""Arrays that stay on disk."""

import gc
import pickle
import tracemalloc
from contextlib import chdir
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import psutil
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdimred import (
    ClassDiscovery,
    SiameseAETransformer,
    SiameseTransformer,
    SimilarityIndex,
)
from skdimred._arrays import out_of_core
from skdimred._arrays.out_of_core import OutOfCoreArray, map_per_read
from skdimred.metrics import discovery_score, precision_at_k
from skdimred.model_selection import ClassHoldoutSplit, lazy_rows

STORE_TYPES = ["memmap", "hdf5", "chunked hdf5", "zarr", "dask"]
IMAGES = np.random.default_rng(0).integers(256, size=(150, 2, 10, 12), dtype=np.uint8)
Y = np.arange(150) % 5 - 1


def create_store(kind, X, directory, rows=16):
    chunks = (rows, *(max(1, side // 2) for side in X.shape[1:]))
    if kind == "memmap":
        np.save(directory / "X.npy", X)
        return np.load(directory / "X.npy", mmap_mode="r")
    if kind == "zarr":
        return zarr.create_array(directory / "X.zarr", data=X, chunks=chunks)
    if kind == "dask":
        return da.from_array(X, ((7, 0, len(X) - 7), *chunks[1:]))
    with h5py.File(directory / "X.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=chunks if "chunked" in kind else None)
    return h5py.File(directory / "X.h5")["X"]


@pytest.fixture(scope="module", params=STORE_TYPES)
def stored(request, tmp_path_factory):
    return create_store(request.param, IMAGES, tmp_path_factory.mktemp("stored"))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(out_of_core, "_MIN_BLOCK_BYTES", 1)


@settings(max_examples=12)
@given(st.lists(st.integers(-150, 149)) | st.slices(150) | st.integers(-150, 149))
def test_indexing_matches_numpy(stored, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(out_of_core, "_MIN_BLOCK_BYTES", 1000)
        np.testing.assert_array_equal(OutOfCoreArray(stored)[rows], IMAGES[rows], strict=True)


def test_nested_selection_survives_pickling(stored):
    fold = lazy_rows(stored)[np.arange(150) % 2 == 1][[9, 3, 3], ...]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fold)), IMAGES[[19, 7, 7]])
    assert isinstance(stored, da.Array) or len(pickle.dumps(fold)) < IMAGES.nbytes / 10


def test_memmap_view_is_pickled_by_reference(tmp_path):
    view = create_store("memmap", IMAGES, tmp_path)[140:20:-3, 1:]
    pickled = pickle.dumps(lazy_rows(view))
    np.testing.assert_array_equal(pickle.loads(pickled), view)
    assert len(pickled) < view.nbytes / 4


@pytest.mark.parametrize("kind", ["memmap", "hdf5", "zarr"])
def test_pickle_reopens_by_absolute_path_and_rejects_replaced_file(kind, tmp_path):
    for name in "original", "replacement":
        (tmp_path / name).mkdir()
    with chdir(tmp_path):
        pickled = pickle.dumps(lazy_rows(create_store(kind, IMAGES, Path("original"))))
    np.testing.assert_array_equal(pickle.loads(pickled), IMAGES)

    (tmp_path / "original").rename(tmp_path / "moved")
    missing = pickle.loads(pickle.dumps(pickle.loads(pickled)))  # An error here would hang Dask.
    with pytest.raises(OSError, match="same path"):
        missing[0]
    create_store(kind, IMAGES[::-1], tmp_path / "replacement")
    (tmp_path / "replacement").rename(tmp_path / "original")
    with pytest.raises(OSError, match="different values"):
        pickle.loads(pickled)[0]


@pytest.mark.usefixtures("small_blocks")
def test_corrupt_chunk_error_names_its_rows(tmp_path):
    X = create_store("zarr", IMAGES, tmp_path)
    (tmp_path / "X.zarr/c/1/0/0/0").write_bytes(b"damage")
    with pytest.raises(OSError, match="Rows 16 to 31 of the samples are corrupt"):
        OutOfCoreArray(X)[:]


def test_copy_on_write_changes_survive_pickling(tmp_path):
    changed = np.load(create_store("memmap", IMAGES, tmp_path).filename, mmap_mode="c")
    changed[0] = 0
    assert not pickle.loads(pickle.dumps(lazy_rows(changed)))[0].any()


@pytest.mark.usefixtures("small_blocks")
def test_each_chunk_is_read_once_under_random_access():
    class CountingArray:
        shape, dtype, chunks, reads = IMAGES.shape, IMAGES.dtype, (16, 2, 10, 12), ()

        def __getitem__(self, rows):
            self.reads += (rows.start,)
            return IMAGES[rows]

    rows = OutOfCoreArray(array := CountingArray())
    for batch in np.random.default_rng(0).permutation(150).reshape(30, 5):
        rows[batch]
    assert sorted(array.reads) == list(range(0, 150, 16))


@pytest.mark.usefixtures("small_blocks")
def test_fit_is_independent_of_store_type(stored):
    model = SiameseAETransformer(max_epochs=1, random_state=0)
    expected = model.fit(IMAGES, Y).transform(IMAGES)
    np.testing.assert_array_equal(model.fit(stored, Y).transform(stored), expected)


@pytest.mark.parametrize("kind", ["memmap", "chunked hdf5", "zarr", "dask"])
def test_chunked_discovery_matches_in_memory_result(kind, tmp_path, monkeypatch):
    X, blob = make_blobs(150, centers=20 * np.eye(4), random_state=0)
    y = np.where((blob < 2) & (Y > 0), blob, -1)
    expected = ClassDiscovery().fit(X, y)
    monkeypatch.setattr("skdimred.discovery._points._CHUNK_VALUES", 100)
    actual = ClassDiscovery().fit(on_disk := create_store(kind, X, tmp_path), y)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_array_equal(actual.predict(on_disk), expected.predict(X))
    np.testing.assert_allclose(actual.novelty_, expected.novelty_)
    assert actual.score(on_disk, y) == pytest.approx(expected.score(X, y))


@pytest.mark.parametrize("kind", ["memmap", "chunked hdf5"])
def test_grid_search_peak_memory_is_below_fold_size(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_core, "_CACHE_BYTES", 2**18)
    monkeypatch.setattr("skdimred._torch.inference._MAX_CHUNK_VALUES", 2**15)
    monkeypatch.setattr("skdimred.discovery._hierarchy.N_CELLS", 64)
    X = create_store(kind, np.random.default_rng(0).random((600, 1, 4096)), tmp_path, rows=4)
    pipeline = make_pipeline(SiameseTransformer(max_epochs=1), ClassDiscovery(2))
    folds = ClassHoldoutSplit(1)
    search = GridSearchCV(pipeline, {}, cv=folds, scoring=discovery_score, error_score="raise")
    search.fit(IMAGES, Y)  # The first fit imports many modules.
    tracemalloc.start()
    search.fit(lazy_rows(X), np.tile(Y, 4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * X.nbytes


@pytest.mark.parametrize("cls", [SiameseAETransformer, ClassDiscovery])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (zarr.create_array({}, shape=(10**12, 8), dtype="u1"), "limits"),
        (zarr.create_array({}, shape=(0, 8), chunks=(1, 8), dtype="u1"), "0 sample"),
        (zarr.create_array({}, shape=(9, 2), dtype=str), "real numbers"),
        (zarr.create_array({}, shape=(9, 2), dtype="f4", fill_value=np.nan), "NaN"),
        (da.ones((9, 2))[da.ones(9) > 0], "compute_chunk_sizes"),
    ],
)
def test_invalid_store_raises(cls, X, message):
    with pytest.raises(ValueError, match=message):
        cls().fit(X)


@pytest.mark.parametrize(
    "function",
    [
        SiameseAETransformer().fit,
        ClassDiscovery().fit,
        SimilarityIndex().fit,
        lazy_rows,
        lambda X: precision_at_k(X, [0, 0, 1]),
    ],
)
def test_masked_arrays_paths_and_mappings_raise(function):
    invalid_inputs = [
        (np.ma.masked_equal(np.eye(3), 1), "masked values"),
        (Path("samples.npy"), "not a path"),
        ({"X": np.eye(3)}, "one of its items: X"),
        (zarr.create_group({}), "not a Group"),
    ]
    for X, message in invalid_inputs:
        with pytest.raises(ValueError, match=message):
            function(X)


@pytest.mark.skipif(not psutil.LINUX, reason="lists the process's memory maps")
def test_map_per_read_leaves_no_mapping(tmp_path):
    X = map_per_read(create_store("memmap", IMAGES, tmp_path)[:, 1:])
    np.testing.assert_array_equal(X[[9, 3]][:], IMAGES[[9, 3], 1:])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(X))[4:7], IMAGES[4:7, 1:])
    gc.collect()
    assert str(tmp_path) not in str(psutil.Process().memory_maps())
    assert map_per_read(IMAGES) is IMAGES
