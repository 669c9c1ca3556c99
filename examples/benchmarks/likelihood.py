"""C2ST of `FlowLikelihood`'s posteriors, from 10,000 simulations of each sbibm task.

python examples/benchmarks/likelihood.py REFERENCE_DIRECTORY [--tasks two_moons slcp]

The directory has a file TASK.npz for each task, with the arrays ``observation`` and ``reference``.
"""

import argparse
from pathlib import Path

import numpy as np
from posterior_tasks import TASKS

from skdimred import FlowLikelihood
from skdimred.diagnostics import c2st

N_SIMULATIONS, N_DRAWS = 10_000, 2000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["two_moons", "slcp"])
    arguments = parser.parse_args()
    for name in arguments.tasks:
        task, stored = TASKS[name], np.load(arguments.reference_directory / f"{name}.npz")
        flow = FlowLikelihood(bounds=task.bounds, random_state=0)
        flow.fit(*task.simulate(N_SIMULATIONS, seed=0))
        scores = [
            c2st(reference[:N_DRAWS], flow.sample_posterior([x], N_DRAWS, prior=task.bounds))
            for x, reference in zip(stored["observation"], stored["reference"], strict=True)
        ]
        print(f"{name}: mean C2ST {np.mean(scores):.3f}, from {np.round(scores, 3)}", flush=True)


if __name__ == "__main__":
    main()
