"""Everything that is fitted after training, from the network's results on held-out rows."""

from itertools import islice
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from ._alignment import Aligner, is_transient
from ._data import TrainingSet
from ._imputation import draw_gaps
from ._mixture import ScaleMixture
from ._predictor import Predictor
from ._scoring import Scorer
from ._templates import Templates

_MAX_FIT_ROWS = 1000
#: At this SNR the network's error is its own, and not the noise's.
_HIGH_SNR = 1000
_MAX_REFINEMENTS = 4
_N_VALIDATION_GAPS = 32
#: An option must reduce the held-out error by this fraction, or the gain may be chance.
_MIN_IMPROVEMENT = 0.05


def fit_mixture(predictor: Predictor, data: TrainingSet, *, search: bool) -> ScaleMixture | None:
    """Model the signals and the network's error, if the noise is Gaussian and known."""
    if not data.has_known_noise:
        return None
    mixture = ScaleMixture.from_training_set(data, predictor.inputs, search=search)
    x, targets = data.draw_pairs(data.held_out_indices, _MAX_FIT_ROWS // 4)
    if search:
        x, targets = mixture.rescale_signals(x, targets, torch.tensor(_HIGH_SNR))
    mixture.fit_errors(predictor.reconstruct(x), targets)
    return mixture


def fit_aligner(predictor: Predictor, data: TrainingSet, *, is_required: bool) -> Aligner | None:
    """Return None unless ``is_required``, or the rows are series of transients."""
    mixture, n_times = predictor.mixture, data.X.shape[-1]
    if mixture is None or not (
        is_required or (data.X.ndim == 3 and is_transient(mixture, n_times))
    ):
        return None
    return Aligner.from_rows(
        data.draw_pairs(data.train_indices, _MAX_FIT_ROWS)[0], mixture, n_times
    )


def fit_scorer(predictor: Predictor, data: TrainingSet, *, search: bool) -> Scorer:
    """Fit the scales of the scores to the training rows."""
    scorer = Scorer(data.X.shape[1:], predictor.inputs.n_axes, search=search).double()
    max_snr = 0.0 if predictor.mixture is None else predictor.mixture.max_snr.item()
    scorer.fit(*data.draw_pairs(data.train_indices, _MAX_FIT_ROWS), predictor, max_snr)
    return scorer


def calibrate_scores(predictor: Predictor, data: TrainingSet) -> list[np.ndarray | None]:
    """Set the scorer's limits, and return the scores of held-out signals and of their noise."""
    (x, targets), scorer = data.draw_pairs(data.held_out_indices), predictor.scorer

    def compute_statistics(rows: Tensor) -> Tensor:
        return torch.cat([predictor.compute_statistics(chunk) for chunk in rows.split(256)])

    signals = compute_statistics(x)
    if scorer.matched_filter is None:
        return [scorer(signals).numpy(), None]
    noise = compute_statistics(x - targets)
    scorer.fit_limits(signals, noise)
    return [scorer(signals).numpy(), scorer(noise).numpy()]


def estimate_detail_gain(predictor: Predictor, data: TrainingSet) -> float:
    """Return the Wiener gain outside the decoder's subspace, or 0 if it hardly helps."""
    if not (data.is_subtractable and data.is_corrupted):
        return 0.0
    x, targets = data.draw_pairs(data.held_out_indices, _MAX_FIT_ROWS // 2)
    detail = predictor.compute_detail(x)
    correlation = (detail * predictor.compute_detail(targets)).sum()
    gain = correlation / detail.square().sum()
    error = ((predictor.reconstruct(x) - targets) / predictor.outputs.scale).square().sum()
    return gain.item() if gain * correlation > _MIN_IMPROVEMENT * error else 0.0


def select_imputation(
    predictor: Predictor, data: TrainingSet, max_fraction: float, rows_per_template: int
) -> tuple[Templates | None, float, int]:
    """Return the best ``templates``, ``imputer_weight`` and ``n_refinements`` on held-out rows.

    An imputer trained on few rows adds error, as does refinement through a small latent space.
    Templates help only for oscillating signals with few parameters. The trials overwrite the
    predictor's own settings.
    """
    x, targets = data.draw_pairs(data.held_out_indices)
    rows_per_gap = max(min(len(data.held_out_indices) // _N_VALIDATION_GAPS, 16), 4)
    indices = torch.randint(len(x), (_N_VALIDATION_GAPS, rows_per_gap))
    missing = draw_gaps(_N_VALIDATION_GAPS, data.X.shape[1:], max_fraction)
    space = predictor.outputs if data.has_white_noise else predictor.inputs
    rows, expected = x[indices], (targets if data.has_white_noise else x)[indices]

    def compute_log_error(signals: Tensor) -> float:
        squares = ((signals - expected) / space.scale * missing[:, None]).square().sum((1, 2))
        squares += 1e-12
        # The first term weights all gaps equally; the largest errors dominate the second.
        return (squares.log().mean() + squares.mean().log()).item() / 2

    def run_trial(templates: Templates | None, weight: float) -> tuple[float, float, int]:
        predictor.templates, predictor.imputer_weight = templates, weight
        n_results = 1 + _MAX_REFINEMENTS * (data.y is None)
        results = islice(predictor.iter_refinements(rows, missing), n_results)
        errors = list(map(compute_log_error, results))
        count = int(np.argmin(errors)) if min(errors) < errors[0] - _MIN_IMPROVEMENT else 0
        return errors[count], weight, count

    weights = (0.0,) if predictor.network.imputer is None else (1.0, 0.5, 0.0)
    error, weight, count = min((run_trial(None, w) for w in weights), key=itemgetter(0))
    if templates := Templates.from_training_set(data, predictor.inputs, rows_per_template):
        template_error, _, template_count = run_trial(templates.double(), weight)
        if template_error < error - _MIN_IMPROVEMENT:
            return templates.float(), weight, template_count
    return None, weight, count
