"""More glitches than fit in memory, and as many rows as an observing run.

python examples/benchmarks/scale.py disk [--format npy|h5|zarr] [--rows 100000] [--directory .]
python examples/benchmarks/scale.py rows [--rows 600000]

"disk" takes four-view glitches from a file to the first page of a review, through the commands. It
reduces --rows to what the disk holds; Gravity Spy has 613,786. Memory is the peak resident set,
which includes the pages of memory-mapped files.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
import psutil
import torch
import zarr
from protocol import show, timed
from synthetic import curved_classes, glitch_parts

from skdimred import ClassDiscovery, SiameseVATTransformer, SimilarityIndex
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels
from skdimred.siamese._neighbors import find_nearest_neighbors

GLITCH = (4, 140, 170)
RESERVED_BYTES = 2e9  # for the results


def measure_stage(process, function, *arguments):
    """Call ``function``. Return its result, and its seconds with the peak GB of ``process``."""
    with ThreadPoolExecutor(1) as pool:
        call, peak = pool.submit(timed, function, *arguments), 0
        while not call.done():
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    result, seconds = call.result()
    return result, {"seconds": seconds, "GB": peak / 1e9}


def write_glitches(path, n_rows):
    """Write the array, and return its rows' classes."""
    shape, chunks = (n_rows, *GLITCH), (64, *GLITCH)
    if path.suffix == ".npy":
        array = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
    elif path.suffix == ".h5":
        array = h5py.File(path, "w").create_dataset("X", shape, np.uint8, chunks=chunks)
    else:
        array = zarr.create_array(path, shape=shape, dtype=np.uint8, chunks=chunks)
    classes = []
    for views, names in glitch_parts(n_rows):
        array[len(classes) : len(classes) + len(views)] = views
        classes.extend(names)
    return np.array(classes)


def evict_from_page_cache(path):
    os.sync()
    for file_path in filter(Path.is_file, [path, *path.rglob("*")]):
        with file_path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_output_until(child, prefix):
    """Return the first line of the child's output that starts with ``prefix``."""
    for line in child.stdout:
        if line.startswith(prefix):
            return line
    sys.exit(f"{child.args} ended without printing {prefix!r}.")


def request_first_page(url):
    """Make the requests of a browser that opens the review at ``url``."""
    cookies, no_proxy = urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    opener, origin = urllib.request.build_opener(cookies, no_proxy), url.partition("/?")[0]
    opener.open(url).read()
    query = json.dumps({"view": "cluster", "argument": 0}).encode()
    request = urllib.request.Request(
        f"{origin}/api/query", query, {"Content-Type": "application/json"}
    )
    for sample in json.load(opener.open(request))["samples"]:
        opener.open(f"{origin}/thumbnails/{sample['row']}").read()


def measure_commands(source):
    """Yield the name and the cost of each stage. A stage ends when its command prints a line."""
    commands = {
        f"discover {source.name} --labels labels.csv --out found": {
            "discover: start and load": "Samples:",
            "discover: fit and write": "Report:",
        },
        "similar found --id 0": {"similar": "like"},
        "review found": {"review: start": "Open http"},
        f"embed found {source.name} --out embedding.npy": {"embed": "Embedded:"},
    }
    for command, stages in commands.items():
        arguments = [sys.executable, "-u", "-m", "skdimred", *command.split(), "-q"]
        with psutil.Popen(arguments, cwd=source.parent, stdout=subprocess.PIPE, text=True) as child:
            for stage, prefix in stages.items():
                line, cost = measure_stage(child, read_output_until, child, prefix)
                yield stage, cost
            if command.startswith("review"):
                try:
                    yield (
                        "review: first page",
                        measure_stage(child, request_first_page, line.split()[1])[1],
                    )
                finally:
                    child.terminate()
            child.stdout.read()


def on_disk(options):
    max_rows = (shutil.disk_usage(options.directory).free - RESERVED_BYTES) // np.prod(GLITCH)
    n_rows = min(options.rows or 100_000, int(max_rows))
    with TemporaryDirectory(dir=options.directory) as directory:
        source = Path(directory, f"glitches.{options.format}").resolve()
        truth = write_glitches(source, n_rows)
        evict_from_page_cache(source)
        labels = hide_labels(truth, classes=np.unique(truth)[::2], share=0.9, random_state=0)
        pd.DataFrame({"label": labels}).to_csv(f"{directory}/labels.csv", index_label="id")
        records = {}
        for stage, cost in measure_commands(source):
            records[stage] = cost
            print(f"{stage}: {cost['seconds']:.1f} s, {cost['GB']:.2f} GB", file=sys.stderr)
    title = f"{n_rows:,} glitches, {n_rows * np.prod(GLITCH) / 1e9:.1f} GB, as {options.format}"
    show(title, pd.DataFrame(records).T, digits=2)


def many_rows(options):
    n_rows = options.rows or 600_000
    fractions = np.geomspace(1, 0.002, 20)
    sizes = np.round(n_rows * fractions / fractions.sum()).astype(int)
    sizes[0] += n_rows - sizes.sum()
    X, truth = curved_classes(sizes)
    hidden = range(1, len(sizes), 2)
    y = hide_labels(truth, classes=hidden, share=0.9, random_state=0)

    records = {}

    def measure(name, function, *arguments):
        result, records[name] = measure_stage(psutil.Process(), function, *arguments)
        return result

    model = SiameseVATTransformer(random_state=0)
    measure("fit", model.fit, X, y)
    Z = measure("transform", model.transform, X)
    found = measure("ClassDiscovery", ClassDiscovery().fit, Z, y)
    index = measure("SimilarityIndex", SimilarityIndex().fit, Z)
    measure("100 queries", lambda: [index.query(z) for z in Z[:100]])
    show(f"{n_rows:,} rows of {X.shape[1]} features", pd.DataFrame(records).T, digits=2)

    counts = pd.crosstab(truth, found.labels_)
    best = counts.loc[hidden].idxmax(axis=1)
    shared = counts.loc[hidden].max(axis=1)
    fates = {
        "rows": sizes[hidden],
        "in its main cluster": shared / sizes[hidden],
        "that cluster's purity": shared / counts.sum()[best].to_numpy(),
        "called new": found.is_new_[best] & (best >= 0),
    }
    show("The hidden classes", pd.DataFrame(fates).astype(float), digits=2)
    print(f"\nNMI on the unlabelled rows: {nmi_score(truth[y < 0], found.labels_[y < 0]):.3f}")
    print(f"New clusters: {found.is_new_.sum()}, for {len(hidden)} hidden classes")
    print(f"Recall of 10 neighbours: {recall(model.describer_(torch.from_numpy(X))):.3f}")


def recall(features, n_queries=1000):
    """The share of some rows' true ten neighbours that the graph's search finds."""
    found = find_nearest_neighbors(features, 10)[:n_queries]
    parts = features[:n_queries].split(50)
    exact = torch.cat([torch.cdist(part, features).topk(11, largest=False)[1] for part in parts])
    return (found[:, :, None] == exact[:, None, 1:]).any(1).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["disk", "rows"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--format", choices=["npy", "h5", "zarr"], default="npy")
    parser.add_argument("--directory", default=".", help="where to write the temporary array")
    options = parser.parse_args()
    (on_disk if options.job == "disk" else many_rows)(options)
