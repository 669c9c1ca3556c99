"""The score of a row, from a matched filter and from its residual; and thresholds on it."""

import math
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.covariance import ledoit_wolf
from torch import Tensor, nn
from torch.linalg import vecdot

from ._subspace import Subspace

#: The SNR of a marginally detectable signal.
WEAK_SNR = 7
_TEMPLATE_WEIGHT = 0.25
#: The log of the ratio of a Gumbel distribution's tail probabilities at quantiles 0.5 and 0.98.
_GUMBEL_LOG_RATIO = 3.5
#: Typical signals outscore noise down to a false-alarm rate of 0.1% times exp(-margin).
_SEARCH_MARGIN = 5
#: The template's energy replaces the likelihood ratio if its recall is higher by this much.
_MIN_RECALL_GAIN = 0.02
#: Signals' Mahalanobis distances are heavy-tailed; this power of them has an exponential tail.
_SEARCH_EXPONENT = 0.1
#: Rows with less evidence than this quantile of noise's are scored by their residual alone.
_NOISE_QUANTILE = 0.9
#: So are rows whose residual score is above this quantile of typical signals'.
_VETO_QUANTILE = 0.995


class SignalModel(Protocol):
    """What a `Scorer` needs of a `Predictor`. Rows are flat and in the user's units."""

    inputs: Subspace
    #: Whether a reconstruction can be subtracted from its row.
    is_subtractable: bool

    def reconstruct(self, x: Tensor) -> Tensor:
        """Return the network's estimate of the signals in ``x``."""

    def update(self, x: Tensor, estimates: Tensor, *, is_bounded: bool) -> Tensor:
        """Return ``estimates``, corrected where ``x`` contradicts them."""


class Match(NamedTuple):
    """The matched-filter statistics of each row and its template."""

    #: The template's maximum-likelihood amplitude, clipped to [0, 1].
    amplitude: Tensor
    snr: Tensor
    log_likelihood_ratio: Tensor
    #: The template's sum of squares, scaled to approximate its squared SNR.
    energy: Tensor


class MatchedFilter(nn.Module):
    """Tests a row against Gaussian noise, with a weighted mean of two log-likelihood ratios.

    One has the network's output as its template. The other is for a weak Gaussian signal with the
    training covariance, and keeps noise that resembles a rare template from scoring high.
    """

    noise_mean: Tensor
    precision: Tensor
    residual_precision: Tensor
    weak_signal_weights: Tensor
    weak_signal_penalty: Tensor
    signal_precision: Tensor

    def __init__(self, n_axes: int) -> None:
        super().__init__()
        self.register_buffer("noise_mean", torch.zeros(n_axes))
        self.register_buffer("precision", torch.zeros(n_axes, n_axes))
        self.register_buffer("residual_precision", torch.zeros(()))
        self.register_buffer("weak_signal_weights", torch.zeros(n_axes, n_axes))
        self.register_buffer("weak_signal_penalty", torch.zeros(()))
        self.register_buffer("signal_precision", torch.zeros(()))

    def fit(self, signals: Tensor, noise: Tensor, space: Subspace) -> None:
        """Estimate the covariances of flat rows that have been divided by ``space.scale``."""
        coordinates = noise @ space.components
        self.noise_mean = coordinates.mean(0)
        covariance = torch.from_numpy(ledoit_wolf(coordinates.numpy())[0])
        jitter = 1e-6 * covariance.diagonal().mean() + 1e-12
        covariance += jitter * torch.eye(space.n_axes)
        self.precision = covariance.inverse()
        coordinates = signals @ space.components
        power = coordinates.T @ coordinates
        self.signal_precision = (power * self.precision).sum() / (power.trace() + 1e-12)
        with_signal = covariance + WEAK_SNR**2 * power / ((power * self.precision).sum() + 1e-12)
        self.weak_signal_weights = self.precision - with_signal.inverse()
        self.weak_signal_penalty = with_signal.logdet() - covariance.logdet()
        if n_residual_axes := space.n_values - space.n_axes:
            variance = space.project_out(noise).square().sum(1).mean() / n_residual_axes
            self.residual_precision = 1 / (variance + jitter)

    def forward(self, x: Tensor, template: Tensor, space: Subspace) -> Match:
        """Compare flat rows with their templates, both in the user's units."""
        x, template = space.scale_rows(x) + space.mean / space.scale, template / space.scale
        coordinates, expected = x @ space.components, template @ space.components
        weighted = expected @ self.precision
        squared_norm = vecdot(template, template)
        # Each has a term from the subspace, and one from its orthogonal complement.
        correlation = vecdot(weighted, coordinates - self.noise_mean)
        correlation += self.residual_precision * (
            vecdot(template, x) - vecdot(expected, coordinates)
        )
        energy = vecdot(weighted, expected)
        energy += self.residual_precision * (squared_norm - vecdot(expected, expected)).clamp(min=0)
        amplitude = (correlation / energy).nan_to_num().clamp(0, 1)
        template_ratio = amplitude * (correlation - amplitude * energy / 2)
        coordinates -= self.noise_mean
        quadratic_form = (coordinates @ self.weak_signal_weights * coordinates).sum(1)
        weak_ratio = (quadratic_form - self.weak_signal_penalty) / 2
        return Match(
            amplitude,
            snr=(correlation / energy.sqrt()).nan_to_num(),
            log_likelihood_ratio=weak_ratio.lerp(template_ratio, _TEMPLATE_WEIGHT),
            energy=self.signal_precision * squared_norm,
        )


class ResidualScore(nn.Module):
    """Approximates minus the log p-value of a residual, at its most significant window size.

    A short burst hardly changes the total energy of a long residual, but dominates a window of its
    own length.
    """

    mean: Tensor
    std: Tensor
    median: Tensor
    tail_scale: Tensor
    #: The power of the Mahalanobis statistic.
    exponent: Tensor

    def __init__(self, sample_shape: tuple[int, ...], exponent: float) -> None:
        super().__init__()
        # As (channels, height, width). A table's row is treated as a series, which it may be.
        channels, *sides = sample_shape if len(sample_shape) > 1 else (1, *sample_shape)
        self.shape = (channels, *[1] * (2 - len(sides)), *sides)
        n_statistics = len(_compute_peak_energies(torch.zeros(1, *self.shape))) + 2
        self.register_buffer("mean", torch.zeros(math.prod(sample_shape)))
        self.register_buffer("std", torch.ones(math.prod(sample_shape)))
        self.register_buffer("median", torch.zeros(n_statistics))
        self.register_buffer("tail_scale", torch.ones(n_statistics))
        self.register_buffer("exponent", torch.tensor(exponent))

    def fit(self, residuals: Tensor, coordinates: Tensor, space: Subspace) -> None:
        """Estimate the distribution of each statistic from training rows."""
        self.mean = residuals.mean(0)
        variance = (residuals - self.mean).square().mean(0)
        # Shrink halfway to the mean, since a value that is constant here may vary in new rows.
        self.std = ((variance + variance.mean()) / 2 + 1e-12).sqrt()
        statistics = self._compute_statistics(residuals, coordinates, space)
        self.median = statistics.quantile(0.5, dim=0)
        tail_scale = (statistics.quantile(0.98, dim=0) - self.median) / _GUMBEL_LOG_RATIO
        self.tail_scale = tail_scale.maximum(1e-3 * self.median + 1e-6)

    def forward(self, residuals: Tensor, coordinates: Tensor, space: Subspace) -> Tensor:
        statistics = self._compute_statistics(residuals, coordinates, space)
        return ((statistics - self.median) / self.tail_scale).logsumexp(1)

    def _compute_statistics(self, residuals: Tensor, z: Tensor, space: Subspace) -> Tensor:
        residuals = residuals - self.mean
        energies = _compute_peak_energies((residuals / self.std).square().view(-1, *self.shape))
        # These two detect a row that lies in the subspace but off the training distribution.
        subspace_energy = (residuals @ space.components / self.std.mean()).square().mean(1)
        mahalanobis = (z.square() / space.variances).mean(1) ** self.exponent
        return torch.stack([*energies, subspace_energy, mahalanobis], dim=1)


def _compute_peak_energies(energy: Tensor) -> list[Tensor]:
    """For windows of 1, 2, 4, ... values a side: the peak in any channel, and in their mean."""
    peaks, windows = [], energy
    while True:
        peaks += [windows.amax((1, 2, 3)), windows.mean(1).amax((1, 2))]
        if energy.shape[2:] == (1, 1):
            return peaks
        kernel = [min(side, 2) for side in energy.shape[2:]]
        windows = F.avg_pool2d(energy, kernel, stride=1)
        energy = F.avg_pool2d(energy, kernel, ceil_mode=True)


class Scorer(nn.Module):
    """Scores a row by minus its residual score and, with ``search``, by its evidence for a signal.

    A typical signal then scores highest, noise alone lower, and an anomaly in either lowest.
    """

    #: The mean of the noise, in the user's units.
    noise_mean: Tensor
    #: A row above this SNR is attenuated to it, which makes the tolerated error relative.
    max_snr: Tensor
    #: The distance from the training distribution is measured at no more than this SNR.
    typical_snr: Tensor
    #: Whether the evidence is the template's energy, which separates signals better than the
    #: likelihood ratio in strongly non-Gaussian noise, such as other sources.
    uses_energy: Tensor
    #: A row within both of these limits is a candidate signal.
    min_evidence: Tensor
    max_residual: Tensor
    #: The residual score is subtracted from the first for a candidate, and else from the second.
    ceiling: Tensor
    floor: Tensor

    def __init__(self, sample_shape: tuple[int, ...], n_axes: int, *, search: bool) -> None:
        super().__init__()
        self.residual_score = ResidualScore(sample_shape, _SEARCH_EXPONENT if search else 1.0)
        self.matched_filter = MatchedFilter(n_axes) if search else None
        self.register_buffer("noise_mean", torch.zeros(math.prod(sample_shape)))
        self.register_buffer("uses_energy", torch.tensor(False))
        for name in "max_snr", "typical_snr", "min_evidence", "max_residual", "ceiling", "floor":
            self.register_buffer(name, torch.zeros(()))

    @property
    def accepts_noise(self) -> bool:
        """Whether there is a search, in which noise alone scores higher than an anomaly."""
        return self.matched_filter is not None and bool(self.min_evidence.isfinite())

    def fit(self, x: Tensor, targets: Tensor, model: SignalModel, max_snr: float) -> None:
        """Fit to flat training rows ``x``. The model is accurate up to at least ``max_snr``."""
        space = model.inputs
        if self.matched_filter is None:
            self.residual_score.fit(*_compute_residuals(x, model), space)
            return
        signals, noise = model.reconstruct(x), x - targets
        self.noise_mean = noise.mean(0)
        self.matched_filter.fit(signals / space.scale, noise / space.scale, space)
        snr = self.matched_filter(x, signals, space).snr.clamp(min=1)
        self.typical_snr, self.max_snr = snr.median(), snr.quantile(0.99).clamp(min=max_snr)
        null, residuals, coordinates = self._search(torch.cat([noise, x]), model)
        self.residual_score.fit(residuals, coordinates, space)
        attenuated = noise + targets * torch.logspace(-1.5, 0, len(x))[:, None]
        injected = self.matched_filter(attenuated, model.reconstruct(attenuated), space)
        ratio_recall = _compute_recall(
            injected.log_likelihood_ratio, null.log_likelihood_ratio[: len(x)]
        )
        energy_recall = _compute_recall(injected.energy, null.energy[: len(x)])
        self.uses_energy = energy_recall > ratio_recall + _MIN_RECALL_GAIN

    def fit_limits(self, signal_statistics: Tensor, noise_statistics: Tensor) -> None:
        """Set the limits of `forward` from the statistics of held-out signals and noise."""
        evidence, residual_score = noise_statistics.T
        self.min_evidence = evidence.quantile(_NOISE_QUANTILE)
        self.max_residual = signal_statistics[:, 1].quantile(_VETO_QUANTILE)
        self.ceiling = evidence.quantile(0.999) + _SEARCH_MARGIN + self.max_residual
        self.floor = self.min_evidence + residual_score.min()

    def compute_statistics(self, x: Tensor, model: SignalModel) -> Tensor:
        """Return two columns: each row's evidence against noise alone, and its residual score."""
        if self.matched_filter is None:
            evidence = torch.zeros_like(x[:, 0])
            residuals, coordinates = _compute_residuals(x, model)
        else:
            match, residuals, coordinates = self._search(x, model)
            evidence = match.energy / 2 if self.uses_energy else match.log_likelihood_ratio
        return torch.stack([evidence, self.residual_score(residuals, coordinates, model.inputs)], 1)

    def forward(self, statistics: Tensor) -> Tensor:
        evidence, residual_score = statistics.T
        if self.matched_filter is None:
            return -residual_score
        return torch.where(
            (evidence > self.min_evidence) & (residual_score <= self.max_residual),
            evidence.minimum(self.ceiling - residual_score),
            self.min_evidence.minimum(self.floor - residual_score),
        )

    def _search(self, x: Tensor, model: SignalModel) -> tuple[Match, Tensor, Tensor]:
        """Return each row's match with its template, its scaled residual and its coordinates."""
        assert self.matched_filter is not None
        space, signals = model.inputs, model.reconstruct(x)
        match = self.matched_filter(x, signals, space)
        coordinates = space(self._attenuate(x, match.snr, self.typical_snr))
        signals *= match.amplitude[:, None]
        if (high_snr := match.snr > self.max_snr).any():
            x = self._attenuate(x, match.snr, self.max_snr)
            templates = model.reconstruct(x[high_snr])
            amplitude = self.matched_filter(x[high_snr], templates, space).amplitude
            signals[high_snr] = amplitude[:, None] * templates
        signals = model.update(x, signals, is_bounded=True)
        return match, space.scale_rows(x) - space.scale_rows(signals), coordinates

    def _attenuate(self, x: Tensor, snr: Tensor, max_snr: Tensor) -> Tensor:
        return self.noise_mean.lerp(x, (max_snr / snr.maximum(max_snr))[:, None])


def _compute_residuals(x: Tensor, model: SignalModel) -> tuple[Tensor, Tensor]:
    """Return the scaled residuals and the coordinates of flat rows, without a search."""
    space = model.inputs
    scaled = space.scale_rows(x)
    coordinates = scaled @ space.components
    if model.is_subtractable:
        return scaled - space.scale_rows(model.reconstruct(x)), coordinates
    return space.project_out(scaled), coordinates


def _compute_recall(signal_scores: Tensor, noise_scores: Tensor) -> Tensor:
    """Return the fraction of signals that are detected at a false-alarm rate of 1%."""
    return (signal_scores > noise_scores.quantile(0.99)).double().mean()


def compute_lower_threshold(scores: NDArray, false_alarm_rate: float) -> float:
    """Return the highest score that a new row falls below with at most that probability."""
    if not isinstance(false_alarm_rate, Real):
        raise TypeError(
            f"false_alarm_rate must be a number; got {type(false_alarm_rate).__name__}. "
            "To compute a threshold from rows, pass background=rows."
        )
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"false_alarm_rate must be between 0 and 1; got {false_alarm_rate}.")
    rank = math.floor(false_alarm_rate * (len(scores) + 1) + 1e-9)
    if rank < 1:
        raise ValueError(
            f"false_alarm_rate={false_alarm_rate:g} needs at least "
            f"{math.ceil(1 / false_alarm_rate) - 1:,} rows that were not trained on, but there are "
            f"{len(scores):,}. Pass more as background, or raise false_alarm_rate."
        )
    return float(np.sort(scores)[min(rank, len(scores)) - 1])
