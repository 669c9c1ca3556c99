"""A Gaussian model of a signal in white noise, whose variance is estimated for each row.

A row, in units of the noise, is ``prior_mean + components @ c`` plus unit white noise, with
``c ~ N(0, energy * diag(spectrum))``. The spectrum sums to 1, so ``energy`` is a squared SNR. Given
the energy the posterior is Gaussian, and one eigendecomposition serves every energy.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from ._data import TrainingSet
from ._subspace import MAX_AXES, Subspace, compute_principal_axes, count_axes

#: The fraction of the energy that the components may omit, which is unit noise at SNR 10,000.
_TOLERANCE = 1e-8
#: A prior mean is corrected only if its residual has this log-likelihood ratio against noise.
MIN_EVIDENCE = 10
#: The network's error is bounded by this multiple of its 99th percentile on held-out rows.
_ERROR_MARGIN = 10
#: Below this fraction of the weakest training signals' energy, the network is not used.
_WEAK_FRACTION = 0.25
#: The energy outside the components that is negligible next to the noise in a short window.
_NEGLIGIBLE_ENERGY = 4


class Conditional(NamedTuple):
    """The model for each of several masks. Rows have the shape (masks, rows, values)."""

    space: Subspace
    missing: Tensor
    #: Its columns are coordinates with independent priors and independent likelihoods.
    basis: Tensor
    #: The observed energy of each column of `basis`.
    gains: Tensor
    #: The grid of candidate energies.
    energies: Tensor

    def project(self, residuals: Tensor) -> Tensor:
        """Return the correlations of `basis` with ``residuals``, which are in the user's units."""
        scaled = (residuals / self.space.scale).where(~self.missing[:, None], 0)
        return (scaled @ self.space.components @ self.basis).clamp(-1e100, 1e100)

    def compute_log_likelihoods(self, projections: Tensor) -> Tensor:
        """Return the log-likelihood ratio against noise alone of each of `energies`."""
        inflation = 1 + self.energies[:, None] * self.gains[:, None]
        fit = projections.square() @ (self.energies[:, None] / inflation).mT
        return (fit - inflation.log().sum(2)[:, None]) / 2

    def compute_variances(self, energy: Tensor) -> Tensor:
        """Return the posterior variance of the weight of each column of `basis`."""
        return energy[..., None] / (1 + energy[..., None] * self.gains[:, None])

    def compute_mean(self, projections: Tensor, energy: Tensor) -> Tensor:
        """Return the posterior mean of the signal in the residuals that have ``projections``."""
        weights = projections * self.compute_variances(energy)
        return weights @ self.basis.mT @ self.space.components.T * self.space.scale


class Inference(NamedTuple):
    """The posterior of each row's signal."""

    signals: Tensor
    #: The geometric mean of its energy.
    energy: Tensor
    log_evidence: Tensor


class ScaleMixture(nn.Module):
    """Models the signals, or the error of a network's estimate of them, at any SNR."""

    #: The spectrum of the network's error. That of the signals is ``space.variances``.
    error_spectrum: Tensor
    #: A bound on that error's energy, as a fraction of the signal's.
    max_error: Tensor
    #: The 1st and 99th percentiles of the training signals' energy.
    energy_range: Tensor
    #: The SNR up to which the components span a signal to within the noise.
    max_snr: Tensor

    def __init__(self, n_values: int, n_axes: int = 0) -> None:
        super().__init__()
        self.space = Subspace(n_values, n_axes)
        self.register_buffer("error_spectrum", torch.ones(n_axes))
        self.register_buffer("max_error", torch.zeros(()))
        self.register_buffer("energy_range", torch.zeros(2))
        self.register_buffer("max_snr", torch.zeros(()))

    @classmethod
    def from_training_set(cls, data: TrainingSet, inputs: Subspace, *, search: bool) -> Self:
        """Fit to the clean rows. With ``search``, zero energy is noise alone, not the mean row."""
        rows, held_out = map(data.read_subsample, (data.train_indices, data.held_out_indices))
        mixture = cls(inputs.n_values)
        space = mixture.space
        space.mean, space.scale = inputs.mean * (not search), inputs.scale
        scaled = space.scale_rows(rows)
        axes, variances = compute_principal_axes(scaled, MAX_AXES)
        n_axes = max(count_axes(variances, _TOLERANCE * variances.sum()), 1)
        space.fit_components(axes[:, :n_axes], scaled, torch.zeros_like(space.scale))
        mixture.double()
        space.components = torch.linalg.qr(space.components).Q.contiguous()
        space.fit_residual_variance(held_out)
        energies, scaled = scaled.square().sum(1), space.scale_rows(held_out)
        noise = (data.noise.flat_std / space.scale).square().max()
        noise += (space.scale_rows(data.noise.apply_function(held_out)) - scaled).square().mean()
        noise = (noise + space.residual_variance).clamp(min=_TOLERANCE**2 * space.variances[0])
        space.scale = space.scale * noise.sqrt()
        space.variances /= space.variances.sum()
        mixture.error_spectrum = space.variances.clone()
        space.residual_variance /= noise
        mixture.energy_range = energies.quantile(torch.tensor([0.01, 0.99])).double() / noise
        mixture.energy_range[0] *= search
        scaled /= noise.sqrt()
        omitted = _compute_energy_ratios(space.project_out(scaled), scaled).quantile(0.99)
        mixture.max_snr = (_NEGLIGIBLE_ENERGY / omitted.clamp(min=_TOLERANCE)).sqrt()
        return mixture

    def fit_errors(self, estimates: Tensor, signals: Tensor) -> None:
        """Measure the error of the network's flat ``estimates`` of held-out ``signals``."""
        signals = self.space(signals)
        errors = self.space(estimates) - signals
        spectrum = errors.square().mean(0) + _TOLERANCE
        self.error_spectrum = spectrum / spectrum.sum()
        self.max_error = _ERROR_MARGIN * _compute_energy_ratios(errors, signals).quantile(0.99)

    def rescale_signals(self, x: Tensor, signals: Tensor, snr: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``x`` and the ``signals`` in it, with those at ``snr`` in the same noise."""
        rescaled = (
            signals * (snr / (signals / self.space.scale).norm(dim=-1).clamp(min=1))[..., None]
        )
        return x - signals + rescaled, rescaled

    def condition(self, missing: Tensor) -> Conditional:
        """Return the model of the signals under each flat mask in ``missing``."""
        std, components = self.space.variances.sqrt(), self.space.components
        blocks = (components[mask] * std for mask in missing)
        gains, rotation = torch.linalg.eigh(
            std.square().diag() - torch.stack([block.T @ block for block in blocks])
        )
        return self._build_conditional(missing, std[:, None] * rotation, gains.clamp(min=0))

    def infer(self, rows: Tensor, model: Conditional) -> Inference:
        """Infer the signals without a network.

        The prior on the energy is log-uniform up to the training signals', and decays above it.
        """
        projections = model.project(rows - self.space.mean)
        log_prior = -(model.energies / self.energy_range[1].clamp(min=1)).log1p()
        log_joint = log_prior.log_softmax(0) + model.compute_log_likelihoods(projections)
        energy = (log_joint.softmax(2) @ model.energies.log()).exp()
        signals = self.space.mean + model.compute_mean(projections, energy)
        return Inference(signals, energy, log_joint.logsumexp(2))

    def update(self, x: Tensor, estimates: Tensor, *, is_bounded: bool = False) -> Tensor:
        """Return the posterior mean for complete flat rows, with ``estimates`` as prior means.

        If ``is_bounded``, the correction is at most like the errors on held-out rows, so that an
        anomaly stays in the residual. Otherwise it has any size, but must be significant.
        """
        missing = torch.zeros_like(x[:1], dtype=torch.bool)
        signal_model, error_model = (
            self._build_conditional(missing, spectrum.sqrt().diag()[None], spectrum[None])
            for spectrum in (self.space.variances, self.error_spectrum)
        )
        models = signal_model, error_model
        return self.update_masked(x[None], estimates[None], *models, is_bounded=is_bounded)[0]

    def update_masked(
        self,
        rows: Tensor,
        estimates: Tensor,
        signal_model: Conditional,
        error_model: Conditional,
        *,
        is_bounded: bool = False,
    ) -> Tensor:
        """Correct the ``estimates`` that ``rows`` contradict; replace those of very weak rows."""
        linear_estimates, energy, _ = self.infer(rows, signal_model)
        projections = error_model.project(rows - estimates)
        evidence, indices = error_model.compute_log_likelihoods(projections).max(2)
        error = error_model.energies[indices]
        if is_bounded:
            error = error.minimum(self.max_error * energy)
        else:
            error = error * (evidence > MIN_EVIDENCE)
        is_weak = energy < _WEAK_FRACTION * self.energy_range[0]
        corrected = estimates + error_model.compute_mean(projections, error)
        return linear_estimates.where(is_weak[..., None], corrected)

    def _build_conditional(self, missing: Tensor, basis: Tensor, gains: Tensor) -> Conditional:
        energies = torch.logspace(0, 16, 65, dtype=gains.dtype, device=gains.device)
        return Conditional(self.space, missing, basis, gains, energies)


def _compute_energy_ratios(numerators: Tensor, denominators: Tensor) -> Tensor:
    """Return the ratio of each pair of rows' energies, with a denominator of at least 1."""
    return numerators.square().sum(1) / denominators.square().sum(1).clamp(min=1)
