"""Shared by the inference examples: a binary with unknown parameters, and two checks."""

import os
import time
from dataclasses import dataclass

import emcee
import numpy as np
import pandas as pd

from skdimred.datasets import make_lisa_signals
from skdimred.diagnostics import coverage, reweight
from skdimred.plot import plot_corner, plot_pp

QUICK = "SKDIMRED_QUICK" in os.environ
N_WALKERS = 32


@dataclass
class Binary:
    """A source whose ``prior`` is uniform in a range for each unknown parameter."""

    prior: dict
    known: dict
    #: Other arguments of `make_lisa_signals`.
    options: dict

    @property
    def bounds(self):
        return np.array(list(self.prior.values()))

    def simulate(self, n, *, noise, seed):
        X, table = make_lisa_signals(
            n, parameters=self.prior | self.known, noise=noise, random_state=seed, **self.options
        )
        return X, table[list(self.prior)]

    def make_signals(self, theta, **options):
        unknown = dict(zip(self.prior, np.transpose(theta), strict=True))
        return make_lisa_signals(parameters=unknown | self.known, **self.options, **options)[0]

    def log_likelihood(self, theta, data):
        """Return the exact log-likelihood up to a constant, and -inf outside the prior."""
        low, high = self.bounds.T
        inside = ((low <= theta) & (theta <= high)).all(axis=1)
        values = np.full(len(theta), -np.inf)
        if inside.any():
            values[inside] = -0.5 * (abs(data - self.make_signals(theta[inside])) ** 2).sum(
                axis=(1, 2)
            )
        return values

    def run_emcee(self, data, start, n_steps, moves):
        sampler = emcee.EnsembleSampler(
            *start.shape, self.log_likelihood, args=[data], moves=moves, vectorize=True
        )
        state = emcee.State(start, random_state=np.random.RandomState(0).get_state())
        sampler.run_mcmc(state, n_steps)
        return sampler

    def initialize_walkers(self, truth):
        jitter = np.random.default_rng(0).normal(size=(N_WALKERS, len(truth)))
        return truth + 1e-3 * np.ptp(self.bounds, axis=1) * jitter


def compute_effective_sample_size(chain):
    """Return the effective sample size of a chain of shape (steps, walkers, parameters)."""
    return len(chain) * chain.shape[1] / emcee.autocorr.integrated_time(chain, tol=0).max()


def compare_with_emcee(binary, flow, truth, n_steps):
    """Observe ``truth`` in noise, and overlay the flow, the reweighted flow and emcee."""
    data = binary.make_signals([truth], noise=True, random_state=2)
    print(f"SNR {np.linalg.norm(binary.make_signals([truth])):.0f}")

    start = time.perf_counter()
    draws = flow.sample(data, 10_000)[0]
    print(f"flow: 10,000 independent draws in {time.perf_counter() - start:.2f} s")

    start = time.perf_counter()
    weighted = reweight(
        flow,
        lambda theta: binary.log_likelihood(theta, data),
        observation=data,
        n_samples=300 if QUICK else 30_000,
    )
    print(
        f"reweighted: {weighted.effective_sample_size:,.0f} effective draws "
        f"({weighted.efficiency:.0%}) in {time.perf_counter() - start:.1f} s; "
        f"log evidence {weighted.log_evidence:.2f} +- {weighted.log_evidence_error:.2f}"
    )

    start = time.perf_counter()
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = binary.run_emcee(data, binary.initialize_walkers(truth), n_steps, moves)
    chain = sampler.get_chain(discard=n_steps // 5)
    effective_size = compute_effective_sample_size(chain)
    print(f"emcee: {effective_size:,.0f} effective draws in {time.perf_counter() - start:.0f} s")

    samples = {"emcee": np.vstack(chain), "flow": draws, "reweighted": weighted.resample(10_000)}
    samples = {
        name: pd.DataFrame(values, columns=list(binary.prior)) for name, values in samples.items()
    }
    emcee_mean, emcee_std = samples["emcee"].mean(), samples["emcee"].std()
    for name in "flow", "reweighted":
        shift, std_ratio = (
            abs(samples[name].mean() - emcee_mean) / emcee_std,
            samples[name].std() / emcee_std,
        )
        print(
            f"{name}: means within {shift.max():.2f} of emcee's standard deviation; "
            f"widths {std_ratio.min():.2f} to {std_ratio.max():.2f} of emcee's"
        )
    plot_corner(samples, truth=truth)


def check_calibration(binary, flow):
    """Print and plot the coverage of the flow's credible regions on new injections."""
    result = coverage(flow, *binary.simulate(20 if QUICK else 500, noise=True, seed=1))
    print(result.table.pivot(index="parameter", columns="level", values="coverage"))
    plot_pp(result)


BLACK_HOLES = Binary(
    prior={
        "log10_chirp_mass": (6.2, 6.4),
        "mass_ratio": (0.25, 1),
        "spin1": (-0.8, 0.8),
        "merger_time": (-120, 120),
        "log10_distance": (5.2, 5.4),
        "phase": (0, 2 * np.pi),
    },
    known={
        "spin2": 0,
        "cos_inclination": 0.2,
        "longitude": 1,
        "sin_latitude": 0.3,
        "polarisation": 0.5,
    },
    options={"duration": 15_360, "n_times": 512},
)

WHITE_DWARFS = Binary(
    prior={
        "frequency": (1.944e-3 - 1.5e-8, 1.944e-3 + 1.5e-8),
        "log10_amplitude": (-22.3, -21.8),
        "cos_inclination": (0, 1),
        "longitude": (2.7, 3.3),
        "sin_latitude": (0.4, 0.8),
        "phase": (0, 2 * np.pi),
    },
    known={"frequency_derivative": 6e-18, "polarisation": 0.43},
    options={"source": "galactic_binary", "band_centre": 1.944e-3, "domain": "frequency"},
)
