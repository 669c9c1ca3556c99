import os
import pickle

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from skdimred._validation.arrays import check_array_like
from skdimred.datasets import GlitchDataWarning, load_samples

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.random.default_rng(0).random((40, 6))


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"chunks": (10, 3)}, "c/2/1"),
        ({"chunks": (10, 6), "zarr_format": 2}, "2.0"),
        ({"chunks": (5, 6), "shards": (10, 6)}, "c/2/0"),
    ],
)
def test_deleted_zarr_chunk_is_reported(tmp_path, options, key):
    array = zarr.create_array(tmp_path, data=X, **options)
    assert_array_equal(load_samples(tmp_path).data, X)
    (tmp_path / key).unlink()
    with pytest.warns(GlitchDataWarning, match="10 rows of .* starting at row 20, are not stored"):
        load_samples(tmp_path)
    with pytest.warns(UserWarning, match="10 rows of X, starting at row 20"):
        check_array_like(array)


def test_sparse_zarr_array_loads_without_warning(tmp_path):
    sparse = X * np.isin(np.arange(40), [12, 35])[:, None]
    zarr.create_array(tmp_path, data=sparse, chunks=(10, 6))
    assert_array_equal(load_samples(tmp_path).data, sparse)


@pytest.mark.parametrize(
    ("y", "expected"),
    [(np.arange(40) % 3, None), (np.arange(40) // 20, "0")],
    ids=["mixed", "sorted"],
)
def test_unstored_labels_are_missing_unless_sorted(tmp_path, y, expected):
    group = zarr.create_group(tmp_path)
    group["X"] = X
    group.create_array("y", data=y, chunks=(10,))
    (tmp_path / "y/c/0").unlink(missing_ok=True)
    with pytest.warns(GlitchDataWarning, match="values of y, starting at row 0, are not stored"):
        target = load_samples(tmp_path).target
    assert list(target) == [expected] * 10 + list(map(str, y[10:]))


def write_partial_hdf5(path, rows, chunks):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", X.shape, X.dtype, chunks=chunks)[rows] = X[rows]
    return path


def test_interrupted_chunked_hdf5_raises(tmp_path):
    with pytest.raises(ValueError, match="starting at row 20, are not stored: the writer stopped"):
        load_samples(write_partial_hdf5(tmp_path / "X.h5", slice(20), (10, 6)))


@pytest.mark.parametrize(
    ("rows", "chunks", "message"),
    [(slice(25), None, "from 25 on are all zero"), (slice(10, 40), (10, 6), "starting at row 0")],
)
def test_other_unwritten_hdf5_rows_are_reported(tmp_path, rows, chunks, message):
    with pytest.warns(GlitchDataWarning, match=message):
        load_samples(write_partial_hdf5(tmp_path / "X.h5", rows, chunks))


def test_hdf5_truncated_after_opening_raises(tmp_path):
    data = load_samples(write_partial_hdf5(path := tmp_path / "X.h5", slice(40), None)).data
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(OSError, match="was truncated"):
        data[:]


def test_rectilinear_zarr_chunks(tmp_path):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path, data=X, chunks=[[3, 30, 7], [6]])
    data = load_samples(tmp_path).data
    assert_array_equal(pickle.loads(pickle.dumps(data))[::-1], X[::-1])
