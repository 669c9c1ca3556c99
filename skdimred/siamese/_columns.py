"""Down-weighting the columns of a table that carry no information about classes."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import chi2
from torch import Tensor

_MAX_ROWS = 2048
_MAX_REFERENCE_COLUMNS = 256
_SIGNIFICANCE = 1e-3
#: The variance left to all uninformative columns together, relative to the informative ones.
_RESIDUAL_VARIANCE = 0.1
_GAP_WINDOW = 10


def compute_column_weights(table: Tensor, class_indices: Tensor) -> Tensor:
    """Return a factor in (0, 1] for each column of ``table``.

    Classes make columns depend on each other or on the label, or leave a gap in a column's values.
    A column that shows none of these adds only noise to distances. Unlabelled rows count as one
    more class, so that a column is kept if it separates only a new class.
    """
    stride = math.ceil(len(table) / _MAX_ROWS)
    centered, groups = table[::stride] - table[::stride].mean(0), class_indices[::stride]
    ratios = _test_correlation(centered).maximum(_test_class_means(centered, groups))
    # The non-negative garrote: 0 up to the critical value, and 1 far beyond it.
    relevance = 1 - 1 / ratios.clamp(min=1)
    doubtful = relevance < 0.9
    relevance[doubtful] = relevance[doubtful].maximum(_has_gap(table[:, doubtful]))
    irrelevance = (1 - relevance)[centered.any(0)].sum().clamp(min=1)
    # Without strong evidence for any column, none is down-weighted much.
    floor = max(_RESIDUAL_VARIANCE * relevance.sum() / irrelevance, (1 - relevance.max()) ** 2)
    return relevance.clamp(min=floor).clamp(max=1).sqrt()


def _test_correlation(centered: Tensor) -> Tensor:
    """Return each column's largest chi-squared with another, over its critical value.

    Both the values and their magnitudes are correlated, which also detects nonlinear dependence.
    """
    n_rows, n_columns = centered.shape
    references = torch.arange(0, n_columns, math.ceil(n_columns / _MAX_REFERENCE_COLUMNS))
    magnitudes = centered.abs() - centered.abs().mean(0)
    unit = F.normalize(torch.stack([centered, magnitudes]), dim=1)
    correlations = (unit.mT @ unit[..., references]).square().amax(0)
    # The indicators of one categorical variable exclude each other, whatever the classes are.
    is_high = (centered == centered.amax(0)).float()
    is_binary = is_high.logical_or(centered == centered.amin(0)).all(0)
    is_exclusive = is_high.T @ is_high[:, references] == 0
    correlations[is_exclusive & is_binary[:, None] & is_binary[references]] = 0
    correlations[references, torch.arange(len(references))] = 0
    n_tests = 2 * n_columns * len(references)
    return n_rows * correlations.amax(1) / chi2.isf(_SIGNIFICANCE / n_tests, 1)


def _test_class_means(centered: Tensor, class_indices: Tensor) -> Tensor:
    """Return each column's chi-squared between classes, over its critical value."""
    _, groups, sizes = class_indices.unique(return_inverse=True, return_counts=True)
    unit = F.normalize(centered, dim=0)
    sums = unit.new_zeros(len(sizes), unit.shape[1]).index_add(0, groups, unit)
    critical_value = chi2.isf(_SIGNIFICANCE / unit.shape[1], max(1, len(sizes) - 1))
    return len(unit) * (sums.square() / sizes[:, None]).sum(0) / critical_value


def _has_gap(table: Tensor) -> Tensor:
    """Return whether each column has a gap much wider than the values on both sides of it."""
    if len(table) <= 2 * _GAP_WINDOW:
        return table.new_zeros(table.shape[1])
    values = torch.from_numpy(np.sort(table.numpy().T))  # Several times as fast as torch.
    spans = values[:, _GAP_WINDOW - 1 :] - values[:, : 1 - _GAP_WINDOW]
    left, right = spans[:, :-_GAP_WINDOW], spans[:, _GAP_WINDOW:]
    gaps = values.diff()[:, _GAP_WINDOW - 1 : 1 - _GAP_WINDOW]
    # A span of zero is a tie in a discrete column, not a cluster.
    return ((gaps > 2 * (left + right)) & (left > 0) & (right > 0)).any(1).float()
