"""Whitened LISA signals with their parameters."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft
from sklearn.utils import gen_batches

from ..._utils.random_state import make_generator
from ..._utils.sklearn_private import Interval, StrOptions, validate_params
from .black_holes import BlackHoleBinaries
from .galactic import GalacticBinaries
from .instrument import YEAR
from .parameters import Columns, Parameter, count_rows, draw_columns

MAX_VALUES = 2**30

_CHUNK_TIMES = 2**14  # small enough for the intermediate arrays to stay in cache
_SEGMENT_GRID = (30_720.0, 1024)  # seconds and samples
_NARROW_BAND_GRID = (YEAR, 128)
_SNR = Parameter((1.0, 1.0), (1e-6, 1e12))  # its default is never used

Model = BlackHoleBinaries | GalacticBinaries


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left"), None],
        "source": [StrOptions({"black_hole_binary", "galactic_binary", "galactic_segment"})],
        "parameters": [Mapping, pd.DataFrame, pd.Series, None],
        "domain": [StrOptions({"time", "frequency"})],
        "noise": ["boolean"],
        "duration": [Interval(Real, 1, 11 * YEAR, closed="both"), None],
        "n_times": [Interval(Integral, 16, 2**20, closed="both"), None],
        "band_centre": [Interval(Real, 1e-5, 0.1, closed="both")],
        "random_state": ["random_state", Generator],
    },
    prefer_skip_nested_validation=True,
)
def make_lisa_signals(
    n_samples: int | None = None,
    *,
    source: str = "black_hole_binary",
    parameters: Mapping[str, Any] | pd.DataFrame | pd.Series | None = None,
    snr: Any = None,
    domain: str = "time",
    noise: bool = False,
    duration: float | None = None,
    n_times: int | None = None,
    band_centre: float = 2e-3,
    random_state: Any = None,
) -> tuple[NDArray, pd.DataFrame]:
    """Simulate LISA's TDI channels A and E for one binary per row, whitened.

    Instrument noise (SciRDv1, with no Galactic foreground) has unit variance in every real
    number of the result, independently. So a signal's SNR is the norm of its row, and the
    log-likelihood of a signal ``h`` given data ``d`` is ``-0.5 * sum(abs(d - h) ** 2)``.

    This needs lisabeta, which has a GPL dependency: ``pip install "skdimred[lisa]"``.

    Parameters
    ----------
    n_samples : int, optional
        The number of signals. By default, the number of rows in ``parameters``, or else 100.
    source : {"black_hole_binary", "galactic_binary", "galactic_segment"}, \
default="black_hole_binary"
        A massive black-hole binary (IMRPhenomD) in a segment around its merger; a Galactic binary
        over a year, in a narrow band; or a Galactic binary in the black holes' segment, so that
        it can be added to them.
    parameters : dict, DataFrame or Series, optional
        For any parameter in the Notes: a number to fix it, a tuple ``(low, high)`` to draw it
        uniformly, or an array with one value per row. The others are drawn from their default
        ranges. A table that this function returned gives the same signals again.
    snr : float, tuple or array, optional
        The SNR, given in the same ways. ``log10_distance`` or ``log10_amplitude`` is then set,
        and reported, to match.
    domain : {"time", "frequency"}, default="time"
        Real time series, or their orthonormal Fourier transform. Its first entry holds the two
        real bins: the lowest as its real part, and the highest as its imaginary part.
    noise : bool, default=False
        Add instrument noise.
    duration : float, optional
        Seconds observed. By default 30,720, or a sidereal year for ``"galactic_binary"``.
    n_times : int, optional
        Samples in a channel, an even number. By default 1,024, or 128 for ``"galactic_binary"``.
    band_centre : float, default=0.002
        For ``"galactic_binary"``, the middle in hertz of the band, which has ``n_times / 2``
        bins of ``1 / duration``. The time series is heterodyned so that the band starts at zero.
    random_state : int, RandomState or Generator, optional
        The seed for the parameters and the noise.

    Returns
    -------
    X : ndarray
        float64 of shape (n_samples, 2, n_times), or complex128 of shape
        (n_samples, 2, n_times / 2). At most 2**30 real numbers.
    parameters : DataFrame
        A column for each parameter, and ``snr``, the norm of the clean signal. Its ``attrs`` hold
        ``"ranges"``, the ``(low, high)`` of each parameter that was drawn; ``"duration"``; and
        ``"first_frequency"``. Bin ``k`` lies at ``first_frequency + k / duration``.

    Raises
    ------
    ValueError
        If a binary does not fit. The total mass of two black holes must be at least 1.53e6
        solar masses (2.43e6 at the highest spins) for the default sampling, and at most 3.11e7
        for the default duration. A Galactic binary must stay in the band.

    Notes
    -----
    ======================== ===================== ==============================================
    Parameter                Default range         Meaning
    ======================== ===================== ==============================================
    **Black holes**
    ``log10_chirp_mass``     6 to 6.5              redshifted, in solar masses
    ``mass_ratio``           0.25 to 1             the lighter over the heavier
    ``spin1``, ``spin2``     -0.8 to 0.8           along the orbit's axis; 1 is the heavier
    ``merger_time``          ± duration / 128      seconds after 7/8 of the segment, at LISA
    ``log10_distance``       4.5 to 5              luminosity distance in megaparsecs
    **Galactic binaries**
    ``frequency``            band_centre ± one bin hertz at the start; in a segment, 1 to 10 mHz
    ``frequency_derivative`` 0 to 1e-16            hertz per second
    ``log10_amplitude``      -22.5 to -21.5        strain
    **Both**
    ``cos_inclination``      -1 to 1
    ``longitude``            0 to 2π               ecliptic
    ``sin_latitude``         -1 to 1               ecliptic
    ``polarisation``         0 to π
    ``phase``                0 to 2π               of the wave, at the merger or at the start
    ======================== ===================== ==============================================

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred.datasets import make_lisa_signals
    >>> X, parameters = make_lisa_signals(
    ...     3, parameters={"mass_ratio": (0.5, 1), "spin1": 0, "spin2": 0}, snr=50, random_state=0
    ... )
    >>> X.shape
    (3, 2, 1024)
    >>> np.linalg.norm(X, axis=(1, 2))
    array([50., 50., 50.])
    >>> np.allclose(make_lisa_signals(parameters=parameters)[0], X)
    True
    """
    model = _make_model(source, duration, n_times, band_centre)
    rng = make_generator(random_state)
    sources, ranges = _draw_sources(model, n_samples, parameters, snr, rng)
    model.check_sources(sources)

    X = np.empty((len(sources["snr"]), 2, model.n_times))
    result = X if domain == "time" else X.view(complex)
    for rows in gen_batches(len(X), max(_CHUNK_TIMES // model.n_times, 1)):
        chunk = {name: column[rows] for name, column in sources.items()}
        series = model.simulate(chunk)
        norms = np.linalg.norm(series, axis=(1, 2))
        if snr is None:
            sources["snr"][rows] = norms
        else:
            gain = chunk["snr"] / norms
            series *= gain[:, None, None]
            name, power = model.scale_parameter
            sources[name][rows] += np.log10(gain) / power
        if noise:
            series += rng.standard_normal(series.shape)
        result[rows] = series if domain == "time" else _compute_orthonormal_fft(series)

    table = pd.DataFrame(np.column_stack(list(sources.values())), columns=list(sources))
    table.attrs.update(
        ranges=ranges, duration=model.duration, first_frequency=model.first_frequency
    )
    return result, table


@validate_params(
    {
        "parameters": [Mapping, pd.DataFrame, pd.Series],
        "frequencies": ["array-like"],
        "duration": [Interval(Real, 1, 11 * YEAR, closed="both")],
    },
    prefer_skip_nested_validation=True,
)
def compute_black_hole_spectra(
    parameters: Mapping[str, Any] | pd.DataFrame | pd.Series,
    frequencies: Any,
    *,
    duration: float = _SEGMENT_GRID[0],
) -> NDArray[np.complex128]:
    """Evaluate the whitened Fourier transforms of black-hole binaries at any frequencies.

    These are the signals of `make_lisa_signals` before they are cut to a segment. A reduced-order
    likelihood needs only about a hundred frequencies, which is several times faster.

    Parameters
    ----------
    parameters : dict, DataFrame or Series
        For each of the 11 parameters of `make_lisa_signals`, a number or one value per row.
    frequencies : array-like of shape (n_frequencies,)
        In hertz; positive and increasing.
    duration : float, default=30720.0
        Time is zero at the start of a segment of this many seconds.

    Returns
    -------
    complex ndarray of shape (n_samples, 2, n_frequencies)
        Channels A and E, divided by the square root of the one-sided noise spectrum, in numpy's
        Fourier convention. The squared SNR is ``4 * sum(abs(spectra) ** 2) * df``.

    Examples
    --------
    >>> from skdimred.datasets import compute_black_hole_spectra, make_lisa_signals
    >>> parameters = make_lisa_signals(3, random_state=0)[1]
    >>> compute_black_hole_spectra(parameters, [1e-3, 2e-3, 4e-3, 8e-3]).shape
    (3, 2, 4)
    """
    model = BlackHoleBinaries(float(duration), _SEGMENT_GRID[1])
    unspecified = [
        name
        for name in model.parameters
        if name not in parameters or isinstance(parameters[name], tuple)
    ]
    if unspecified:
        raise ValueError(f"parameters needs a number or an array for each of {unspecified}.")
    frequencies = np.array(frequencies, dtype=np.float64)
    steps = np.diff(frequencies.ravel(), prepend=0)
    if frequencies.ndim != 1 or not len(steps) or not np.all((steps > 0) & (steps < np.inf)):
        raise ValueError(f"frequencies must be a positive, increasing vector; got {frequencies}.")
    specified = {name: value for name, value in parameters.items() if name != "snr"}
    n_rows = count_rows(specified, default=1)
    sources, _ = draw_columns(model.parameters, specified, n_rows, make_generator(0))
    return model.compute_spectra(frequencies, sources)


def _make_model(
    source: str, duration: float | None, n_times: int | None, band_centre: float
) -> Model:
    default_duration, default_times = (
        _NARROW_BAND_GRID if source == "galactic_binary" else _SEGMENT_GRID
    )
    grid = float(duration or default_duration), int(n_times or default_times)
    if grid[1] % 2:
        raise ValueError(f"n_times must be even, but it is {n_times}.")
    if source == "black_hole_binary":
        return BlackHoleBinaries(*grid)
    return GalacticBinaries(*grid, float(band_centre) if source == "galactic_binary" else None)


def _draw_sources(
    model: Model, n_samples: int | None, parameters: Any, snr: Any, rng: Generator
) -> tuple[Columns, dict[str, tuple[float, float]]]:
    """Return each row's parameters and target SNR, and the ranges of the uniform ones."""
    specified = {} if parameters is None else dict(parameters.items())
    scale_parameter, _ = model.scale_parameter
    # If the distance or amplitude is present, as in a returned table, the snr column is ignored.
    if specified.pop("snr", None) is not None and scale_parameter not in specified and snr is None:
        raise ValueError("Pass the SNR as snr=..., not in parameters.")
    if snr is not None:
        specified["snr"] = snr

    n_rows = int(n_samples or count_rows(specified, default=100))
    if not 0 < 2 * n_rows * model.n_times <= MAX_VALUES:
        raise ValueError(
            f"There must be from 1 to {MAX_VALUES // (2 * model.n_times):,} rows of "
            f"{model.n_times} samples per channel, but there are {n_rows:,}."
        )
    sources, ranges = draw_columns(model.parameters | {"snr": _SNR}, specified, n_rows, rng)
    ranges.pop("snr" if snr is None else scale_parameter, None)
    return sources, ranges


def _compute_orthonormal_fft(series: NDArray) -> NDArray:
    """Return the real FFT as an orthonormal map, which preserves norms and white noise."""
    bins = fft.rfft(series, norm="ortho")
    bins[..., 1:-1] *= np.sqrt(2)
    bins[..., 0] += 1j * bins[..., -1]
    return bins[..., :-1]
