"""A black-hole likelihood with distance, inclination, polarisation and phase marginalised.

Given the seven other ("nonlinear") parameters, the signal is linear in the complex amplitudes of
the two circular polarisations,

    a± = ((1 ± cos_inclination) / 2)² exp(-i (phase ∓ 2 polarisation)) / distance,

so the likelihood is a Gaussian in their real and imaginary parts.
"""

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import logsumexp

from skdimred.datasets import compute_black_hole_spectra, make_lisa_signals
from skdimred.diagnostics import reweight_draws

LINEAR = ["log10_distance", "cos_inclination", "polarisation", "phase"]
PRIOR = make_lisa_signals(1)[1].attrs["ranges"]
#: The effective spin replaces ``spin1``, which makes the posterior less curved.
NONLINEAR_PRIOR = {
    name.replace("spin1", "effective_spin"): bounds
    for name, bounds in PRIOR.items()
    if name not in LINEAR
}
#: The fraction of draws in which each amplitude is near zero, where its prior density diverges.
SINGULAR_FRACTION = 0.1
N_MARGINAL_DRAWS = 16


def make_injection(snr, seed):
    """Return noisy data and the parameters of a source from the prior that has this ``snr``."""
    X, table = make_lisa_signals(100, snr=snr, noise=True, random_state=seed)
    row = np.flatnonzero(np.isfinite(compute_log_prior(table)))[0]
    return X[row], table.loc[row, list(PRIOR)]


def compute_log_likelihood(table, data):
    """Return the exact log-likelihood of each row of 11 parameters."""
    return -0.5 * ((data - make_lisa_signals(parameters=table)[0]) ** 2).sum(axis=(1, 2))


def compute_log_prior(table):
    """Return the log density of the uniform prior on the parameters in ``table``."""
    return sum(
        np.where((low <= table[name]) & (table[name] <= high), -np.log(high - low), -np.inf)
        for name, (low, high) in PRIOR.items()
        if name in table
    )


def convert_nonlinear(nonlinear):
    """Return a table with ``spin1``, and the log Jacobian; -inf if that is outside its prior."""
    table = pd.DataFrame(nonlinear, columns=list(NONLINEAR_PRIOR))
    ratio = table["mass_ratio"]
    spin = (1 + ratio) * table.pop("effective_spin") - ratio * table["spin2"]
    table["spin1"] = spin.clip(*PRIOR["spin1"])
    return table, np.where(table["spin1"] == spin, np.log1p(ratio), -np.inf)


def split_complex(values):
    return np.concatenate([values.real, values.imag], axis=-1)


class ReducedBasis:
    """A linear map from a spectrum at a few frequencies to the time series, fitted on the prior."""

    def __init__(self, n_signals=1500, n_frequencies=112):
        signals, table = make_lisa_signals(n_signals, snr=1, random_state=0)
        candidates = np.geomspace(2e-4, 1.64e-2, 400)
        spectra = np.vstack(compute_black_hole_spectra(table, candidates))
        nodes = np.sort(linalg.qr(spectra, mode="r", pivoting=True)[1][:n_frequencies])
        weights = linalg.lstsq(split_complex(spectra[:, nodes]), np.vstack(signals))[0]
        self.frequencies = candidates[nodes]
        self.vectors, self.weights = linalg.qr(weights.T, mode="economic")

    def compute_templates(self, nonlinear):
        """Return the coefficients (n, 4, ...) of the signals for a+ = 1, i and a- = 1, i."""
        columns = dict(convert_nonlinear(nonlinear)[0])
        face_on, face_off = (
            compute_black_hole_spectra(
                columns | dict(zip(LINEAR, (0, sign, 0, 0), strict=True)), self.frequencies
            )
            for sign in (1, -1)
        )
        spectra = split_complex(np.stack([face_on, 1j * face_on, face_off, 1j * face_off], axis=1))
        return (spectra.reshape(-1, len(self.weights)) @ self.weights.T).reshape(
            len(spectra), 4, -1
        )


class MarginalLikelihood:
    """An unbiased estimate of the likelihood of the nonlinear parameters, given ``data``."""

    def __init__(self, basis, data, seed=0):
        self.basis, self.data, self.rng = basis, data, np.random.default_rng(seed)
        self.coefficients = (data @ basis.vectors).ravel()

    def __call__(self, nonlinear):
        return logsumexp(self.sample_weighted(nonlinear)[1], axis=1)

    def sample_weighted(self, nonlinear):
        """Return linear parameters by name, and log weights whose sum estimates the likelihood."""
        linear, log_proposal, log_likelihood = self.sample_linear(nonlinear, N_MARGINAL_DRAWS)
        log_weights = log_likelihood + compute_log_prior(linear) - log_proposal
        log_jacobian = convert_nonlinear(nonlinear)[1][:, None]
        return linear, log_weights + log_jacobian - np.log(N_MARGINAL_DRAWS)

    def sample_linear(self, nonlinear, n_draws):
        """Return draws (n, n_draws) by name, their log density and their reduced log-likelihood."""
        templates = self.basis.compute_templates(nonlinear)
        gram, overlaps = templates @ templates.mT, templates @ self.coefficients
        covariance = np.linalg.inv(gram)
        mean = np.matvec(covariance, overlaps)
        draws, log_proposal = sample_amplitudes(mean, covariance, n_draws, self.rng)
        log_ratio = np.vecdot(draws, overlaps[:, None] - draws @ gram / 2)
        linear, log_jacobian = convert_amplitudes(draws.view(complex), self.rng)
        return linear, log_proposal - log_jacobian, log_ratio - (self.data**2).sum() / 2

    def reweight(self, proposal, n_samples):
        """Complete new draws of ``proposal`` to 11 parameters; weight by the exact likelihood."""
        tables, log_targets, log_proposals = [], [], []
        for nonlinear in np.array_split(proposal.sample(n_samples), 1 + n_samples // 1000):
            linear, log_proposal, _ = self.sample_linear(nonlinear, 1)
            table, log_jacobian = convert_nonlinear(nonlinear)
            tables.append(table := table.assign(**linear)[list(PRIOR)])
            log_prior = compute_log_prior(table) + log_jacobian
            log_targets.append(log_prior + compute_log_likelihood(table, self.data))
            log_proposals.append(proposal.score_samples(nonlinear) + log_proposal[:, 0])
        return reweight_draws(pd.concat(tables), np.hstack(log_targets), np.hstack(log_proposals))


def sample_amplitudes(mean, covariance, n_draws, rng):
    """Return draws (n, n_draws, 4) from a defensive mixture, and their log density.

    One component is the normal. In each of the other two, one amplitude has a density proportional
    to |a|^-1.5 near zero, as its prior has, and the other is normal given that one.
    """
    shape, cholesky = (len(mean), n_draws), np.linalg.cholesky(covariance)
    draws = mean[:, None] + rng.normal(size=(*shape, 4)) @ cholesky.mT
    fractions = [SINGULAR_FRACTION, SINGULAR_FRACTION, 1 - 2 * SINGULAR_FRACTION]
    components, blocks = rng.choice(3, (*shape, 1), p=fractions), [slice(0, 2), slice(2, 4)]
    max_radii = [3 * np.sqrt(covariance[:, block.start, block.start, None]) for block in blocks]
    for index, (block, max_radius) in enumerate(zip(blocks, max_radii, strict=True)):
        singular = max_radius * rng.random(shape) ** 2 * np.exp(2j * np.pi * rng.random(shape))
        slope = np.linalg.solve(covariance[:, block, block], covariance[:, block])
        draws += (
            (components == index) * (singular[..., None].view(float) - draws[..., block]) @ slope
        )

    offsets, log_ratio = draws - mean[:, None], np.log(fractions[2])
    for block, max_radius in zip(blocks, max_radii, strict=True):
        radius = np.linalg.norm(draws[..., block], axis=-1)
        density = SINGULAR_FRACTION / (4 * np.pi * np.sqrt(radius**3 * max_radius))
        log_density = np.where(radius <= max_radius, np.log(density), -np.inf)
        log_marginal = compute_normal_log_density(offsets[..., block], covariance[:, block, block])
        log_ratio = np.logaddexp(log_ratio, log_density - log_marginal)
    return draws, compute_normal_log_density(offsets, covariance) + log_ratio


def compute_normal_log_density(offsets, covariance):
    squared_distance = np.vecdot(offsets, offsets @ np.linalg.inv(covariance))
    return -(squared_distance + np.linalg.slogdet(2 * np.pi * covariance)[1][:, None]) / 2


def convert_amplitudes(amplitudes, rng):
    """Return the linear parameters by name, and the log of their volume per unit of amplitudes."""
    plus, minus = np.moveaxis(np.sqrt(abs(amplitudes)), -1, 0)
    angles = -np.angle(amplitudes)
    # Adding pi to the phase and pi / 2 to the polarisation gives the same signal.
    angles[..., 0] += 2 * np.pi * rng.integers(2, size=plus.shape)
    linear = {
        "log10_distance": -2 * np.log10(plus + minus),
        "cos_inclination": (plus - minus) / (plus + minus),
        "polarisation": (angles[..., 1] - angles[..., 0]) / 4 % np.pi,
        "phase": angles.mean(axis=-1) % (2 * np.pi),
    }
    return linear, -np.log(2 * np.log(10) * (plus + minus) ** 2 * (plus * minus) ** 3)
