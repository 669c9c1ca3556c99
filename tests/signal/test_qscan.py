import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from matplotlib import colormaps
from PIL import Image
from scipy import signal
from scipy.interpolate import RegularGridInterpolator

from skdimred.signal import _qscan, qscan
from skdimred.signal._render import MAX_GLITCHES, get_view_frequencies, get_view_times
from skdimred.signal._views import DURATIONS

GW150914 = 1126259462.42
RATE = 2048


def make_noise(seconds, rate=RATE):
    return np.random.default_rng(0).normal(size=round(seconds * rate))


def write_gwosc(path, strain, start):
    with h5py.File(path, "w") as file:
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xspacing=1 / RATE, Xstart=start)
    return path


def render_reference_view(plane, gps, duration):
    """Render a gwpy spectrogram as the loader would read its plot."""
    axes = plane.frequencies.value, plane.times.value - gps
    energy = RegularGridInterpolator(axes, plane.value.T, method="nearest", bounds_error=False)
    pixels = energy(
        tuple(np.meshgrid(get_view_frequencies(466), get_view_times(duration, 566), indexing="ij"))
    )
    colours = colormaps["viridis"](np.nan_to_num(pixels) / 25.5, bytes=True)
    grey = Image.fromarray(colours[..., :3]).convert("L", matrix=(0.2125, 0.7154, 0.0721, 0))
    return np.asarray(grey.resize((170, 140), Image.Resampling.BOX))


@pytest.mark.filterwarnings("ignore:upper frequency")
@pytest.mark.parametrize(("detector", "normalisation"), [("H1", "mean"), ("L1", "median")])
def test_agrees_with_gwpy_on_gw150914(real_data, detector, normalisation):
    timeseries = pytest.importorskip("gwpy.timeseries")
    (path,) = (real_data / "strain").glob(f"*{detector}*")
    plane = timeseries.TimeSeries.read(path, format="hdf5.gwosc").q_transform(
        frange=(10, 2048),
        gps=GW150914,
        outseg=(GW150914 - 2, GW150914 + 2),
        tres=0.002,
        logf=True,
        norm=normalisation,
    )
    in_band = get_view_frequencies() < 1100  # at 4096 samples a second, gwpy stops at 1291 Hz
    (views,) = qscan(path, times=GW150914, normalisation=normalisation)
    for view, duration in zip(views, DURATIONS, strict=True):
        actual, expected = view[in_band], render_reference_view(plane, GW150914, duration)[in_band]
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.95
        assert actual.mean() == pytest.approx(expected.mean(), abs=1)


def test_noise_matches_background_of_real_plots(real_data):
    real = np.load(real_data / "glitches" / "four_views.npz")
    training_background = real["X"][real["y"] == "Whistle"][:, 3, :, :40]
    o3_background = np.load(real_data / "glitches" / "o3_livingston.npz")["X"][:, 0, :40, :60]
    strain, times = make_noise(32, 8192), [6, 12, 18, 24]
    by_mean = qscan(strain, 8192, times)[:, 3]
    by_median = qscan(strain, 8192, times, normalisation="median")[:, 3]
    assert by_mean.mean() == pytest.approx(training_background.mean(), abs=0.7)
    assert by_mean.std() == pytest.approx(training_background.std(), rel=0.15)
    assert by_median.mean() == pytest.approx(o3_background.mean(), abs=0.7)


@settings(max_examples=12)
@given(
    frequency=st.floats(30, 1500),
    offset=st.floats(-0.2, 0.2),
    rate=st.sampled_from([4096, 5000.5, 16384]),
)
def test_burst_is_rendered_at_its_time_and_frequency(frequency, offset, rate):
    strain = make_noise(10, rate)
    time = np.arange(len(strain)) / rate - 5 - offset
    burst = np.exp(-((time * frequency / 4) ** 2)) * np.cos(2 * np.pi * frequency * time)
    view = qscan(strain + 25 * burst / np.linalg.norm(burst), rate, 5)[0, 1]
    rows, columns = np.nonzero(view > 0.9 * view.max())
    assert np.median(get_view_frequencies()[rows]) == pytest.approx(frequency, rel=0.06)
    assert np.median(get_view_times(1)[columns]) == pytest.approx(offset, abs=0.005 + 1 / frequency)


@settings(max_examples=8)
@given(exponent=st.integers(-200, 200), offset=st.floats(-100, 100))
def test_invariant_to_scale_and_offset(exponent, offset):
    strain = make_noise(10)
    scaled = qscan((strain + offset) * 10.0**exponent, RATE, 5)
    np.testing.assert_allclose(scaled, qscan(strain, RATE, 5), atol=2)


def test_float32_strain_does_not_underflow():
    strain = make_noise(10)
    views = qscan((strain * 1e-23).astype(np.float32), RATE, 5)
    np.testing.assert_allclose(views, qscan(strain, RATE, 5), atol=2)


def test_steep_noise_spectrum_is_whitened():
    lowpass = signal.butter(4, 5, fs=RATE, output="sos")
    strain = make_noise(32) + 1e6 * signal.sosfilt(lowpass, make_noise(32)[::-1])
    rows = qscan(strain, RATE, [8, 12, 16, 20, 24])[:, 3, 20:].reshape(5, 4, -1)
    np.testing.assert_allclose(rows.mean(axis=(0, 2)), 32.3, atol=1.5)


def test_rows_above_the_nyquist_frequency_are_dark():
    views = qscan(make_noise(10, 512), 512, 5)
    assert np.ptp(views[:, :, get_view_frequencies() > 1000]) == 0


def test_view_is_independent_of_other_times():
    strain, times = make_noise(200, 512), [150.3, 4, 70.1, 196, 70.1]
    separate = np.concatenate([qscan(strain, 512, time) for time in times])
    np.testing.assert_array_equal(qscan(strain, 512, times), separate)


def test_all_strain_types_give_equal_views(tmp_path):
    timeseries = pytest.importorskip("gwpy.timeseries")
    strain, start = make_noise(10), 1126259446
    before = strain.copy()
    expected = qscan(strain, RATE, [5.25])
    path = write_gwosc(tmp_path / "strain.hdf5", strain, start)
    series = timeseries.TimeSeries(strain, t0=start, sample_rate=RATE)
    with h5py.File(path) as file:
        for source in (path, str(path), file, series):
            np.testing.assert_array_equal(qscan(source, times=start + 5.25), expected)
            np.testing.assert_array_equal(qscan(source, RATE, 5.25, start_time=0), expected)
    for source in (strain.tolist(), strain.astype(">f8"), np.ma.array(strain)):
        views = qscan(source, series.sample_rate, start + 5.25, start_time=series.t0)
        np.testing.assert_array_equal(views, expected)
    np.testing.assert_array_equal(strain, before)


def test_empty_times_return_empty_array():
    assert qscan(make_noise(10), RATE, []).shape == (0, 4, 140, 170)


def test_distant_gap_only_shortens_whitened_span():
    strain = make_noise(30)
    strain[12 * RATE : 14 * RATE] = np.nan
    separate = [qscan(strain[: 12 * RATE], RATE, 8), qscan(strain[14 * RATE :], RATE, 4)]
    np.testing.assert_array_equal(qscan(strain, RATE, [8, 18]), np.concatenate(separate))


@pytest.mark.parametrize(("start", "stop"), [(26, 27), (26, 26.002), (0, 4), (0, 8), (21, 32)])
def test_zero_filled_dropout_is_a_gap(real_data, start, stop):
    (path,) = (real_data / "strain").glob("*H1*")
    with h5py.File(path) as file:
        strain = file["strain/Strain"][:]
    dropout = slice(start * 4096, round(stop * 4096))
    strain[dropout] = 0
    views = qscan(strain, 4096, 16.42)
    assert views.max() > 200
    strain[dropout] = np.nan
    np.testing.assert_array_equal(views, qscan(strain, 4096, 16.42))


def test_nearby_zeros_raise_unless_gated_or_quantized():
    strain = make_noise(12)
    gated = strain.copy()
    gated[8 * RATE : 10 * RATE] *= 1 - signal.windows.tukey(2 * RATE, 0.5)
    clean = qscan(strain, RATE, 5).ravel()
    for variant in (gated, np.rint(2 * strain).astype(int)):
        assert np.corrcoef(qscan(variant, RATE, 5).ravel(), clean)[0, 1] > 0.8
    strain[8 * RATE : 9 * RATE] = 0
    with pytest.raises(ValueError, match=r"gap \(zeros.* at 8\.0"):
        qscan(strain, RATE, 5)


@pytest.mark.parametrize("time", [8.1, 12, 15.9])
@pytest.mark.parametrize("missing", [np.nan, np.inf, np.ma.masked])
def test_nearby_gap_raises_with_its_time(time, missing):
    strain = np.ma.array(make_noise(30))
    strain[12 * RATE] = missing
    with pytest.raises(ValueError, match=r"gap .* at 12\.0, within 4 s"):
        qscan(strain, RATE, time)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"times": 3.9}, "too near an edge"),
        ({"times": [5, 6.1]}, r"Time 6\.1 .*1 of 2"),
        ({"times": GW150914}, r"runs from 0\.0 to 10\.0.* start_time"),
        ({"times": None}, "times is required"),
        ({"times": [5, np.nan]}, "must be finite"),
        ({"times": [[5]]}, "1-dimensional"),
        ({"times": np.float32(GW150914)}, "float32"),
        ({"times": np.full(MAX_GLITCHES + 1, 5)}, "at most 250,000"),
        ({"sample_rate": None}, "sample_rate is required"),
        ({"sample_rate": 1 / RATE}, "sample_rate must be 256 to"),
        ({"sample_rate": [5, 6]}, "sample_rate must be a number"),
        ({"start_time": np.nan}, "start_time must be finite"),
        ({"normalisation": "max"}, "normalisation"),
        ({"strain": make_noise(10).reshape(2, -1)}, "one channel"),
        ({"strain": make_noise(10) * 1j}, "real numbers"),
        ({"strain": np.ones(10 * RATE)}, "no noise"),
        ({"strain": np.zeros(10 * RATE)}, "no noise"),
        ({"strain": np.exp(-(np.linspace(-500, 500, 10 * RATE) ** 2))}, "no noise"),
    ],
)
def test_invalid_input_raises(overrides, message):
    with pytest.raises(ValueError, match=message):
        qscan(**{"strain": make_noise(10), "sample_rate": RATE, "times": 5} | overrides)


def test_invalid_files_raise(tmp_path):
    path = tmp_path / "strain.hdf5"
    with pytest.raises(FileNotFoundError, match="does not exist"):
        qscan(path, times=5)
    path.write_text("0.1\n0.2\n")
    with pytest.raises(ValueError, match="not an HDF5 file"):
        qscan(path, times=5)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="not a GWOSC strain file"):
        qscan(path, times=5)
    with pytest.raises(ValueError, match="the strain has 2048"):
        qscan(write_gwosc(path, make_noise(10), 0), 4096, 5)


def test_out_of_core_strain_is_read_only_near_times(tmp_path):
    stored = zarr.create_array(tmp_path, data=(strain := make_noise(200, 256)), chunks=(100 * 256,))
    (tmp_path / "c/1").write_bytes(b"unreadable")
    np.testing.assert_array_equal(qscan(stored, 256, 10), qscan(strain, 256, 10))


@pytest.mark.parametrize("separation", [0.002, 0.03, 0.2])
def test_close_gwpy_gates_are_data(separation):
    timeseries = pytest.importorskip("gwpy.timeseries")
    from gwpy.segments import Segment, SegmentList

    series = timeseries.TimeSeries(make_noise(12, 512), sample_rate=512)
    gates = SegmentList([Segment(8, 8.25), Segment(8.25 + separation, 8.75)])
    gated = qscan(series.mask(gates, const=0), times=5)
    assert np.corrcoef(gated.ravel(), qscan(series, times=5).ravel())[0, 1] > 0.8
    series.value[8 * 512 : 4224] = series.value[4224 + round(separation * 512) : 4480] = 0
    with pytest.raises(ValueError, match="not a tapered gate"):
        qscan(series, times=5)


def test_untapered_sample_between_gwpy_gates_is_not_a_glitch():
    timeseries = pytest.importorskip("gwpy.timeseries")
    from gwpy.segments import Segment, SegmentList

    strain = make_noise(12, 512) + 1e3 * np.cos(2 * np.pi * np.arange(12 * 512) / 512)
    gates = SegmentList([Segment(5.5, 5.9723), Segment(6.0023, 6.5)])
    gated = timeseries.TimeSeries(strain, sample_rate=512).mask(gates, const=0)
    before = gated.value.copy()
    assert abs(before[6 * 512 + 1]) > 900
    view = qscan(gated, times=6)[0, 0]
    assert view[get_view_frequencies() > 50].max() < 30
    np.testing.assert_array_equal(gated.value, before)


def test_astropy_units_and_times_are_converted():
    units = pytest.importorskip("astropy.units")
    from astropy.table import Column
    from astropy.time import Time, TimeDelta

    strain, start = make_noise(12), Time(1126259446, format="gps")
    expected = qscan(strain, RATE, 6)
    for times in (
        6000 * units.ms,
        [0.1 * units.min],
        Column([0.1], unit="min"),
        TimeDelta(6 * units.s),
    ):
        np.testing.assert_array_equal(qscan(strain, 2.048 * units.kHz, times), expected)
    np.testing.assert_array_equal(qscan(strain, RATE, 66, start_time=1 * units.min), expected)
    views = qscan(strain, RATE, Time(start + 6 * units.s, format="isot"), start_time=start)
    np.testing.assert_array_equal(views, expected)
    with pytest.raises(ValueError, match="times must be convertible to s"):
        qscan(strain, RATE, 6 * units.Hz)
    with pytest.raises(ValueError, match="dtype timedelta64"):
        qscan(strain, RATE, np.timedelta64(6, "ms"))


def test_result_is_independent_of_n_jobs(monkeypatch):
    strain, times = make_noise(100, 512), [90, 8, 9, 50]
    expected = qscan(strain, 512, times, n_jobs=1)
    monkeypatch.setattr(_qscan, "MIN_PARALLEL_GLITCHES", 1)
    monkeypatch.setattr(_qscan, "TIMES_PER_TASK", 1)
    with parallel_config("threading"):
        np.testing.assert_array_equal(qscan(strain, 512, times, n_jobs=2), expected)
        strain[91 * 512] = np.nan
        with pytest.raises(ValueError, match="has a gap"):
            qscan(strain, 512, [*range(8, 14), 90], n_jobs=2)
