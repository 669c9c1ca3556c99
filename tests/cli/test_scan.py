import shlex
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from skdimred.cli._commands import commands
from skdimred.datasets import load_samples

TABLE = """id,known_class,label,detector,gps_time,start_time,end_time
a,Koi_Fish,,H1,100.5,100.2504,101.0004
b,Koi_Fish,Blip,H1,200,,
c,Blip,Koi_Fish,H1,101.3,,
d,Koi_Fish,,L1,300,,
e,,Koi_Fish,H1,400,,
"""


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text(TABLE)


def run_command(line, *, exit_code=0):
    result = CliRunner().invoke(commands, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_scan_summarises_and_its_times_reach_segments():
    strain = np.random.default_rng(0).normal(size=16 * 512)
    strain[[2 * 512, 8 * 512]] += 40
    with h5py.File("L-L1_TEST-1000-16.hdf5", "w") as file:
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xstart=1000, Xspacing=1 / 512)
    assert run_command("scan L-L1_TEST-1000-16.hdf5 --out out -q").splitlines() == [
        "Searched: 14 s of L1",
        "Glitches: 1, in out",
        f"Skipped: edge (1); see {Path('out/skipped.csv')}",
    ]
    output = run_command("scan L-L1_TEST-1000-16.hdf5 --triggers out/triggers.csv --out copy -q")
    assert output == "Glitches: 1, in copy\n"

    Path("labels.csv").write_text("id,label\nL1_1008.000,Blip\n")
    command = "segments labels.csv --class Blip --out veto.txt"
    assert "has no gps_time" in run_command(command, exit_code=1)
    pd.read_csv("out/triggers.csv").assign(label="Blip").to_csv("labels.csv", index=False)
    run_command(command)
    assert np.loadtxt("veto.txt").mean() == pytest.approx(1008, abs=0.1)


def test_segments_prefer_labels_and_are_readable_by_gwpy():
    run_command("segments table.csv --class Koi_Fish --detector h1 --out veto.txt")
    assert Path("veto.txt").read_text() == "100.000 101.550\n399.750 400.250\n"
    segments = pytest.importorskip("gwpy.segments").SegmentList.read("veto.txt", format="segwizard")
    assert float(abs(segments)) == pytest.approx(2.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--class Koi_Fish", "from H1 and L1. Select one detector with --detector"),
        ("--class Tomte", "The classes are: Blip, Koi_Fish."),
        ("--class Blip --detector L1", "No glitch of Blip is from detector L1"),
    ],
)
def test_segments_errors_write_nothing(options, message):
    assert message in run_command(f"segments table.csv {options} --out veto.txt", exit_code=1)
    assert list(Path().iterdir()) == [Path("table.csv")]


def test_empty_scan_is_reported_as_having_no_glitches():
    with h5py.File("L-L1_TEST-1000-16.hdf5", "w") as file:
        file["strain/Strain"] = np.random.default_rng(0).normal(size=16 * 512)
        file["strain/Strain"].attrs.update(Xstart=1000, Xspacing=1 / 512)
    assert "Glitches: 0" in run_command("scan L-L1_TEST-1000-16.hdf5 --out out -q")
    with pytest.raises(ValueError, match="has no glitches"):
        load_samples("out")
