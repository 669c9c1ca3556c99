"""Draws of the imputation error, for each row and gap.

The Gaussian posterior at a row's own energy gives the error's shape. Its size relative to that
posterior is taken from held-out rows whose energy and posterior variance are nearest. With
alignment, some draws for a row without a clear signal are of a signal that the gap hides.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from ._alignment import Aligner
from ._data import TrainingSet
from ._imputation import draw_gaps
from ._mixture import MIN_EVIDENCE, Conditional, ScaleMixture
from ._predictor import Predictor

_MAX_GAPS, _GAPS_PER_CHUNK = 256, 32
_MIN_ROWS_PER_GAP, _MAX_ROWS_PER_GAP = 4, 16
_N_NEIGHBORS = 32
#: Held-out signals are rescaled up to this SNR, or to ten times the training signals'.
_MAX_SNR = 1e4
#: Above this log evidence a row's signal counts as observed, and no hidden signal is drawn.
_OBSERVED_EVIDENCE = 50
#: An error's energy is at most this multiple of the row's, or the training signals' maximum. The
#: multiple grows with the factor by which the row's energy exceeds that maximum.
_ENERGY_MARGIN = 4
#: Unless its probability is negligible, a hidden signal is in enough draws to widen a 90% band.
_NEGLIGIBLE_PROBABILITY, _MIN_HIDDEN_FRACTION = 0.01, 0.1
_N_HIDDEN_ENERGIES = 8


class ErrorSampler(nn.Module):
    """Draws signals whose scatter about the imputation is its error in similar held-out cases."""

    #: The `GapPosterior.features` of each held-out case.
    features: Tensor
    #: The root mean square of that case's errors, in units of the posterior standard deviation.
    ratios: Tensor

    def __init__(self, mixture: ScaleMixture, n_cases: int = 0) -> None:
        super().__init__()
        self.mixture = mixture
        self.register_buffer("features", torch.zeros(n_cases, 2))
        self.register_buffer("ratios", torch.zeros(n_cases))
        self.double()

    @classmethod
    def from_predictor(cls, predictor: Predictor, data: TrainingSet, max_fraction: float) -> Self:
        """Impute held-out rows. If the amplitude is free, their SNR is drawn log-uniformly."""
        is_amplitude_free = predictor.scorer.matched_filter is not None
        mixture = predictor.mixture or ScaleMixture.from_training_set(
            data, predictor.inputs, search=is_amplitude_free
        )
        cases, max_snr = [], (10 * mixture.energy_range[1].sqrt()).clamp(min=_MAX_SNR)
        x, targets = data.draw_pairs(data.held_out_indices)
        n_held_out = len(data.held_out_indices)
        rows_per_gap = min(max(n_held_out // 25, _MIN_ROWS_PER_GAP), _MAX_ROWS_PER_GAP)
        for _ in range(0, min(n_held_out, _MAX_GAPS), _GAPS_PER_CHUNK):
            missing = draw_gaps(_GAPS_PER_CHUNK, data.X.shape[1:], max_fraction)
            indices = torch.randint(len(x), (_GAPS_PER_CHUNK, rows_per_gap))
            rows, signals = x[indices], targets[indices]
            if is_amplitude_free:
                rows, signals = mixture.rescale_signals(
                    rows, signals, max_snr ** torch.rand(indices.shape)
                )
            model = mixture.condition(missing)
            errors = (
                signals - predictor.estimate_masked(rows, missing, model)
            ) / mixture.space.scale
            gaps = _iter_gaps(model, mixture.infer(rows, model).energy)
            for gap, gap_errors in zip(gaps, errors, strict=True):
                cases.append((gap.features, gap.compute_rms(gap_errors[:, gap.mask])))
        features, ratios = map(torch.cat, zip(*cases, strict=True))
        sampler = cls(mixture)
        sampler.features, sampler.ratios = features, ratios
        return sampler

    def forward(self, predictor: Predictor, rows: Tensor, missing: Tensor) -> Tensor:
        """Fill ``missing`` in flat ``rows`` (gaps, draws, values), whose draws are all equal."""
        rows, missing = rows.to(self.ratios), missing.to(self.ratios.device)
        if (aligner := predictor.aligner) is None:
            signals, _ = self._draw_aligned_signals(predictor, rows, missing)
            return signals.where(missing[:, None], rows).cpu()
        shifts = aligner.find_masked_shifts(rows[:, 0], missing, self.mixture)
        signals, log_evidence = self._draw_aligned_signals(
            predictor, aligner.roll(rows, shifts), aligner.shift_mask(missing, shifts)
        )
        signals = aligner.restore(signals, shifts)
        log_evidence -= aligner.log_odds * (shifts != 0)
        log_evidence = log_evidence.where(log_evidence > MIN_EVIDENCE, log_evidence.clamp(max=0))
        for index in (log_evidence < _OBSERVED_EVIDENCE).nonzero()[:, 0]:
            hidden, hidden_evidence = self._draw_hidden_signals(
                aligner, rows[index], missing[index]
            )
            probability = (hidden_evidence - log_evidence[index]).sigmoid()
            if probability > _NEGLIGIBLE_PROBABILITY:
                probability = probability.clamp(min=_MIN_HIDDEN_FRACTION)
            # Stratified, so that the fraction of hidden signals is right in a few draws too.
            quantiles = (torch.randperm(len(hidden)) + torch.rand(())) / len(hidden)
            is_hidden = quantiles.to(rows)[:, None] < probability
            signals[index] = hidden.where(is_hidden, signals[index])
        return signals.where(missing[:, None], rows).cpu()

    def _draw_aligned_signals(
        self, predictor: Predictor, rows: Tensor, missing: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return draws about the imputation, and each row's log evidence against noise alone."""
        n_draws, rows = rows.shape[1], rows[:, :1]
        model = self.mixture.condition(missing)
        signals = predictor.estimate_masked(rows, missing, model).repeat(1, n_draws, 1)
        _, energies, log_evidence = self.mixture.infer(rows, model)
        max_training_energy = self.mixture.energy_range[1].clamp(min=1)
        margins = _ENERGY_MARGIN * (energies / max_training_energy).clamp(min=1)
        max_energies = (margins * energies).maximum(max_training_energy)
        gaps = _iter_gaps(model, energies)
        for gap, max_energy, draws in zip(gaps, max_energies, signals, strict=True):
            errors = self._draw_ratios(gap, max_energy, n_draws)[:, None] * gap.draw_errors(n_draws)
            draws[:, gap.mask] += errors * self.mixture.space.scale[gap.mask]
        return signals, log_evidence[:, 0]

    def _draw_ratios(self, gap: GapPosterior, max_energy: Tensor, count: int) -> Tensor:
        """Draw from the nearest `ratios` that give an expected energy up to ``max_energy``."""
        max_ratio = (max_energy / gap.variances.sum()).sqrt()
        distances = (self.features - gap.features).norm(dim=1)
        distances[self.ratios > max_ratio] = torch.inf
        neighbors = distances.topk(_N_NEIGHBORS, largest=False).indices
        return self.ratios[neighbors][torch.randint(_N_NEIGHBORS, (count,))].minimum(max_ratio)

    def _draw_hidden_signals(
        self, aligner: Aligner, rows: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Gaussian draws of a signal at a training SNR in the gap, and its log evidence.

        ``rows`` are copies of one flat row. The prior is uniform in time and in log energy.
        """
        shifts, space = aligner.propose_gap_shifts(mask), self.mixture.space
        low, high = self.mixture.energy_range.clamp(min=1)
        energies = low * (high / low) ** torch.linspace(0, 1, _N_HIDDEN_ENERGIES).to(rows)
        model = self.mixture.condition(aligner.shift_mask(mask.expand(len(shifts), -1), shifts))
        model = model._replace(energies=energies)
        projections = model.project(aligner.roll(rows[0].expand(len(shifts), -1), shifts)[:, None])
        log_joint = model.compute_log_likelihoods(projections).flatten()
        log_joint -= math.log(len(log_joint))
        choices = log_joint.softmax(0).cpu().multinomial(len(rows), replacement=True)
        shift_indices, energy_indices = choices // len(energies), choices % len(energies)
        variances = model.compute_variances(energies[energy_indices].expand(len(shifts), -1))
        weights = projections * variances
        weights += variances.sqrt() * torch.randn(weights.shape[1:]).to(rows)
        coordinates = (weights @ model.basis.mT)[shift_indices, torch.arange(len(rows))]
        signals = coordinates @ space.components.T * space.scale
        return aligner.restore(signals, shifts[shift_indices]), log_joint.logsumexp(0)


class GapPosterior(NamedTuple):
    """The Gaussian posterior of the scaled values in one gap, for each of several rows."""

    mask: Tensor
    #: Of shape (rows,).
    energy: Tensor
    #: The values are ``loadings`` times independent weights with these variances, plus white noise.
    weight_variances: Tensor
    loadings: Tensor
    white_variance: Tensor

    @property
    def variances(self) -> Tensor:
        return self.weight_variances @ self.loadings.square().T + self.white_variance

    @property
    def features(self) -> Tensor:
        """The log of each row's energy, and of its total variance in the gap."""
        return torch.stack([self.energy, self.variances.sum(1)], dim=1).log()

    def compute_rms(self, errors: Tensor) -> Tensor:
        """Return the root mean square of each row of ``errors``, in standard deviations."""
        return (errors.square() / self.variances).mean(1).sqrt()

    def draw_errors(self, count: int) -> Tensor:
        """Draw errors for a single row, normalised so that `compute_rms` gives 1."""
        n_values, n_axes = self.loadings.shape
        weights, white = (
            torch.randn(count, n_axes + n_values).to(self.loadings).split([n_axes, n_values], 1)
        )
        errors = weights * self.weight_variances.sqrt() @ self.loadings.T
        errors += white * self.white_variance.sqrt()
        return errors / self.compute_rms(errors)[:, None]


def _iter_gaps(model: Conditional, energies: Tensor) -> Iterator[GapPosterior]:
    space = model.space
    white_variance = space.residual_variance.clamp(min=1e-12)
    gaps = zip(model.missing, energies, model.compute_variances(energies), model.basis, strict=True)
    for mask, energy, variances, basis in gaps:
        yield GapPosterior(mask, energy, variances, space.components[mask] @ basis, white_variance)
