"""Atomic file writes."""

import errno
import os
import stat

import numpy as np
import pytest

from skdimred._io.files import atomic_path, write_array

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes, pipes and limits")


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "mes données.npy").write_text("old")
    return path


def test_replacement_preserves_file_mode(path):
    path.chmod(0o600)
    write_array(np.eye(3)[:, ::2], path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    np.testing.assert_array_equal(np.load(path), np.eye(3)[:, ::2])


def test_read_only_file_or_pipe_is_not_replaced(path, monkeypatch):
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(FileExistsError, match="not a regular file"):
        write_array(np.eye(3), pipe)
    monkeypatch.setattr(
        os, "access", lambda target, mode: target != path
    )  # Root may write anything.
    with pytest.raises(PermissionError, match="it is read-only"):
        write_array(np.eye(3), path)
    assert pipe.is_fifo()
    assert path.read_text() == "old"


@pytest.mark.parametrize("n_values", [100, 10_000], ids=["buffered", "unbuffered"])
def test_disk_full_error_names_target_path(path, n_values):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, before[1]))
    try:
        with pytest.raises(OSError, match="File too large") as raised:
            write_array(np.zeros(n_values), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert raised.value.filename == str(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_error_for_other_file_keeps_its_filename(path):
    with pytest.raises(OSError, match="elsewhere"), atomic_path(path):
        raise OSError(errno.ENOSPC, "No space left on device", "elsewhere")
