"""Measure the requests of ``skdimred review`` on a large synthetic results directory.

    python examples/benchmarks/review.py [--rows 600000]

The embedding is 40 blobs in 32 dimensions, half of them half labelled. The samples are a sparse
file of four-view glitches, filled with noise where they are displayed. Times are process time.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from protocol import show
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline

from skdimred import ClassDiscovery, SimilarityIndex, save
from skdimred.review import Workspace, create_app

N_REPEATS = 3


def write_synthetic_results(directory, n_rows, rng):
    embedding, classes = make_blobs(n_rows, 32, centers=40, random_state=0)
    embedding = embedding.astype(np.float32)
    labels = np.where((classes < 20) & (rng.random(n_rows) < 0.5), classes.astype(str), None)
    metadata = {
        "id": [f"{number:012x}" for number in rng.choice(2**48, n_rows, replace=False)],
        "label": labels,
        "detector": rng.choice(["H1", "L1"], n_rows),
        "gps_time": 1.24e9 + rng.uniform(0, 3e7, n_rows),
        "snr": rng.lognormal(2.5, 0.5, n_rows),
    }
    save(make_pipeline(ClassDiscovery().fit(embedding, labels)), directory / "model.safetensors")
    save(SimilarityIndex().fit(embedding, metadata=metadata), directory / "index.safetensors")
    shape = (n_rows, 4, 140, 170)
    samples = np.lib.format.open_memmap(directory / "samples.npy", "w+", np.uint8, shape)
    samples[:48] = rng.integers(30, 215, (48, *shape[1:]))
    return samples


def measure_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_requests(directory, samples):
    start = time.process_time()
    workspace = Workspace(directory)
    options = {"token": "token", "title": "", "write_results": None, "durations": (0.5, 1, 2, 4)}
    client = create_app(workspace, samples=samples, **options).test_client()
    client.get("/?token=token")
    seconds = {"start": [time.process_time() - start] + [np.nan] * N_REPEATS}

    def send_request(path, **body):
        response = client.post(path, json=body) if body else client.get(path)
        if response.status_code != 200:
            raise RuntimeError(response.text)

    def run_query(view, argument=None, **options):
        send_request("/api/query", view=view, argument=argument, **options)

    def apply_edit(command, **body):
        send_request("/api/edit", command=command, revision=workspace.get_state().revision, **body)
        run_query("cluster", 0)

    filters = {"detector": "L1", "snr": [10, 20]}
    requests = {
        "page of a cluster": lambda: run_query("cluster", 0, page=100),
        "page of all rows, filtered": lambda: run_query("all", filters=filters),
        "page of all rows, by time": lambda: run_query("all", order="+gps_time"),
        "48 thumbnails": lambda: [send_request(f"/thumbnails/{row}") for row in range(48)],
        "enlarged sample": lambda: send_request("/figures/0"),
        "find an id": lambda: run_query("find", workspace.ids[-1]),
        "find a time": lambda: run_query("find", str(workspace.metadata["gps_time"].iloc[-1])),
        "find part of an id": lambda: run_query("find", "abcd"),
        "more like this, filtered": lambda: run_query("similar", 0, filters=filters),
        "queue": lambda: run_query("queue"),
        "map": lambda: send_request("/api/map"),
        "lasso": lambda: run_query("map", list(range(300))),
        "label a sample, and reload": lambda: apply_edit("label", rows=[0], name="a"),
        "name a cluster, and reload": lambda: apply_edit("name", cluster=0, name="b"),
    }
    for name, function in requests.items():
        seconds[name] = [measure_seconds(function) for _ in range(1 + N_REPEATS)]
    table = pd.DataFrame.from_dict(seconds, orient="index")
    return pd.DataFrame({"first": table[0], "later": table.iloc[:, 1:].median(axis=1)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=600_000)
    n_rows = parser.parse_args().rows
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        samples = write_synthetic_results(Path(directory), n_rows, np.random.default_rng(0))
        show(f"Seconds, on {n_rows:,} rows", measure_requests(Path(directory), samples))


if __name__ == "__main__":
    main()
