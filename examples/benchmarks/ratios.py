"""The overhead of the command line, and the speed-up of rendering on all cores, from one run.

    python examples/benchmarks/ratios.py

Times are wall-clock, so run it on an idle machine. The fit's time excludes all imports, and the
speed-ups exclude the start of the worker processes.
"""

import compileall
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import joblib
import numpy as np
import pandas as pd
from protocol import show, timed
from sklearn.pipeline import make_pipeline
from synthetic import curved_classes

import skdimred
from skdimred.datasets import make_glitches
from skdimred.model_selection import hide_labels
from skdimred.signal import qscan, scan_strain

N_GLITCHES = 400
SAMPLE_RATE = 512


def time_python(*arguments, n_repeats=1):
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return min(timed(run)[1] for _ in range(n_repeats))


def time_command(line, n_repeats=1):
    return time_python("-m", "skdimred", *line.split(), n_repeats=n_repeats)


def measure_commands():
    X, truth = curved_classes([500] * 10, n_features=20)
    y = hide_labels(truth, classes=range(6, 10), share=0.5, random_state=0)
    table = pd.DataFrame(X).add_prefix("x").assign(label=y, gps_time=1e9 + 10 * np.arange(len(X)))
    table.to_csv("table.csv", index_label="id")
    model = make_pipeline(skdimred.SiameseVATTransformer(random_state=0), skdimred.ClassDiscovery())
    model.fit(X[:200], y[:200])
    fit_seconds = timed(lambda: model[1].fit(model[0].fit_transform(X, y), y))[1]
    pandas_seconds = time_python("-c", "import numpy, pandas", n_repeats=2)
    seconds = {
        "discover / (import torch, sklearn + fit)": (
            time_command("discover table.csv --out found"),
            time_python("-c", "import torch, sklearn") + fit_seconds,
        ),
        "similar --id / import numpy, pandas": (
            time_command("similar found --id 7", 2),
            pandas_seconds,
        ),
        "similar --time / import numpy, pandas": (
            time_command("similar found --time 1000000070", 2),
            pandas_seconds,
        ),
    }
    show_ratios("Commands; the target is at most 1.5", seconds, ["command", "baseline"])


def measure_scaling():
    times = 8 + 8 * np.arange(N_GLITCHES)
    strain = np.random.default_rng(0).normal(size=(times[-1] + 8) * SAMPLE_RATE)
    strain[times * SAMPLE_RATE] += 30
    with h5py.File(path := "H-H1_STRAIN-0-3208.hdf5", "w") as file:
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xstart=0, Xspacing=1 / SAMPLE_RATE)
    functions = {
        "make_glitches": lambda **jobs: make_glitches(N_GLITCHES, random_state=0, **jobs).data,
        "qscan": lambda **jobs: qscan(strain, SAMPLE_RATE, times, **jobs),
        "scan_strain": lambda **jobs: scan_strain(path, **jobs).data,
    }
    seconds = {}
    for name, function in functions.items():
        function()  # Starts the workers.
        (expected, serial), (actual, parallel) = timed(partial(function, n_jobs=1)), timed(function)
        np.testing.assert_array_equal(actual, expected)
        seconds[name] = serial, parallel
    title = f"{N_GLITCHES} glitches, with equal results; the limit is {joblib.cpu_count()}"
    show_ratios(title, seconds, ["one core", "all cores"])


def show_ratios(title, seconds, columns):
    table = pd.DataFrame.from_dict(seconds, orient="index", columns=columns)
    show(title, table.assign(ratio=table[columns[0]] / table[columns[1]]), digits=2)


if __name__ == "__main__":
    compileall.compile_dir(Path(skdimred.__file__).parent, quiet=1)  # as an installer does
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, chdir(directory):
        measure_commands()
        measure_scaling()
