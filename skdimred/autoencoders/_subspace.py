"""The scaling and the principal subspace in which the networks work."""

import math

import torch
import torch.nn.functional as F
from sklearn.utils import gen_batches
from torch import Tensor, nn

MAX_AXES = 256

#: Data of lower rank keeps all its axes, however small their variance.
_MIN_AXES = 32
_MIN_VARIANCE = 1e-12
#: Scaled values are clipped here, so that the networks can square them in float32.
_MAX_SCALED_VALUE = 1e9
_CHUNK_VALUES = 2**20

_MAX_CORRELATION_ROWS = 512
_MAX_SAME_UNIT_RATIO = 30
_MIN_SERIES_LENGTH = 16
#: The median ratio of adjacent ranges in an envelope, and in an oscillation of fixed phase.
_MAX_ENVELOPE_RATIO, _MAX_OSCILLATION_RATIO = 1.5, 4
_MIN_OSCILLATION_CORRELATION = 0.7


class Subspace(nn.Module):
    """Maps rows to the coordinates of ``(row - mean) / scale`` on orthonormal principal axes."""

    mean: Tensor
    scale: Tensor
    components: Tensor
    variances: Tensor
    #: The mean variance in the orthogonal complement of the components.
    residual_variance: Tensor

    def __init__(self, n_values: int, n_axes: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_values, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(n_values, dtype=torch.float64))
        self.register_buffer("components", torch.zeros(n_values, n_axes))
        self.register_buffer("variances", torch.ones(n_axes))
        self.register_buffer("residual_variance", torch.zeros(()))

    @property
    def n_values(self) -> int:
        return len(self.components)

    @property
    def n_axes(self) -> int:
        return self.components.shape[1]

    @property
    def axis_scale(self) -> Tensor:
        """Divisors that half-whiten the coordinates.

        Unscaled, a network learns only the leading axes; whitened, the last ones dominate its loss.
        """
        std = self.variances.sqrt()
        return (std * std.mean()).sqrt()

    @property
    def noise_variance(self) -> Tensor:
        """The white-noise variance of a scaled row; at least half that of the last axis."""
        variances, residual = self.variances.double(), self.residual_variance.double()
        return torch.stack([residual, variances[-1] / 2, 1e-6 * variances[0]]).max()

    def fit_scale(self, rows: Tensor, standardize: bool | str, noise_std: Tensor) -> None:
        """Set `mean` and `scale`: one scale for each column or channel if ``standardize``."""
        n_channels = rows.shape[1]
        flat = rows.flatten(1)
        self.mean = flat.mean(0, dtype=torch.float64)
        ranges = (flat.amax(0).double() - flat.amin(0)).view(n_channels, -1).amax(1)
        varies = ranges > 0
        if not varies.any():
            self.scale.fill_(max(noise_std.max(), self.mean.abs().max()) or 1)
            return
        # After division by the range, squares neither underflow nor overflow.
        self.scale = ranges.where(varies, 1).repeat_interleave(flat.shape[1] // n_channels)
        scaled = self.scale_rows(rows).view(len(rows), n_channels, -1)
        std = ranges * torch.linalg.vector_norm(scaled, dim=2).square().mean(0).sqrt()
        std /= math.sqrt(scaled.shape[2])
        noise_std = noise_std.view(n_channels, -1).amax(1)
        if standardize == "auto":
            subsample = scaled[:: math.ceil(len(rows) / _MAX_CORRELATION_ROWS), varies]
            standardize = _have_mixed_units(ranges.maximum(6 * noise_std)[varies], subsample)
        if standardize:
            # The lower bound limits the rare values of an almost constant column.
            scale = std.maximum(ranges / 10).maximum(noise_std)
            scale = scale.where(varies, scale[varies].min())
        else:
            scale = (std.max() * (std / std.max()).square().mean().sqrt()).expand(n_channels)
        self.scale = scale.repeat_interleave(flat.shape[1] // n_channels)

    def fit_components(self, basis: Tensor, scaled: Tensor, noise_std: Tensor) -> None:
        """Set the principal axes of ``scaled`` rows plus noise, within the span of ``basis``."""
        basis = torch.linalg.qr(basis.double()).Q
        signal, noise = (scaled @ basis.float()).double(), basis * (noise_std / self.scale)[:, None]
        variances, rotation = torch.linalg.eigh(signal.T @ signal / len(signal) + noise.T @ noise)
        self.components = (basis @ rotation.flip(1)).float()
        self.variances = variances.flip(0).clamp(min=_MIN_VARIANCE * max(variances[-1], 1)).float()

    def fit_residual_variance(self, held_out: Tensor) -> None:
        """Set `residual_variance` from rows that the components were not fitted to."""
        if n_residual_axes := self.n_values - self.n_axes:
            residuals = self.project_out(self.scale_rows(held_out))
            self.residual_variance = residuals.square().sum(1).mean() / n_residual_axes

    def scale_rows(self, rows: Tensor) -> Tensor:
        """Flatten, centre and scale ``rows``. Chunks bound the float64 temporaries."""
        scaled = self.components.new_empty(len(rows), self.n_values)
        for chunk in gen_batches(len(rows), math.ceil(_CHUNK_VALUES / self.n_values)):
            centred = rows[chunk].flatten(1) - self.mean
            scaled[chunk] = centred.div_(self.scale).clamp_(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
        return scaled

    def project_out(self, scaled: Tensor) -> Tensor:
        """Return the part of ``scaled`` that is orthogonal to the components."""
        return scaled - scaled @ self.components @ self.components.T

    def forward(self, rows: Tensor) -> Tensor:
        return self.scale_rows(rows) @ self.components

    def inverse_transform(self, coordinates: Tensor) -> Tensor:
        """Return the flat float64 rows, in the user's units, that have these coordinates."""
        return coordinates @ self.components.T * self.scale + self.mean


def compute_principal_axes(centred: Tensor, max_axes: int) -> tuple[Tensor, Tensor]:
    """Return the leading axes of ``centred`` rows, and the variance along each."""
    rank = min(max_axes + 16, *centred.shape)
    _, singular_values, axes = torch.svd_lowrank(centred, rank, niter=2)
    return axes[:, :max_axes], singular_values[:max_axes].double().square() / len(centred)


def count_axes(variances: Tensor, tolerance: Tensor) -> int:
    """Count the leading axes that are needed for a residual variance within ``tolerance``."""
    return int((variances.flip(0).cumsum(0) > tolerance).sum())


def choose_axis_count(variances: Tensor, noise_variance: float) -> int:
    """Keep the truncation error far below the Wiener filter's error at ``noise_variance``."""
    total = variances.sum()
    wiener_error = (variances * noise_variance / (variances + noise_variance)).nansum()
    tolerance = (0.02 * wiener_error).clamp(1e-5 * total, 1e-3 * total)
    rank = (variances > _MIN_VARIANCE * total).sum()
    return max(count_axes(variances, tolerance), min(int(rank), _MIN_AXES), 1)


def find_significant_axes(scaled: Tensor, n_dimensions: int, max_axes: int) -> Tensor:
    """Return the principal axes whose variance exceeds that of white noise in ``n_dimensions``."""
    axes, variances = compute_principal_axes(scaled, min(max_axes, n_dimensions))
    if len(variances) == n_dimensions:
        return axes
    residual = scaled.square().sum() / len(scaled) - variances.sum()
    noise_floor = residual / (n_dimensions - len(variances))
    # The upper edge of the Marchenko-Pastur distribution.
    edge = noise_floor * (1 + math.sqrt(n_dimensions / len(scaled))) ** 2
    return axes[:, variances > 1.3 * edge + 1e-8]


def _have_mixed_units(ranges: Tensor, centred: Tensor) -> bool:
    """Whether channels with these ``ranges`` need a scale each. Rows are (n, channels, values)."""
    if ranges.max() <= _MAX_SAME_UNIT_RATIO * ranges.min():
        return False
    return len(ranges) < _MIN_SERIES_LENGTH or not _is_tapered(ranges / ranges.max(), centred)


def _is_tapered(ranges: Tensor, centred: Tensor) -> bool:
    """Whether ``ranges`` fall gradually from their maximum of 1, as a waveform's do."""
    is_large, ratios = _compute_adjacent_ratios(ranges, 1 / _MAX_SAME_UNIT_RATIO)
    centred = centred.transpose(0, 1).flatten(1)
    correlations = F.cosine_similarity(centred[1:], centred[:-1])[is_large].abs()
    oscillates = correlations.median() > _MIN_OSCILLATION_CORRELATION
    if ratios.median() > (_MAX_OSCILLATION_RATIO if oscillates else _MAX_ENVELOPE_RATIO):
        return False
    if oscillates:  # Skip the nodes, whose range is small in any units.
        ranges = F.max_pool1d(ranges[None], 2, stride=1)[0]
    return bool(_compute_adjacent_ratios(ranges, 0.1)[1].max() < _MAX_SAME_UNIT_RATIO)


def _compute_adjacent_ratios(ranges: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Return the mask of adjacent pairs with a range above ``threshold``, and their ratios."""
    smaller, larger = torch.stack([ranges[1:], ranges[:-1]]).aminmax(dim=0)
    return larger > threshold, (larger / smaller)[larger > threshold]
