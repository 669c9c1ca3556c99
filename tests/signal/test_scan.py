import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

from skdimred.datasets import load_samples
from skdimred.signal import _files, _scan, qscan, scan_strain

START = 1200000000


@pytest.fixture
def strain_path(tmp_path, make_strain, write_gwosc):
    return write_gwosc(tmp_path / "strain.hdf5", make_strain(16, [8]), START)


def get_offsets(table):
    return (table["gps_time"] - START).round(1).tolist()


def get_reasons(glitches):
    return dict(zip(get_offsets(glitches.skipped), glitches.skipped["reason"], strict=True))


def test_finds_only_gw150914_in_both_detectors(real_data):
    triggers = scan_strain(real_data / "strain").metadata
    assert triggers["detector"].tolist() == ["H1", "L1"]
    np.testing.assert_allclose(triggers["gps_time"] - 1126259462.42, 0, atol=0.02)


def test_files_are_one_series_read_in_bounded_blocks(
    tmp_path, make_strain, write_gwosc, monkeypatch
):
    offsets = [57, 100, 448, 890]  # The boundaries of a block, a file and a task.
    strain = make_strain(900, offsets, rate=256, frequency=50)
    paths = [
        write_gwosc(tmp_path / f"{a}.h5", strain[a * 256 : b * 256], START + a, rate=256)
        for a, b in [(400, 900), (0, 100), (100, 450)]
    ]
    sizes, read = [], _files.Stream.__getitem__

    def record_read(stream, key):
        sizes.append(len(samples := read(pickle.loads(pickle.dumps(stream)), key)))
        return samples

    monkeypatch.setattr(_files.Stream, "__getitem__", record_read)
    glitches = scan_strain(paths, n_jobs=1)
    assert get_offsets(glitches.metadata) == offsets
    assert glitches.searched.to_numpy().tolist() == [["H1", START + 1, START + 899]]
    assert max(sizes) <= 576 * 256
    expected = qscan(strain, 256, glitches.metadata["gps_time"], start_time=START)
    np.testing.assert_array_equal(glitches.data, expected)


def test_result_is_independent_of_n_jobs(tmp_path, make_strain, write_gwosc, monkeypatch):
    path = write_gwosc(tmp_path / "strain.h5", make_strain(30, [6, 12, 18, 24]), START)
    expected = scan_strain(path, n_jobs=1)
    monkeypatch.setattr(_scan, "TIMES_PER_TASK", 1)
    monkeypatch.setattr(_scan, "_MIN_PARALLEL_TASKS", 1)
    with parallel_config("threading"):
        actual = scan_strain(path, n_jobs=2)
    assert len(actual.ids) == 4
    np.testing.assert_array_equal(actual.data, expected.data)


def test_triggers_near_edges_and_gaps_are_skipped(tmp_path, make_strain, write_gwosc):
    strain = make_strain(70, [2, 10, 18, 30, 43, 55, 67])
    strain[20 * 512 : 21 * 512], strain[40 * 512 : 41 * 512] = np.nan, 0
    glitches = scan_strain(write_gwosc(tmp_path / "a.h5", strain, START), tmp_path / "out")
    assert get_reasons(glitches) == {2: "edge", 18: "gap", 43: "gap", 67: "edge"}
    assert get_offsets(glitches.metadata) == [10, 30, 55]
    expected = qscan(strain, 512, glitches.metadata["gps_time"], start_time=START)
    loaded = load_samples(tmp_path / "out")
    np.testing.assert_array_equal(glitches.data, expected)
    np.testing.assert_array_equal(np.asarray(loaded.data), expected)
    assert loaded.ids.tolist() == glitches.ids.tolist()
    pd.testing.assert_frame_equal(
        loaded.metadata[list(glitches.metadata)], glitches.metadata, check_dtype=False, rtol=1e-15
    )


def test_table_triggers_are_skipped_with_a_reason(tmp_path, strain_path, write_gwosc):
    constant = write_gwosc(tmp_path / "constant.h5", np.ones(10 * 512), START + 1000)
    triggers = pd.DataFrame({"time": START + np.array([500, 8, 8, 1005, 4, 3.9, 9])})
    triggers["ifo"] = ["H1"] * 6 + ["L1"]
    glitches = scan_strain([strain_path, constant], triggers=triggers)
    assert glitches.ids.tolist() == [f"H1_{START + 4}.000", f"H1_{START + 8}.000"]
    assert get_reasons(glitches) == {
        3.9: "edge",
        8: "duplicate id",
        500: "no strain",
        1005: "no noise",
        9: "no strain",
    }


def test_masks_exclude_data_and_injections(tmp_path, make_strain, write_gwosc):
    failed = {"CBC_CAT1": [20], "NO_BURST_HW_INJ": [31], "BURST_CAT2": [40]}
    failed["NO_CW_HW_INJ"] = slice(None)
    offsets = [10, 17, 20.5, 30, 40.5]
    path = write_gwosc(tmp_path / "a.h5", make_strain(50, offsets), START, failed=failed)
    glitches = scan_strain(path)
    assert get_offsets(glitches.metadata) == [10, 40.5]
    assert get_reasons(glitches) == {17: "fails CBC_CAT1", 30: "fails NO_BURST_HW_INJ"}
    assert (glitches.searched.iloc[:, 1:] - START).to_numpy().tolist() == [[1, 19], [22, 49]]
    assert get_offsets(scan_strain(path, require="burst_cat2").metadata) == offsets[:-1]
    assert get_offsets(scan_strain(path, require=[]).metadata) == offsets


@pytest.mark.parametrize("suffix", [".h5", ".gwf"])
def test_gwpy_formats_match_gwosc(tmp_path, make_strain, write_gwosc, suffix):
    timeseries = pytest.importorskip("gwpy.timeseries")
    pytest.importorskip("lalframe")
    strain, mask = make_strain(20, [6, 14]), np.where(np.arange(20) == 14, 30, 31).astype("u4")
    path = tmp_path / f"strain{suffix}"
    channels = {"H1:STRAIN": (strain, 512), "H1:AUX": (strain[::2], 256), "H1:X_INJMASK": (mask, 1)}
    timeseries.TimeSeriesDict(
        (name, timeseries.TimeSeries(values, t0=START, sample_rate=rate, name=name, channel=name))
        for name, (values, rate) in channels.items()
    ).write(path)
    glitches = scan_strain(path, channel="H1:STRAIN")
    assert get_reasons(glitches) == {14: "fails NO_CBC_HW_INJ"}
    expected = scan_strain(write_gwosc(tmp_path / "gwosc.h5", strain, START))
    np.testing.assert_array_equal(glitches.data, expected.data[:1])
    for channel, message in [
        (None, "specify a channel. Its channels are H1:AUX, H1:STRAIN"),
        ("H1:OTHER", "it has no H1:OTHER"),
        (["H1:STRAIN", "H1:AUX"], "one channel per detector"),
        (["H1:STRAIN", "L1:STRAIN"], "None of the strain files has the channel L1:STRAIN"),
    ]:
        with pytest.raises(ValueError, match=message):
            scan_strain(path, channel=channel)


def test_truncated_gwf_raises(tmp_path, make_strain):
    timeseries = pytest.importorskip("gwpy.timeseries")
    pytest.importorskip("lalframe")
    path = tmp_path / "strain.gwf"
    timeseries.TimeSeries(make_strain(16), t0=START, sample_rate=512, name="H1:X").write(path)
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(ValueError, match="truncated, corrupt or not a GWF file"):
        scan_strain(path)


def test_lists_and_caches_name_strain_files(tmp_path, strain_path):
    path = tmp_path / "files.lcf"
    path.write_text(f"# H1\nstrain.hdf5\n\nH STRAIN {START} 16 file://localhost{strain_path}\n")
    assert _files.list_strain_files([path, tmp_path]) == [strain_path]
    path.write_text("missing.h5")
    with pytest.raises(FileNotFoundError, match=r"lists 'missing\.h5'"):
        scan_strain(path)


def test_scan_without_triggers_writes_empty_output(tmp_path, strain_path):
    assert scan_strain(strain_path, tmp_path / "out", snr=100).data.shape == (0, 4, 140, 170)
    assert pd.read_csv(tmp_path / "out/triggers.csv").empty


def test_output_is_replaced_only_on_request_and_success(tmp_path, strain_path):
    out = tmp_path / "out"
    scan_strain(strain_path, out)
    (out / "notes.txt").write_text("notes")
    before = {path: path.read_bytes() for path in out.iterdir()}
    for options, message in [
        ({}, "already holds a scan"),
        ({"overwrite": True, "triggers": out / "triggers.csv"}, "is an input"),
        ({"overwrite": True, "require": "CAT9"}, "CAT9 is not in the H1 file.* DATA, CBC_CAT1"),
    ]:
        with pytest.raises((FileExistsError, ValueError), match=message):
            scan_strain(strain_path, out, **options)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert len(scan_strain(strain_path, out, snr=100, overwrite=True).data) == 0
    assert set(out.iterdir()) == set(before)
    (out / "glitches.h5").unlink()
    with pytest.raises(FileExistsError, match="not from a scan"):
        scan_strain(strain_path, out, overwrite=True)


def test_invalid_input_raises(tmp_path, strain_path, write_gwosc):
    (tmp_path / "text.h5").write_text("0.1")
    (tmp_path / "truncated.h5").write_bytes(strain_path.read_bytes()[:5000])
    h5py.File(tmp_path / "empty.h5", "w").close()
    write_gwosc(tmp_path / "slow.h5", np.ones(256), START + 16, rate=256)
    for name, message in [
        ("text.h5", "neither an HDF5 file nor"),
        ("truncated.h5", r"Cannot scan .*truncated\.h5"),
        ("empty.h5", "neither GWOSC's strain/Strain nor"),
        ("slow.h5", "have 512 and 256 Hz"),
    ]:
        with pytest.raises(ValueError, match=message):
            scan_strain([strain_path, tmp_path / name], tmp_path / "out")
    with pytest.raises(ValueError, match="strain of H1, not L1:STRAIN"):
        scan_strain(strain_path, channel="L1:STRAIN")
    with pytest.raises(ValueError, match="snr must be at least 5"):
        scan_strain(strain_path, snr=4)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == []
