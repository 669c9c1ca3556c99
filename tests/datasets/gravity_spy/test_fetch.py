import hashlib
import io
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from skdimred.datasets import fetch_gravity_spy
from skdimred.datasets._gravity_spy import fetch


@pytest.fixture
def server(monkeypatch):
    """A mock of the Zenodo record on loopback. ``fault`` applies to the images file."""
    with h5py.File(images := io.BytesIO(), "w") as file:
        for duration in (0.5, 1.0, 2.0, 4.0):
            file[f"Blip/train/abc/{duration}.png"] = np.random.default_rng(0).random((1, 140, 170))
    files = {
        fetch._METADATA_FILE: b"event_time,ifo,gravityspy_id,label,sample_type\n"
        b"1134827651.875,L1,abc,Blip,train\n",
        fetch._IMAGES_FILE: images.getvalue(),
    }
    state = SimpleNamespace(fault=None, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            content = files[name := self.path.lstrip("/")]
            fault = state.fault if name == fetch._IMAGES_FILE else None
            self.send_response(404 if fault == "missing" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            faulty_content = {"missing": b"", "truncated": content[:5000], "changed": content[::-1]}
            self.wfile.write(faulty_content.get(fault, content))

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        checksums = {name: f"md5:{hashlib.md5(files[name]).hexdigest()}" for name in files}
        monkeypatch.setattr(fetch, "_CHECKSUMS", checksums)
        monkeypatch.setattr(fetch, "_BASE_URL", f"http://127.0.0.1:{http.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=http.serve_forever, args=[0.01]).start()
        yield state
        http.shutdown()


def test_downloads_once_with_progress(server, tmp_path, capsys):
    glitches = fetch_gravity_spy(data_home=tmp_path / "new")
    assert "100%" in capsys.readouterr().err
    assert glitches.data.shape == (1, 4, 140, 170)
    assert list(glitches.target) == ["Blip"]
    assert glitches.metadata.loc[0, ["detector", "gps_time"]].tolist() == ["L1", 1134827651.875]

    cached = fetch_gravity_spy(data_home=tmp_path / "new", durations=4, download_if_missing=False)
    np.testing.assert_array_equal(cached.data, glitches.data[:, 3:])
    assert server.requests == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("missing", "404"), ("truncated", "IncompleteRead"), ("changed", "MD5 hash")],
)
def test_failed_download_leaves_no_partial_file_and_can_be_retried(server, tmp_path, fault, cause):
    server.fault = fault
    with pytest.raises(OSError, match=f"Could not fetch {fetch._IMAGES_FILE}.*{cause}"):
        fetch_gravity_spy(data_home=tmp_path, verbose=False)
    assert [path.name for path in tmp_path.iterdir()] == [fetch._METADATA_FILE]
    server.fault = None
    assert list(fetch_gravity_spy(data_home=tmp_path, verbose=False).ids) == ["abc"]


def test_corrupt_cache_is_replaced_only_if_download_if_missing(server, tmp_path):
    (tmp_path / fetch._METADATA_FILE).write_text("damaged")
    with pytest.raises(OSError, match="download_if_missing is False"):
        fetch_gravity_spy(data_home=tmp_path, download_if_missing=False)
    assert server.requests == 0
    assert list(fetch_gravity_spy(data_home=tmp_path, verbose=False).ids) == ["abc"]


def test_invalid_durations_raise_before_download(server, tmp_path):
    with pytest.raises(ValueError, match="durations must be"):
        fetch_gravity_spy(data_home=tmp_path, durations=[1, 1])
    assert server.requests == 0
