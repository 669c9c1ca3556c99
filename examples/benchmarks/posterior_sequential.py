"""Compare `SequentialPosterior` with sbi's truncated method (TSNPE), on four tasks.

    python examples/benchmarks/posterior_sequential.py REFERENCE_DIRECTORY [--tasks ...]

REFERENCE_DIRECTORY is as for ``posterior.py``. Each method gets 10,000 simulations in four rounds
for one observation, and one thread. The CPU time includes drawing 10,000 samples. sbi follows its
documented recipe for TSNPE, with its spline flow. Draws are saved, so that ``--stage score`` can
compute the C2ST separately.
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import pooch
import torch
from numpy.typing import NDArray
from posterior_tasks import TASKS, PosteriorTask
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform, RestrictedPrior, get_density_thresholder

import skdimred
from skdimred.diagnostics import c2st

N_SIMULATIONS, N_ROUNDS, N_DRAWS = 10_000, 4, 10_000
DRAWS_DIRECTORY = pooch.os_cache("skdimred") / "benchmarks" / "posterior_sequential"


def run_skdimred(task: PosteriorTask, observation: NDArray) -> NDArray:
    model = skdimred.SequentialPosterior(
        simulator=task.simulator,
        prior=task.bounds,
        n_simulations=N_SIMULATIONS,
        n_rounds=N_ROUNDS,
        random_state=0,
    )
    return model.fit(observation).sample(N_DRAWS)


def run_sbi(task: PosteriorTask, observation: NDArray) -> NDArray:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    proposal = prior = BoxUniform(*torch.tensor(task.bounds).float().T)
    with tempfile.TemporaryDirectory() as log_directory, contextlib.chdir(log_directory):
        npe = NPE(prior, posterior_nn("nsf"), show_progress_bars=False)
        for round_number in range(1, N_ROUNDS + 1):
            theta = proposal.sample((N_SIMULATIONS // N_ROUNDS,))
            x = torch.tensor(task.simulator(theta.double().numpy(), rng)).float()
            npe.append_simulations(theta, x).train(force_first_round_loss=True)
            posterior = npe.build_posterior().set_default_x(torch.tensor(observation).float())
            if round_number < N_ROUNDS:
                is_accepted = get_density_thresholder(posterior, quantile=1e-4)
                proposal = RestrictedPrior(prior, is_accepted, sample_with="rejection")
    return posterior.sample((N_DRAWS,), show_progress_bars=False).numpy()


METHODS = {"skdimred": run_skdimred, "sbi": run_sbi}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--observations", nargs="+", type=int, choices=range(1, 6), default=[1])
    parser.add_argument("--stage", choices=["time", "score"])
    options = parser.parse_args()
    DRAWS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    cases = itertools.product(options.tasks, options.observations, options.methods)
    for name, number, method in cases:
        data = np.load(options.reference_directory / f"{name}.npz")
        path = DRAWS_DIRECTORY / f"{name}-{number}-{method}.npy"
        label = f"{name}, observation {number}, {method}"
        if options.stage != "score":
            start = time.process_time()
            np.save(path, METHODS[method](TASKS[name], data["observation"][number - 1]))
            print(f"{label}: {time.process_time() - start:.0f} s of CPU", flush=True)
        if options.stage != "time":
            score = c2st(data["reference"][number - 1], np.load(path))
            print(f"{label}: C2ST {score:.3f}", flush=True)
