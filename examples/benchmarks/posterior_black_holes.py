"""Measure the importance-sampling efficiency of `TemperedPosterior` on black-hole binaries.

    python examples/benchmarks/posterior_black_holes.py full [--seeds 0 1 2] [--mcmc-steps 3000]
    python examples/benchmarks/posterior_black_holes.py refine [--seeds 0 1 2]

``full`` infers all 11 parameters over the generator's default ranges, at SNR 1,000; each seed is
another source. ``refine`` starts from a small `FlowPosterior` for the six-parameter example at SNR
141; each seed is another noise realisation and another fit. Every efficiency is that of new draws,
weighted by the exact likelihood.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import emcee
import numpy as np
import pandas as pd
from scipy import stats

from skdimred import FlowPosterior, TemperedPosterior, WaveformSVD
from skdimred.diagnostics import reweight

sys.path.append(str(Path(__file__).parents[1] / "lisa_inference"))
from binaries import BLACK_HOLES, compute_effective_sample_size
from reduced_likelihood import (
    LINEAR,
    NONLINEAR_PRIOR,
    PRIOR,
    MarginalLikelihood,
    ReducedBasis,
    convert_nonlinear,
    make_injection,
)

N_DRAWS, N_WALKERS = 10_000, 64


def run_full(seed: int, n_mcmc_steps: int) -> None:
    start = time.process_time()
    data, truth = make_injection(1000, seed)
    likelihood = MarginalLikelihood(ReducedBasis(), data, seed)
    posterior = TemperedPosterior(
        log_likelihood=likelihood,
        prior=NONLINEAR_PRIOR,
        periodic=["longitude"],
        verbose=True,
        random_state=seed,
    ).fit()
    result = likelihood.reweight(posterior.proposal_, N_DRAWS)
    print(
        f"seed {seed}: efficiency {result.efficiency:.1%}, log evidence {result.log_evidence:.2f} "
        f"+- {result.log_evidence_error:.2f}, {time.process_time() - start:.0f} s of CPU"
    )
    draws = pd.DataFrame(result.resample(N_DRAWS, random_state=0), columns=list(PRIOR))
    summary = {"truth": truth, "mean": draws.mean(), "std": draws.std()}
    print(pd.DataFrame(summary | {"quantile of truth": (draws < truth).mean()}).round(4))
    print("sky octants:", compute_octant_fractions(draws), flush=True)
    if n_mcmc_steps:
        initial = posterior.proposal_.sample(100 * N_WALKERS)
        compare_draws(draws, run_mcmc(likelihood, initial, n_mcmc_steps))


def run_mcmc(likelihood: MarginalLikelihood, initial: np.ndarray, n_steps: int) -> pd.DataFrame:
    """Run pseudo-marginal emcee, from the best of ``initial`` with random sky positions."""

    def compute_log_posterior(nonlinear: np.ndarray) -> list[tuple]:
        inside = ((low <= nonlinear) & (nonlinear <= high)).all(axis=1)
        values, linear = np.where(inside, 0.0, -np.inf), np.zeros((len(nonlinear), len(LINEAR)))
        if inside.any():
            draws, log_weights = likelihood.sample_weighted(nonlinear[inside])
            values[inside] += np.logaddexp.reduce(log_weights, axis=1)
            selected = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
            linear[inside] = np.stack(list(draws.values()), axis=2)[range(len(selected)), selected]
        return list(zip(values, linear, strict=True))

    rng, (low, high) = np.random.default_rng(0), np.transpose(list(NONLINEAR_PRIOR.values()))
    is_sky = np.isin(list(NONLINEAR_PRIOR), ["longitude", "sin_latitude"])
    points = np.where(is_sky, rng.uniform(low, high, initial.shape), initial)
    start = points[np.argsort(likelihood(points))[-N_WALKERS:]]
    # A step of one whole difference between walkers can jump from one mode to another.
    moves = [
        (emcee.moves.DEMove(), 0.3),
        (emcee.moves.DEMove(gamma0=0.2), 0.4),
        (emcee.moves.DEMove(gamma0=1), 0.3),
    ]
    sampler = emcee.EnsembleSampler(
        *start.shape, compute_log_posterior, moves=moves, vectorize=True
    )
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), n_steps)
    chain, linear = (get(discard=n_steps // 4) for get in (sampler.get_chain, sampler.get_blobs))
    print(f"emcee: {compute_effective_sample_size(chain):.0f} effective draws")
    return convert_nonlinear(np.vstack(chain))[0].join(
        pd.DataFrame(np.vstack(linear), columns=LINEAR)
    )


def compare_draws(draws: pd.DataFrame, reference: pd.DataFrame) -> None:
    print("sky octants, emcee:", compute_octant_fractions(reference))
    comparison = {
        "shift of mean / std": (draws.mean() - reference.mean()) / reference.std(),
        "ratio of std": draws.std() / reference.std(),
        "KS distance": {
            name: stats.ks_2samp(draws[name], reference[name], method="asymp").statistic
            for name in PRIOR
        },
    }
    print(pd.DataFrame(comparison).round(3), flush=True)


def compute_octant_fractions(draws: pd.DataFrame) -> np.ndarray:
    """Return the mass in each octant of the sky in LISA's frame, which is tilted by 60 degrees."""
    equatorial = np.sqrt(1 - draws["sin_latitude"] ** 2) * np.exp(1j * draws["longitude"])
    tilted = (np.real(equatorial) + 1j * draws["sin_latitude"]) * np.exp(-1j * np.pi / 3)
    signs = np.c_[np.real(tilted), np.imag(equatorial), np.imag(tilted)] > 0
    return (np.bincount(signs @ [1, 2, 4], minlength=8) / len(draws)).round(3)


def run_refinement(seed: int) -> None:
    clean, theta = BLACK_HOLES.simulate(8000, noise=False, seed=seed)
    data = BLACK_HOLES.make_signals([[6.3, 0.6, 0.3, 20, 5.3, 3]], noise=True, random_state=seed)
    log_likelihood = partial(BLACK_HOLES.log_likelihood, data=data)
    flow = FlowPosterior(
        bounds=BLACK_HOLES.bounds,
        periodic=["phase"],
        embedding=WaveformSVD(mismatch=1e-5),
        noise=1.0,
        max_epochs=15,
        random_state=seed,
    ).fit(clean, theta)
    before = reweight(flow, log_likelihood, observation=data, n_samples=5000, random_state=seed)
    start = time.process_time()
    posterior = TemperedPosterior(
        log_likelihood=log_likelihood,
        prior=BLACK_HOLES.prior,
        periodic=["phase"],
        random_state=seed,
    ).fit(flow.sample(data, 1000)[0])
    seconds = time.process_time() - start
    after = reweight(posterior, log_likelihood, n_samples=5000, random_state=seed)
    print(
        f"seed {seed}: efficiency {before.efficiency:.1%}, and {after.efficiency:.1%} after "
        f"{len(posterior.history_)} rounds and {seconds:.0f} s of CPU; log evidence "
        f"{before.log_evidence:.2f}, and {after.log_evidence:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem", choices=["full", "refine"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--mcmc-steps", type=int, default=0, help="compare full with emcee")
    options = parser.parse_args()
    for seed in options.seeds:
        run_full(seed, options.mcmc_steps) if options.problem == "full" else run_refinement(seed)
