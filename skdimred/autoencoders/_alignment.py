"""Finding a transient at any time in a series, and shifting it to the training signals' time."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from ._mixture import ScaleMixture
from ._scoring import WEAK_SNR

_MAX_FILTERS = 32
_CHUNK_SIZE = 32
_NEGLIGIBLE_POWER = 0.2
#: A transient has this fraction of its energy in this fraction of the times.
_TRANSIENT_ENERGY, _TRANSIENT_DURATION = 0.9, 0.25
#: The number of times in a gap that are tried as the time of a signal that it hides.
_N_GAP_CANDIDATES = 8


class Aligner(nn.Module):
    """Locates a weak Gaussian signal by its likelihood ratio at every time, computed by FFT.

    Half of the prior probability is on the training signals' times, where no row is shifted.
    """

    #: Of shape (filters, channels, times), with the training signals' peak at time 0.
    filters: Tensor
    #: The 10th, 50th and 90th percentiles of the times at which training signals are located.
    times: Tensor

    def __init__(self, *filters_shape: int) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(filters_shape, dtype=torch.float64))
        self.register_buffer("times", torch.zeros(3, dtype=torch.long))

    @classmethod
    def from_rows(cls, x: Tensor, mixture: ScaleMixture, n_times: int) -> Self:
        """Fit to flat noisy training rows."""
        space, peak = mixture.space, int(_compute_power(mixture, n_times).argmax())
        variances = WEAK_SNR**2 * space.variances[:_MAX_FILTERS]
        filters = space.components[:, :_MAX_FILTERS] * (variances / (1 + variances)).sqrt()
        aligner = cls(len(variances), space.n_values // n_times, n_times)
        aligner.filters[:] = filters.T.reshape(aligner.filters.shape).roll(-peak, 2)
        times = aligner._compute_log_likelihoods(x / space.scale).argmax(1).double()
        aligner.times[:] = times.quantile(times.new_tensor([0.1, 0.5, 0.9])).round()
        return aligner

    @property
    def log_odds(self) -> Tensor:
        """The log prior odds of a trained time against any one other time."""
        return (self.filters.shape[2] / (self.times[2] - self.times[0] + 1)).log()

    def find_shifts(
        self, x: Tensor, mixture: ScaleMixture, denoise: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the delay, in samples, that moves each flat row's signal to a trained time.

        It is zero unless ``denoise`` then fits the row better.
        """
        shifts = self._propose_shifts(x, mixture)
        if (is_proposed := shifts != 0).any():
            x, proposed = x[is_proposed], shifts[is_proposed]
            fits = denoise(x), self.restore(denoise(self.roll(x, proposed)), proposed)
            before, after = (((x - fit) / mixture.space.scale).norm(dim=1) for fit in fits)
            shifts[is_proposed] = proposed * (after < before)
        return shifts

    def find_masked_shifts(self, x: Tensor, missing: Tensor, mixture: ScaleMixture) -> Tensor:
        """Like `find_shifts`, but the evidence decides. An adjacent gap may hide the peak."""
        shifts = self._propose_shifts(x.where(~missing, 0), mixture)
        first, _, last = self.times
        for index in shifts.nonzero()[:, 0]:
            gap = self._compute_gap_shifts(missing[index])
            candidates = torch.cat([shifts.new_zeros(1), shifts[index, None]])
            if (gap - shifts[index]).abs().min() <= 2 * (last - first):
                candidates = torch.cat([candidates, self.propose_gap_shifts(missing[index])])
            rows, masks = (a[index].expand(len(candidates), -1) for a in (x, missing))
            model = mixture.condition(self.shift_mask(masks, candidates))
            evidence = mixture.infer(self.roll(rows, candidates)[:, None], model).log_evidence[:, 0]
            shifts[index] = candidates[(evidence - self.log_odds * (candidates != 0)).argmax()]
        return shifts

    def propose_gap_shifts(self, mask: Tensor) -> Tensor:
        """Return the shifts of signals at evenly spaced times in the gap of one flat ``mask``."""
        shifts = self._compute_gap_shifts(mask)
        return shifts[:: math.ceil(len(shifts) / _N_GAP_CANDIDATES)]

    def align(self, x: Tensor, shifts: Tensor, mixture: ScaleMixture) -> Tensor:
        """Roll flat rows, and add the expected signal to the noise that wraps around."""
        x, wrapped = self.roll(x, shifts), self.find_wrapped(shifts)
        power = mixture.space.components.square() @ mixture.space.variances
        expected_energy = mixture.space(x).square().sum(1) * (wrapped.to(x) @ power)
        for shift in shifts[expected_energy > WEAK_SNR].unique():
            selected = (shifts == shift) & (expected_energy > WEAK_SNR)
            model = mixture.condition(wrapped[selected][:1])
            x[selected] += mixture.infer(x[selected][None], model).signals[0] * model.missing
        return x

    def attenuate(self, x: Tensor, shifts: Tensor, mixture: ScaleMixture) -> Tensor:
        """Attenuate aligned rows until the unmodelled signal that wraps around is negligible.

        Its power is estimated as the training signals' at the end of the row that it came from.
        """
        edge_power = _compute_power(mixture, self.filters.shape[2])[-(shifts > 0).long()]
        power = edge_power * (shifts != 0) * mixture.space(x).square().sum(1)
        return x * (_NEGLIGIBLE_POWER / power).clamp(max=1).sqrt()[:, None]

    def restore(self, signals: Tensor, shifts: Tensor) -> Tensor:
        """Move flat aligned signals back. They are zero at the times that the model lacks."""
        wrapped = self.find_wrapped(shifts).view(len(shifts), *[1] * (signals.ndim - 2), -1)
        return self.roll(signals.where(~wrapped, 0), -shifts)

    def shift_mask(self, missing: Tensor, shifts: Tensor) -> Tensor:
        """Return the masks of the rolled rows, in which the wrapped values are missing too."""
        return self.roll(missing, shifts) | self.find_wrapped(shifts)

    def roll(self, x: Tensor, shifts: Tensor) -> Tensor:
        """Delay flat rows circularly. ``x`` has one shift for each index of its first axis."""
        n_times = self.filters.shape[2]
        series = x.reshape(len(x), -1, n_times)
        indices = (self._compute_source_times(shifts) % n_times)[:, None].expand_as(series)
        return series.gather(2, indices).view(x.shape)

    def find_wrapped(self, shifts: Tensor) -> Tensor:
        """Return the flat masks of the values that `roll` takes from the other end of the row."""
        _, n_channels, n_times = self.filters.shape
        times = self._compute_source_times(shifts)
        return ((times < 0) | (times >= n_times)).repeat(1, n_channels)

    def _propose_shifts(self, x: Tensor, mixture: ScaleMixture) -> Tensor:
        log_posterior = self._compute_log_likelihoods(x / mixture.space.scale)
        first, median, last = self.times
        log_posterior[:, first : last + 1] += self.log_odds
        times = log_posterior.argmax(1)
        return (median - times) * ((times < first) | (times > last))

    def _compute_gap_shifts(self, mask: Tensor) -> Tensor:
        return self.times[1] - mask.view(self.filters.shape[1:]).any(0).nonzero()[:, 0]

    def _compute_source_times(self, shifts: Tensor) -> Tensor:
        return torch.arange(self.filters.shape[2], device=shifts.device) - shifts[:, None]

    def _compute_log_likelihoods(self, scaled: Tensor) -> Tensor:
        filters = torch.fft.rfft(self.filters).conj().resolve_conj()
        spectra = torch.fft.rfft(scaled.unflatten(1, self.filters.shape[1:]))
        log_likelihoods = []
        for chunk in spectra.split(_CHUNK_SIZE):
            products = sum(chunk[:, None, c] * filters[:, c] for c in range(filters.shape[1]))
            responses = torch.fft.irfft(products, self.filters.shape[2])
            log_likelihoods.append(responses.square_().sum(1) / 2)
        return torch.cat(log_likelihoods)


def is_transient(mixture: ScaleMixture, n_times: int) -> bool:
    """Whether the training signals are confined to a small part of the row."""
    power = _compute_power(mixture, n_times)
    return bool(power.topk(int(_TRANSIENT_DURATION * n_times)).values.sum() > _TRANSIENT_ENERGY)


def _compute_power(mixture: ScaleMixture, n_times: int) -> Tensor:
    """Return the fraction of the training signals' energy at each time."""
    return (mixture.space.components.square() @ mixture.space.variances).view(-1, n_times).sum(0)
