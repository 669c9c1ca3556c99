import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred.datasets._storage import stack_in_memory, stack_on_disk


@given(n_rows=st.integers(1, 20), n_missing=st.integers(0, 10_000))
def test_fewer_rows_than_expected(tmp_path_factory, n_rows, n_missing):
    rows = np.arange(n_rows * 6, dtype=np.uint8).reshape(n_rows, 2, 3)
    shape, path = (n_rows + n_missing, 2, 3), tmp_path_factory.getbasetemp() / "rows.npy"
    np.testing.assert_array_equal(stack_in_memory(rows, shape), rows)
    np.testing.assert_array_equal(stack_on_disk(rows, shape, path, overwrite=True), rows)


def test_memory_stays_bounded(tmp_path):
    rows = (np.ones(100_000, np.uint8) for _ in range(200))
    tracemalloc.start()
    stack_on_disk(rows, (200, 100_000), tmp_path / "rows.npy", overwrite=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


def test_interrupt_keeps_existing_file_and_removes_temporary_file(tmp_path):
    def iter_rows():
        yield np.ones(3, np.uint8)
        raise KeyboardInterrupt

    (path := tmp_path / "rows.npy").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        stack_on_disk(iter_rows(), (2, 3), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_oversized_shape_raises_before_reading(tmp_path):
    with pytest.raises(MemoryError, match="out="):
        stack_in_memory([], (10**9, 10**9))
    with pytest.raises(OSError, match="is free"):
        stack_on_disk([], (10**9, 10**9), tmp_path / "rows.npy", overwrite=False)


def test_disk_full_message_states_small_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=19_000_000))
    with pytest.raises(OSError, match=r"needs 20\.0MB, which is 1\.00MB more than is free"):
        stack_on_disk([], (20, 10**6), tmp_path / "rows.npy", overwrite=False)
