"""Dask arrays, and a cluster of two processes on loopback."""

import os
from contextlib import chdir, suppress

import dask
import dask.array as da
import h5py
import joblib
import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context
from matplotlib import colormaps
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred._arrays.cluster import distribute_chunks, should_distribute
from skdimred._arrays.dask import blockwise
from skdimred._torch.inference import read_rows
from skdimred.cli import _scheduler
from skdimred.cli._commands import commands
from skdimred.datasets import load_gravity_spy, load_samples
from skdimred.metrics import discovery_score
from skdimred.model_selection import ClassHoldoutSplit, lazy_rows
from skdimred.nn import Descriptor
from skdimred.signal import _scan, scan_strain

X = np.random.default_rng(0).integers(256, size=(120, 2, 8, 8), dtype=np.uint8)
Y = np.arange(120) % 5 - 1
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
# Even without a dashboard, a scheduler takes port 8787 unless told to pick a free one.
LOOPBACK["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def model():
    return SiameseVATTransformer(max_epochs=1, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def client():
    # A killed worker restarts from the fork server, without importing torch again.
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(
            ["distributed", "skdimred.siamese", "torch._dynamo"]
        )
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


def fail_on_compute(block):
    raise AssertionError("A block was computed.")


def test_transform_is_lazy_but_validates_eagerly(model):
    lazy = da.from_array(X, (50, 2, 8, 8)).map_blocks(fail_on_compute, meta=X[:0])
    Z = model.transform(lazy)
    assert (Z.chunks, Z.dtype) == (((50, 50, 20), (32,)), np.float32)
    with pytest.raises(ValueError, match="fitted on samples of shape"):
        model.transform(lazy[:, :1])
    with pytest.raises(NotFittedError):
        SiameseVATTransformer().transform(lazy)


def test_nan_error_names_block_offset(model):
    with_nan = np.where(np.arange(120)[:, None, None, None] == 63, np.nan, X)
    with pytest.raises(ValueError, match=r"starts at row 50: X contains NaN, at index \(13,"):
        model.transform(da.from_array(with_nan, (50, 2, 8, 8))).compute()


def test_object_with_rechunk_is_not_treated_as_dask(model):
    class LikePolars(np.ndarray):
        rechunk = None

    np.testing.assert_array_equal(model.transform(X.view(LikePolars)), model.transform(X))


def test_result_is_independent_of_chunks_and_later_fits():
    model = make_pipeline(SiameseVATTransformer(max_epochs=1), ClassDiscovery(3)).fit(X, Y)
    mask = np.arange(120) > 60
    filtered = da.from_array(X, (50, 2, 8, 8))[da.from_array(mask, 50)]
    expected = model[0].transform(X), model.predict(X)[mask]
    Z, clusters = model[0].transform(da.from_array(X, (50, 1, 4, 8))), model.predict(filtered)
    model.fit(X[::-1], Y)
    np.testing.assert_allclose(Z.compute(), expected[0], atol=1e-5)
    np.testing.assert_array_equal(clusters.compute(), expected[1])


def test_model_is_sent_to_each_worker_once(client):
    class CallCounter:
        n_calls = 0

        @blockwise
        def count(self, X):
            self.n_calls += 1
            return np.tile([os.getpid(), self.n_calls], (len(X), 1))

    # A copy for each block would start its count again.
    calls = client.compute(CallCounter().count(da.ones((24, 1), chunks=1))).result()
    assert len(np.unique(calls, axis=0)) == 24


def test_distributed_grid_search_matches_single_process(client, model, tmp_path):
    np.save(tmp_path / "X.npy", X)
    pipeline, grid = make_pipeline(model, ClassDiscovery(2)), {"classdiscovery__n_clusters": [2, 9]}
    search = GridSearchCV(pipeline, grid, cv=ClassHoldoutSplit(2), scoring=discovery_score)
    expected = search.fit(X, Y).cv_results_["mean_test_score"]
    with client.as_current(), joblib.parallel_config("dask", client=client):
        search.set_params(n_jobs=-1).fit(lazy_rows(np.load(tmp_path / "X.npy", "r")), Y)
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_plots_are_read_on_the_cluster(client, tmp_path):
    for number, grey in enumerate(np.random.default_rng(0).random((4, 140, 170))):
        colours = colormaps["viridis"](grey, bytes=True)[..., :3]
        Image.fromarray(colours).save(tmp_path / f"H1_id{number}_spectrogram_1.0.png")
    before = count_executed_tasks(client)
    with chdir(tmp_path), joblib.parallel_config("dask", client=client):
        glitches = load_gravity_spy(".")
    assert count_executed_tasks(client) > before
    np.testing.assert_array_equal(glitches.data, load_gravity_spy(tmp_path).data)


def run_command(line):
    assert CliRunner().invoke(commands, line.split(), catch_exceptions=False).exit_code == 0


def test_the_command_line_embeds_on_the_cluster(client, tmp_path):
    np.save(tmp_path / "X.npy", X[:20])
    before = count_executed_tasks(client)
    with chdir(tmp_path):
        run_command(f"discover X.npy --out found --epochs 1 --scheduler {client.scheduler.address}")
        run_command(f"embed found X.npy --out Z.npy --scheduler {client.scheduler.address}")
        np.testing.assert_allclose(np.load("Z.npy"), np.load("found/embeddings.npy"), atol=1e-5)
    assert count_executed_tasks(client) > before


def test_invalid_address_or_cluster_without_workers_raises(monkeypatch):
    monkeypatch.setattr(_scheduler, "_CONNECT_TIMEOUT_SECONDS", 1)
    with (
        pytest.raises(ValueError, match="HOST:PORT"),
        _scheduler.connect_to_scheduler("tcp://127.0.0.1:port"),
    ):
        pass
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        pytest.raises(TimeoutError, match="0/1 workers"),
        _scheduler.connect_to_scheduler(cluster.scheduler_address),
    ):
        pass


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("skdimred.siamese._features._CHECKPOINT_CHUNK_VALUES", 25 * X[0].size)
    monkeypatch.setattr("skdimred._arrays.cluster._TASKS_PER_GRAPH", 3)


def test_distributed_chunks_keep_their_row_indices():
    with_nan = np.where(np.arange(120)[:, None] == 63, np.nan, np.ones(2))
    (compute,) = distribute_chunks(read_rows, da.from_array(with_nan, 50), [np.array([70, 63])])
    with pytest.raises(ValueError, match=r"NaN, at index \(63, 0\)"):
        compute()


def test_workers_and_in_memory_arrays_are_not_distributed(client):
    with joblib.parallel_config("dask", client=client):
        assert should_distribute(da.ones(2))
        assert not should_distribute(X)
    assert not client.submit(lambda: should_distribute(da.ones(2))).result()


def exit_once(marker):
    """Kill this process, unless another one has created ``marker``."""
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os._exit(1)


@pytest.mark.usefixtures("small_chunks")
def test_worker_failure_does_not_change_fit(client, tmp_path):
    class ExitingDescriptor(Descriptor):
        def forward(self, x):
            if len(x) == 10 and os.getpid() != client_pid:  # the last chunk
                exit_once(tmp_path / "died")
            return x.flatten(1)

    client_pid, rows = os.getpid(), np.arange(119, 9, -1)
    np.save(tmp_path / "X.npy", X)
    model = SiameseVATTransformer(encoder=ExitingDescriptor(), max_epochs=1, random_state=0)
    expected = model.fit_transform(X[rows], Y[rows])
    with joblib.parallel_config("dask", client=client):
        Z = model.fit_transform(lazy_rows(np.load(tmp_path / "X.npy", "r"))[rows], Y[rows])
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(Z, expected)


def test_worker_failure_does_not_change_scan(client, tmp_path, monkeypatch):
    def render_or_exit(strain, times, normalisation):
        if times.index[0] == 3:
            exit_once(tmp_path / "died")
        return render_batch(strain, times, normalisation)

    strain = np.random.default_rng(0).normal(size=30 * 512)
    strain[np.arange(6, 24, 3) * 512] += 30
    with h5py.File(tmp_path / "H-H1_STRAIN-1000-30.hdf5", "w") as file:
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xstart=1000, Xspacing=1 / 512)
    expected, render_batch = scan_strain(tmp_path), _scan._render_batch
    monkeypatch.setattr(_scan, "TIMES_PER_TASK", 1)
    monkeypatch.setattr(_scan, "_render_batch", render_or_exit)
    with chdir(tmp_path):
        run_command(f"scan . --out scan --scheduler {client.scheduler.address}")
    assert (tmp_path / "died").exists()
    assert len(expected.data) == 6
    np.testing.assert_array_equal(load_samples(tmp_path / "scan").data, expected.data)


def test_worker_failure_does_not_change_transform(client, model, tmp_path):
    def read_or_exit(block, block_id=None):
        if block_id[0] == 3:
            exit_once(tmp_path / "died")
        return block

    lazy = da.from_array(X, (20, 2, 8, 8)).map_blocks(read_or_exit, meta=X[:0])
    Z = client.compute(model.transform(lazy)).result()
    assert (tmp_path / "died").exists()
    np.testing.assert_allclose(Z, model.transform(X), atol=1e-5)
