"""Inference with a fitted autoencoder. Rows are in the user's units."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from ._alignment import Aligner
from ._imputation import compute_conditional_mean
from ._mixture import Conditional, ScaleMixture
from ._networks import LinearFilter
from ._scoring import Scorer
from ._subspace import Subspace
from ._templates import Templates


class Predictor(nn.Module):
    """Float64 copies of the fitted modules, so that a row's result is independent of its batch.

    The attributes that are declared here are fitted after training, by `_calibration`.
    """

    scorer: Scorer
    #: None unless the noise is Gaussian, with a known standard deviation.
    mixture: ScaleMixture | None
    aligner: Aligner | None
    templates: Templates | None
    imputer_weight: float
    n_refinements: int
    detail_gain: float

    def __init__(
        self,
        inputs: Subspace,
        linear_filter: LinearFilter,
        network: Any,
        outputs: Subspace,
        *,
        is_subtractable: bool,
        **calibration: Any,
    ) -> None:
        super().__init__()
        self.inputs, self.linear_filter, self.network = deepcopy((inputs, linear_filter, network))
        self.outputs, self.is_subtractable = deepcopy(outputs), is_subtractable
        for name, value in deepcopy(calibration).items():
            setattr(self, name, value)
        self.double().eval().requires_grad_(False)

    def compute_features(self, x: Tensor) -> Tensor:
        return self.linear_filter(self.inputs(x.to(self.inputs.mean.device)))

    def encode(self, x: Tensor) -> Tensor:
        return self.network.encode(self.compute_features(x))

    def decode(self, latent: Tensor) -> Tensor:
        decoded = self.network.decoder(latent.to(self.outputs.mean))
        return self.outputs.inverse_transform(decoded * self.outputs.axis_scale)

    def reconstruct(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))

    def compute_detail(self, x: Tensor) -> Tensor:
        """Return the scaled part of target-shaped rows that is outside the decoder's subspace."""
        return self.outputs.project_out(self.outputs.scale_rows(x.to(self.outputs.mean.device)))

    def update(self, x: Tensor, estimates: Tensor, *, is_bounded: bool = False) -> Tensor:
        """Return ``estimates``, corrected where the flat rows ``x`` contradict them."""
        if self.mixture is None:
            return estimates
        return self.mixture.update(x, estimates, is_bounded=is_bounded)

    def predict(self, x: Tensor) -> Tensor:
        x, shifts = self._align(x)
        signals = self.reconstruct(x)
        if self.detail_gain:
            signals += self.detail_gain * self.outputs.scale * self.compute_detail(x)
        signals = self.update(x, signals)
        return signals if self.aligner is None else self.aligner.restore(signals, shifts)

    def compute_statistics(self, x: Tensor) -> Tensor:
        """Return the input of `scorer`. The evidence includes the prior odds of the shift."""
        x, shifts = self._align(x)
        if self.aligner is None or self.mixture is None:
            return self.scorer.compute_statistics(x, self)
        x = self.aligner.attenuate(x, shifts, self.mixture)
        statistics = self.scorer.compute_statistics(x, self)
        statistics[:, 0] -= self.aligner.log_odds * (shifts != 0)
        return statistics

    def score_samples(self, x: Tensor) -> Tensor:
        return self.scorer(self.compute_statistics(x))

    def impute(self, rows: Tensor, missing: Tensor) -> Tensor:
        """Align flat ``rows`` (gaps, draws, values), and fill ``missing`` by `estimate_masked`.

        Each gap's shift is that of its first draw.
        """
        rows, missing = rows.to(self.inputs.mean), missing.to(self.inputs.mean.device)
        method, aligner = self.estimate_masked, self.aligner
        if aligner is None or self.mixture is None:
            return method(rows, missing).where(missing[:, None], rows).cpu()
        shifts = aligner.find_masked_shifts(rows[:, 0], missing, self.mixture)
        signals = method(aligner.roll(rows, shifts), aligner.shift_mask(missing, shifts))
        return aligner.restore(signals, shifts).where(missing[:, None], rows).cpu()

    def estimate_masked(
        self, rows: Tensor, missing: Tensor, model: Conditional | None = None
    ) -> Tensor:
        """Return the expected signal in aligned rows. ``model`` saves conditioning `mixture`."""
        signals = next(islice(self.iter_refinements(rows, missing), self.n_refinements, None))
        if self.mixture is None:
            return signals
        model = model or self.mixture.condition(missing)
        return self.mixture.update_masked(rows, signals, model, model)

    def iter_refinements(self, rows: Tensor, missing: Tensor) -> Iterator[Tensor]:
        """Yield the signal from templates or the imputer, then after each pass of the network."""
        signals, remaining = torch.empty_like(rows), torch.ones_like(missing[:, 0])
        if self.templates is not None and (selected := self.templates.can_impute(missing)).any():
            signals[selected] = self.templates(rows[selected], missing[selected], self.inputs)
            remaining = ~selected
        if remaining.any():
            model = self.inputs, self.network.imputer, self.imputer_weight
            signals[remaining] = compute_conditional_mean(
                rows[remaining], missing[remaining], *model
            )
        while True:
            yield signals
            signals = self.reconstruct(signals.where(missing[:, None], rows).flatten(0, 1))
            signals = signals.view_as(rows)

    def _align(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return flat rows with their signals at a trained time, and the shifts."""
        x = x.to(self.inputs.mean).flatten(1)
        if self.aligner is None or self.mixture is None:
            return x, torch.zeros(len(x), dtype=torch.long)
        shifts = self.aligner.find_shifts(x, self.mixture, self.reconstruct)
        return self.aligner.align(x, shifts, self.mixture), shifts
