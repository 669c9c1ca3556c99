"""Compare `FlowPosterior` with sbi's spline-flow NPE, on 10,000 simulations of four tasks.

    python examples/benchmarks/posterior.py REFERENCE_DIRECTORY [--tasks ...] [--stage time|score]

REFERENCE_DIRECTORY contains ``<task>.npz`` with sbibm's first five ``observation`` and
``reference`` draws. The first stage times both methods and saves their draws; the second, which
does not need an idle machine, scores them. Both methods use their default settings and the same
simulations. sbi gets the thread count and sampling batch size that are fastest in a trial run.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import torch
from joblib import cpu_count
from numpy.typing import NDArray
from posterior_tasks import TASKS, PosteriorTask
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform

from skdimred import FlowPosterior
from skdimred.diagnostics import c2st

N_SIMULATIONS, N_OBSERVATIONS, N_DRAWS, N_SCORED = 10_000, 1000, 1000, 10_000
DRAWS_DIRECTORY = pooch.os_cache("skdimred") / "benchmarks" / "posterior"
METHODS = "skdimred", "sbi"


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_skdimred(
    task: PosteriorTask, X: NDArray, theta: NDArray, timed_rows: NDArray, scored_rows: NDArray
):
    torch.set_num_threads(cpu_count())
    model = FlowPosterior(bounds=task.bounds, random_state=0)
    FlowPosterior(max_epochs=1).fit(X[:500], theta[:500])  # triggers torch's lazy imports
    training = measure_seconds(lambda: model.fit(X, theta))
    sampling = min(measure_seconds(lambda: model.sample(timed_rows, N_DRAWS)) for _ in range(2))
    return {"training": training, "sampling": sampling}, model.sample(scored_rows, N_SCORED)


def run_sbi(task: PosteriorTask, *arrays: NDArray):
    X, theta, timed_rows, scored_rows, bounds = (
        torch.tensor(a).float() for a in (*arrays, task.bounds)
    )

    def build_npe(n_threads: int) -> NPE:
        torch.set_num_threads(n_threads)
        torch.manual_seed(0)
        npe = NPE(BoxUniform(*bounds.T), posterior_nn("nsf"), show_progress_bars=False)
        return npe.append_simulations(theta, X)

    def sample_posterior(x: torch.Tensor, n_threads: int, batch_size: int, reject: bool) -> None:
        torch.set_num_threads(n_threads)
        for batch in x.split(batch_size):
            posterior.sample_batched(
                (N_DRAWS,), batch, show_progress_bars=False, reject_outside_prior=reject
            )

    threads = 1, cpu_count()
    trials = {
        n: measure_seconds(partial(build_npe(n).train, max_num_epochs=1)) for n in threads * 2
    }
    npe = build_npe(min(trials, key=trials.__getitem__))
    times = {"training": measure_seconds(npe.train)}
    posterior = npe.build_posterior()
    for name, reject in ("sampling", True), ("sampling without rejection", False):
        configurations = [(n, batch_size, reject) for n in threads for batch_size in (2, 8, 24)]
        best = min(
            configurations,
            key=lambda configuration: measure_seconds(
                partial(sample_posterior, timed_rows[:24], *configuration)
            ),
        )
        times[name] = measure_seconds(partial(sample_posterior, timed_rows, *best))
    draws = [posterior.sample((N_SCORED,), x, show_progress_bars=False) for x in scored_rows]
    return times, torch.stack(draws).numpy()


def time_methods(name: str, reference_directory: Path) -> None:
    task, scored_rows = TASKS[name], np.load(reference_directory / f"{name}.npz")["observation"]
    inputs = (
        *task.simulate(N_SIMULATIONS, seed=0),
        task.simulate(N_OBSERVATIONS, seed=1)[0],
        scored_rows,
    )
    skdimred_times, skdimred_draws = run_skdimred(task, *inputs)
    with tempfile.TemporaryDirectory() as log_directory, contextlib.chdir(log_directory):
        sbi_times, sbi_draws = run_sbi(task, *inputs)
    np.savez(DRAWS_DIRECTORY / name, skdimred=skdimred_draws, sbi=sbi_draws)
    skdimred_times["sampling without rejection"] = skdimred_times["sampling"]
    table = pd.DataFrame({"skdimred, s": skdimred_times, "sbi, s": sbi_times})
    table["ratio"] = table["sbi, s"] / table["skdimred, s"]
    print(f"\n{name}\n{table.round(2)}", flush=True)


def score_methods(name: str, reference_directory: Path, n_jobs: int) -> None:
    references = np.load(reference_directory / f"{name}.npz")["reference"]
    for method in METHODS:
        pairs = zip(references, np.load(DRAWS_DIRECTORY / f"{name}.npz")[method], strict=True)
        scores = np.array([c2st(*pair, n_jobs=n_jobs) for pair in pairs])
        print(f"{name}, {method}: C2ST {scores.mean():.3f}, from {scores.round(3)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--stage", choices=["time", "score"])
    parser.add_argument("--jobs", type=int, default=-1, help="processes for scoring")
    options = parser.parse_args()
    DRAWS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for task_name in options.tasks if options.stage != "score" else []:
        time_methods(task_name, options.reference_directory)
    for task_name in options.tasks if options.stage != "time" else []:
        score_methods(task_name, options.reference_directory, options.jobs)
