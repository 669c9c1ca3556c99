import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lisabeta import pyconstants
from lisabeta.lisa import lisa, pyLISAnoise
from lisabeta.waveforms.gb import gb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft

from skdimred.datasets import compute_black_hole_spectra, make_lisa_signals

YEAR = pyconstants.YRSID_SI
SOURCES = ["black_hole_binary", "galactic_binary", "galactic_segment"]
INSTRUMENT = {"InstrumentalNoise": "SciRDv1", "WDbackground": False}
AM_CVN = {
    "log10_amplitude": np.log10(2.829116e-22),
    "frequency": 1.944e-3,
    "frequency_derivative": 6.061897e-18,
    "sin_latitude": np.sin(0.653496),
    "longitude": 2.973723,
    "cos_inclination": np.cos(0.750492),
    "polarisation": 3.567122,
    "phase": 5.141845,
}


def compute_norms(X):
    return np.linalg.norm(X, axis=(-2, -1))


def compute_noise_psd(frequencies):
    return pyLISAnoise.evaluate_AET_psd(frequencies, LISAnoise=INSTRUMENT)["TDIA"]


def to_lisabeta_parameters(row, duration):
    time = 7 / 8 * duration + row.merger_time
    latitude = np.arcsin(row.sin_latitude)
    projection = np.cos(latitude) * np.cos(2 * np.pi * time / YEAR - row.longitude)
    return {
        "Mchirp": 10**row.log10_chirp_mass,
        "q": 1 / row.mass_ratio,
        "chi1": row.spin1,
        "chi2": row.spin2,
        "Deltat": time + projection * pyconstants.AU_SI / pyconstants.C_SI,
        "dist": 10**row.log10_distance,
        "inc": np.arccos(row.cos_inclination),
        "phi": row.phase / 2,
        "lambda": row.longitude,
        "beta": latitude,
        "psi": row.polarisation,
    }


def compute_lisabeta_galactic_series(row, duration, n_times, first_frequency):
    """Heterodyned TDI A and E from lisabeta's own Galactic-binary code, not whitened."""
    tdi, _ = gb.tdi_AE_heterodyne(
        row.frequency,
        row.frequency_derivative,
        10**row.log10_amplitude,
        np.arccos(row.cos_inclination),
        row.phase,
        row.longitude,
        np.arcsin(row.sin_latitude),
        row.polarisation,
        N=n_times,
        T=duration / YEAR,
        fbar=first_frequency,
        convention_phi="ldc",
    )
    bins = fft.ifftshift(np.conj([tdi["TDIA"], tdi["TDIE"]]), axes=-1)
    return 2 * fft.ifft(bins).real * n_times / duration


@pytest.mark.parametrize("domain", ["time", "frequency"])
def test_am_cvn_has_its_published_snr(domain):
    X, table = make_lisa_signals(
        1, source="galactic_binary", parameters=AM_CVN, band_centre=1.944e-3, domain=domain
    )
    assert_allclose([compute_norms(X)[0], table.snr[0]], 99.19, atol=0.02)


@pytest.mark.parametrize("source", SOURCES[1:])
@pytest.mark.parametrize(
    ("frequency", "spectrum"),
    [(1e-4, 1.14686801e-41), (1.944e-3, 8.89400538e-43), (1e-2, 5.86414939e-41)],
)
def test_galactic_binaries_match_lisabeta_whitened_by_published_psd(source, frequency, spectrum):
    X, table = make_lisa_signals(
        3,
        source=source,
        parameters={"frequency": frequency},
        band_centre=frequency,
        n_times=1024,
        random_state=0,
    )
    duration, first = table.attrs["duration"], table.attrs["first_frequency"]
    for x, row in zip(X, table.itertuples(), strict=True):
        tdi = compute_lisabeta_galactic_series(row, duration, 1024, first)
        assert compute_norms(x - tdi * np.sqrt(2 * duration / 1024 / spectrum)) < 1e-4 * row.snr


def test_default_segment_contains_full_black_hole_snr():
    ranges = make_lisa_signals(1)[1].attrs["ranges"]
    names = ["log10_chirp_mass", "mass_ratio", "spin1", "spin2"]
    corners = pd.DataFrame(product(*(ranges[name] for name in names)), columns=names)
    _, table = make_lisa_signals(parameters=corners, random_state=0)
    for row in table.itertuples():
        binary = to_lisabeta_parameters(row, table.attrs["duration"])
        expected_snr = lisa.GenerateLISATDISignal_SMBH(binary, LISAnoise=INSTRUMENT)["SNR"]
        assert 0.997 < row.snr / expected_snr < 1


@pytest.mark.parametrize(("spin", "interval"), [(0, 900), (0.8, 630), (0.99, 565)])
def test_coarsest_allowed_sampling_preserves_ringdown(spin, interval):
    binary = {"log10_chirp_mass": 7.3, "mass_ratio": 1, "spin1": spin, "spin2": spin}
    _, table = make_lisa_signals(1, parameters=binary, duration=1024 * interval, random_state=0)
    reference = to_lisabeta_parameters(table.iloc[0], 1024 * interval)
    assert (
        table.snr[0]
        > 0.995 * lisa.GenerateLISATDISignal_SMBH(reference, LISAnoise=INSTRUMENT)["SNR"]
    )
    with pytest.raises(ValueError, match="too fast"):
        make_lisa_signals(1, parameters=binary, duration=1050 * interval)


@pytest.mark.parametrize(
    ("log10_chirp_mass", "duration", "n_times"),
    [((6, 6.5), 30_720, 1024), (5, 4096, 2048), (7.3, 1_024_000, 2048)],
)
def test_black_holes_match_slice_of_longer_signal(log10_chirp_mass, duration, n_times):
    X, table = make_lisa_signals(
        2,
        parameters={"log10_chirp_mass": log10_chirp_mass, "mass_ratio": 0.4},
        duration=duration,
        n_times=n_times,
        random_state=0,
    )
    interval = duration / n_times
    frequencies = fft.rfftfreq(128 * n_times, interval)[1:]
    # The sign is that of TDI's own transfer function, which changes every 60 mHz.
    sign = np.sign(np.sin(2 * np.pi * frequencies * 2.5e9 / pyconstants.C_SI))
    whitening = sign * np.sqrt(2 / interval / compute_noise_psd(frequencies))
    for x, row in zip(X, table.itertuples(), strict=True):
        tdi = lisa.GenerateLISATDIFreqseries_SMBH(
            to_lisabeta_parameters(row, duration),
            frequencies,
            TDIrescaled=False,
            timetomerger_max=64 * duration / YEAR,
            minf=1e-6,
            acc=1e-6,
            DeltalnMf_max=0.002,
        )[2, 2]
        bins = np.conj([tdi["chan1"], tdi["chan2"]]) * whitening
        expected = fft.irfft(np.pad(bins, [(0, 0), (1, 0)]))[:, :n_times]
        assert compute_norms(x - expected) < 2e-3 * row.snr


def test_merger_time_at_lisa_is_independent_of_sky_position():
    row = make_lisa_signals(1, random_state=0)[1].iloc[0]
    sky = {"longitude": np.linspace(0, 2 * np.pi, 8), "sin_latitude": 0, "merger_time": 0}
    X, table = make_lisa_signals(parameters={**row, **sky})
    mean_sample = (X**2).sum(axis=1) @ np.arange(1024) / table.snr**2
    assert np.ptp(mean_sample) < 4  # the delay across the orbit is 33 samples


@pytest.mark.parametrize("source", SOURCES)
def test_frequency_domain_is_orthonormal_fourier_transform(source):
    X, table = make_lisa_signals(3, source=source, random_state=0)
    Z, _ = make_lisa_signals(3, source=source, domain="frequency", random_state=0)
    assert Z.shape == (3, 2, X.shape[2] // 2)
    assert_allclose(Z[..., 1:], fft.rfft(X)[..., 1:-1] * np.sqrt(2 / X.shape[2]), atol=1e-9)
    assert_allclose([compute_norms(X), compute_norms(Z)], [table.snr, table.snr])


def test_source_at_ecliptic_pole_peaks_at_its_frequency():
    Z, table = make_lisa_signals(
        1,
        source="galactic_binary",
        parameters={"frequency": 2.0003e-3, "sin_latitude": 1},
        domain="frequency",
        random_state=0,
    )
    power = (abs(Z[0]) ** 2).sum(axis=0)
    frequency = table.attrs["first_frequency"] + power.argmax() / YEAR
    assert abs(frequency - 2.0003e-3) < 3 / YEAR  # LISA's cartwheel moves it by two bins


@pytest.mark.parametrize("domain", ["time", "frequency"])
def test_noise_is_white_with_unit_variance_in_every_real_number(domain):
    settings = {"source": "galactic_binary", "n_times": 64, "domain": domain, "random_state": 0}
    clean, table = make_lisa_signals(2000, **settings)
    noisy, same_table = make_lisa_signals(2000, noise=True, **settings)
    noise = (noisy - clean).view(float).reshape(2000, 128)
    assert_allclose(noise.T @ noise / 2000, np.eye(128), atol=0.13)
    pd.testing.assert_frame_equal(table, same_table)


@given(st.sampled_from(SOURCES), st.integers(0, 2**31 - 1), st.floats(0.1, 1e4))
def test_returned_parameters_reproduce_signals(source, seed, snr):
    X, table = make_lisa_signals(2, source=source, snr=(snr, 2 * snr), random_state=seed)
    assert table.snr.between(snr, 2 * snr).all()
    assert_allclose(compute_norms(X), table.snr)
    regenerated, same_table = make_lisa_signals(source=source, parameters=table[::-1])
    assert_allclose(regenerated[::-1], X, atol=1e-9 * snr)
    assert_allclose(same_table[::-1], table)


def test_parameters_accept_scalars_ranges_and_arrays():
    spins = np.linspace(-0.5, 0.5, 40)
    parameters = {"spin1": spins, "spin2": 0, "mass_ratio": (0.5, 0.6)}
    X, table = make_lisa_signals(parameters=parameters, snr=20, random_state=0)
    assert_array_equal(table.spin1, spins)
    assert_array_equal(table.spin2, 0)
    assert_allclose(compute_norms(X), 20)
    ranges = table.attrs["ranges"]
    assert set(table) - set(ranges) == {"spin1", "spin2", "log10_distance", "snr"}
    assert ranges["mass_ratio"] == (0.5, 0.6)
    for name, (low, high) in ranges.items():
        assert table[name].between(low, high).all()
        assert np.ptp(table[name]) > 0.7 * (high - low)
    assert_array_equal(table.phase, make_lisa_signals(40, random_state=0)[1].phase)


@pytest.mark.parametrize("source", SOURCES)
def test_signals_are_smooth_in_every_parameter(source):
    _, table = make_lisa_signals(1, source=source, snr=300, random_state=1)
    row, ranges = table.iloc[0], table.attrs["ranges"]
    for name in ranges.keys() - {"snr"}:
        values = row[name] + np.linspace(0, 1e-4 * np.ptp(ranges[name]), 20)
        X, _ = make_lisa_signals(source=source, parameters={**row, name: values})
        assert compute_norms(np.diff(X, 4, axis=0)).max() < 1e-5, name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_samples": 0}, "n_samples"),
        ({"n_samples": 10**6}, "from 1 to 524,288 rows"),
        ({"source": "neutron_star"}, "source"),
        ({"n_times": 1023}, "even"),
        ({"snr": 0}, "snr must be finite and from"),
        ({"parameters": {"snr": 10}}, "snr=..."),
        ({"parameters": {"mass": 1e6}}, r"Unknown parameters \['mass'\].*log10_chirp_mass"),
        ({"parameters": {"spin1": []}}, "there are 0"),
        ({"parameters": {"spin1": [0.1, np.nan]}}, "spin1 must be finite"),
        ({"parameters": {"spin1": np.ma.masked_equal([0, 1], 1)}}, "masked"),
        ({"parameters": {"spin1": "high"}}, "real numbers"),
        ({"parameters": {"spin1": (0.5, 0.1)}}, r"range \(low, high\)"),
        ({"parameters": {"spin1": [0, 0], "spin2": [0, 0, 0]}}, "there are 2 rows"),
        ({"parameters": {"mass_ratio": 2}}, "mass_ratio must be finite and from 0.05 to 1"),
        ({"parameters": {"merger_time": 5000}}, "merger_time"),
        ({"parameters": {"log10_chirp_mass": 5}}, "too fast"),
        ({"parameters": {"log10_chirp_mass": 8}}, "too slowly"),
        ({"source": "galactic_binary", "parameters": {"frequency": 3e-3}}, "move band_centre"),
        ({"source": "galactic_binary", "parameters": {"frequency_derivative": 1e-13}}, "drift"),
        ({"source": "galactic_segment", "parameters": {"frequency": 0.02}}, "Raise n_times"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_lisa_signals(**arguments)


@pytest.mark.parametrize("source", SOURCES)
def test_missing_lisabeta_error_includes_install_command(source, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "lisabeta"]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r'lisabeta.*pip install "skdimred\[lisa\]"'):
        make_lisa_signals(1, source=source)


def test_spectra_are_the_fourier_transforms_of_the_signals():
    X, table = make_lisa_signals(2, parameters={"log10_chirp_mass": 6.4}, random_state=0)
    frequencies, band = fft.rfftfreq(1024, 30), slice(60, 120)
    spectra = compute_black_hole_spectra(table, frequencies[band])
    # The window removes the discontinuity at the start, long before these frequencies.
    expected = fft.rfft(X * np.minimum(1, np.arange(1024) / 400) ** 2)[..., band] * np.sqrt(30 / 2)
    assert_allclose(spectra, expected, atol=1e-2 * abs(expected).max())
    with pytest.raises(ValueError, match=r"each of \['phase'\]"):
        compute_black_hole_spectra(table.drop(columns="phase"), [1e-3])
    with pytest.raises(ValueError, match="positive, increasing"):
        compute_black_hole_spectra(table, [2e-3, 1e-3])


def test_nearly_equal_masses_are_valid():
    ratios = np.r_[1 - np.geomspace(1e-15, 1e-6, 100), 1]
    X, _ = make_lisa_signals(parameters={"mass_ratio": ratios}, random_state=0)
    assert np.isfinite(X).all()
