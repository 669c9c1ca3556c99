import h5py
import numpy as np
import pandas as pd
import pytest

from skdimred.signal._trigger_tables import read_triggers

START = 1200000000
TILES = pd.DataFrame(
    {
        "time": START + np.array([10.5, 10.55, 20.25]),
        "frequency": [50.0, 60, 70],
        "snr": [6.0, 9, 7],
    }
).assign(tstart=lambda tiles: tiles["time"] - 0.05, tend=lambda tiles: tiles["time"] + 0.05)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["triggers"] = TILES.to_records(index=False)


def write_root(path):
    with pytest.importorskip("uproot").recreate(path) as file:
        file.mktree("triggers", dict.fromkeys(TILES, "f8")).extend(dict(TILES.items()))


def write_omicron_print(path):
    header = "raw triggers\npeak time [GPS]\npeak frequency [Hz]\nSNR [-]"
    np.savetxt(path, TILES[["time", "frequency", "snr"]], "%.4f", header=header, newline=" \n")


def write_xml(path):
    pytest.importorskip("igwn_ligolw")
    columns = {"peak_time": [START + 10, START + 20], "peak_time_ns": [550_000_000, 250_000_000]}
    table = pytest.importorskip("gwpy.table").EventTable(
        columns | {"peak_frequency": [60.0, 70], "snr": [9.0, 7], "ifo": ["L1", "L1"]}
    )
    table.write(path, format="ligolw", tablename="sngl_burst")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("L1-OMICRON.h5", write_hdf5),
        ("L1-OMICRON.root", write_root),
        ("L1-OMICRON.txt", write_omicron_print),
        ("L1-OMICRON.csv", lambda path: TILES.to_csv(path, sep=";", decimal=",", index=False)),
        ("omicron.xml.gz", write_xml),
    ],
)
def test_omicron_formats_give_clustered_triggers(tmp_path, name, write):
    write(tmp_path / name)
    triggers = read_triggers([tmp_path / name], ["H1", "L1"], None)
    np.testing.assert_allclose(triggers["gps_time"] - START, [10.55, 20.25], atol=1e-6)
    columns = ["detector", "peak_frequency", "snr"]
    assert triggers[columns].to_numpy().tolist() == [["L1", 60, 9], ["L1", 70, 7]]


def test_other_tables_keep_their_rows_and_ids(tmp_path):
    path = tmp_path / "gravity_spy.csv"
    path.write_text("event_time,ifo,snr,gravityspy_id\n10.5,l1,8,0012\n10.6,H1,9,\n11,H1,7,abc\n")
    triggers = read_triggers([path], ["H1"], 7.5).fillna({"id": ""})
    assert triggers[["id", "detector"]].to_numpy().tolist() == [["0012", "L1"], ["", "H1"]]
    assert len(read_triggers([TILES.rename(columns={"tstart": "start_time"})], ["H1"], None)) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TILES.drop(columns="time"), "needs a column named gps_time"),
        (TILES.astype("f4"), "'time'.* float32"),
        (TILES.assign(time=np.nan), "must be finite"),
        (TILES, "needs a detector or ifo"),
        (TILES.assign(ifo="H1").drop(columns="snr"), "no snr column"),
    ],
)
def test_invalid_table_raises(table, message):
    with pytest.raises(ValueError, match=message):
        read_triggers([table], ["H1", "L1"], 7)
