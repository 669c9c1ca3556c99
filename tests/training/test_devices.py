"""Device synchronisation, tested without a GPU where possible, and thread safety."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from skdimred import SiameseAETransformer, SiameseVATTransformer
from skdimred._torch import devices
from skdimred._torch.devices import make_row_reader
from skdimred._torch.inference import _MAX_CHUNK_VALUES, _split_rows
from skdimred._training import callbacks
from skdimred.nn import Descriptor, ImageDescriptor, SeriesDescriptor, SpectrogramDescriptor
from skdimred.siamese._neighbors import find_nearest_neighbors

X = np.random.default_rng(0).integers(256, size=(160, 1, 8, 8), dtype=np.uint8)
Y = np.arange(160) % 8 // 3 - 1
MODELS = [
    (SiameseVATTransformer, {}),
    (SiameseVATTransformer, {"encoder": nn.Conv2d(1, 2, 3), "metric": "euclidean"}),
    (SiameseAETransformer, {"weight_penalty": 0.1}),
    (SiameseVATTransformer, {"encoder": "convolutional"}),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class HostSyncCounter(TorchDispatchMode):
    """Counts the operations that would synchronise the host with a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        is_masked = name == "index" and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        self.count += is_masked or name in ("_local_scalar_dense", "nonzero", "masked_select")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("cls", "parameters"), MODELS)
def test_host_sync_count_is_independent_of_step_count(cls, parameters, monkeypatch):
    monkeypatch.setattr(callbacks, "SYNC_INTERVAL_SECONDS", np.inf)
    counts = []
    for batch_size in 40, 20:
        with HostSyncCounter() as counter:
            cls(max_epochs=1, batch_size=batch_size, device="cpu", **parameters).fit(X, Y)
        counts.append(counter.count)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("cls", [SeriesDescriptor, ImageDescriptor, SpectrogramDescriptor])
def test_descriptor_and_augmentation_stay_on_device(cls):
    # The meta device has no values, so reading one, or mixing in a CPU tensor, is an error.
    x = torch.empty((3, 2, 100, 100)[: cls.ndim], device="meta")
    assert cls()(cls.augmentation(x) if cls.augmentation else x).is_meta


@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])
def test_row_reader_caches_samples_within_memory_budget(dtype, monkeypatch):
    monkeypatch.setattr(devices, "_get_memory_budget", lambda device: 10**6)
    monkeypatch.setattr(devices, "_COPY_CHUNK_BYTES", 999)
    samples, rows = X.astype(dtype), torch.tensor([159, 0, 7, 7])
    read = make_row_reader(samples, torch.device("cpu"))
    samples[:] = 0
    assert read(rows).is_floating_point()
    np.testing.assert_array_equal(read(rows), X[rows])


@given(st.integers(1, 5000), st.integers(1, 2**22))
def test_chunks_cover_each_row_once_within_the_size_limit(n_rows, row_size):
    chunks = [range(n_rows)[chunk] for chunk in _split_rows(n_rows, row_size, torch.device("cpu"))]
    assert [row for chunk in chunks for row in chunk] == list(range(n_rows))
    assert all(0 <= (len(chunk) - 1) * row_size < _MAX_CHUNK_VALUES for chunk in chunks)


def test_transform_runs_concurrently_and_restores_thread_count():
    barriers = []

    class BarrierDescriptor(Descriptor):
        def forward(self, x):
            for barrier in barriers:
                barrier.wait(timeout=60)
            return x.flatten(1)

    model = SiameseVATTransformer(encoder=BarrierDescriptor(), max_epochs=1).fit(X)
    expected, n_threads = model.transform(X), torch.get_num_threads()
    barriers.append(threading.Barrier(2))
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(model.transform, [X, X])), [expected] * 2)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == n_threads


@pytest.mark.parametrize(
    ("parameters", "shape", "expected"),
    [
        ({}, (5000, 50), "cpu"),
        ({"encoder": "search"}, (5000, 50), "cpu"),
        ({}, (500, 4, 140, 170), "cpu"),
        ({}, (8000, 4, 140, 170), "cuda"),
        ({}, (100_000, 5), "cuda"),
        ({"encoder": "convolutional"}, (500, 1, 64), "cuda"),
    ],
)
def test_auto_device_is_a_gpu_only_for_large_work(parameters, shape, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    is_large = SiameseVATTransformer(**parameters)._is_large_fit(np.broadcast_to(0, shape))
    assert devices.resolve_device("auto", is_large=is_large).type == expected


@needs_gpu
@pytest.mark.parametrize(("cls", "parameters"), MODELS)
def test_training_step_does_not_synchronise_with_gpu(cls, parameters, monkeypatch, recwarn):
    monkeypatch.setattr(callbacks, "SYNC_INTERVAL_SECONDS", np.inf)
    counts = []
    torch.cuda.set_sync_debug_mode("warn")
    try:
        for batch_size in 40, 40, 10:  # The first fit fills the caches.
            recwarn.clear()
            cls(max_epochs=1, batch_size=batch_size, device="cuda", **parameters).fit(X, Y)
            counts.append(len(recwarn))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert counts[1] == counts[2]


@needs_gpu
@pytest.mark.parametrize("n_rows", [500, 12_000])
def test_gpu_neighbors_match_cpu_neighbors(n_rows):
    points = torch.rand(n_rows, 3, generator=torch.Generator().manual_seed(0))
    found = find_nearest_neighbors(points.cuda(), 5)
    assert found.is_cuda
    assert (found.cpu() == find_nearest_neighbors(points, 5)).float().mean() > 0.98
