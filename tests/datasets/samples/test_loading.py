import h5py
import numcodecs
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from skdimred.datasets import GlitchDataWarning, load_samples

pytestmark = pytest.mark.filterwarnings("error::skdimred.datasets.GlitchDataWarning")

TRIGGERS = (
    ",GPStime,snr,centroid,id,ifo,label,event_id,note\n"
    "0,1134827651.875,40.1,1601.25,007,h1,Blip,81,loud\n"
    "4,1134163932.125,38.25,2965,12e45,L1,,82,\n"
)
VIEWS = np.arange(8, dtype=np.uint8).reshape(2, 4, 1, 1) * np.ones((140, 170), np.uint8)


@pytest.fixture
def write_file(tmp_path):
    def write_file(content=None, **arrays):
        path = tmp_path / ("data.npz" if arrays else "data.csv")
        np.savez(path, **arrays) if arrays else path.write_text(content)
        return path

    return write_file


@pytest.mark.parametrize("text", [TRIGGERS, TRIGGERS.replace(",", ";").replace(".", ",")])
def test_features_are_separated_from_metadata(write_file, text):
    samples = load_samples(write_file(text))
    assert samples.feature_names == ["snr", "centroid"]
    assert samples.data.tolist() == [[40.1, 1601.25], [38.25, 2965]]
    assert list(samples.ids) == ["007", "12e45"]
    assert list(samples.target) == ["Blip", None]
    assert list(samples.metadata["detector"]) == ["H1", "L1"]
    assert list(samples.metadata["gps_time"]) == [1134827651.875, 1134163932.125]


def test_columns_follow_order_of_features(write_file):
    samples = load_samples(write_file(TRIGGERS), features=["Centroid", "event_id"])
    assert samples.data.tolist() == [[1601.25, 81], [2965, 82]]
    assert list(samples.metadata["snr"]) == [40.1, 38.25]


@given(arrays(float, (3, 2), elements=st.floats(-1e9, 1e9)), st.sampled_from(["csv", "npy", "npz"]))
def test_headerless_numbers_load_equally_in_every_format(tmp_path_factory, X, suffix):
    path = tmp_path_factory.getbasetemp() / f"bare.{suffix}"
    writers = {"csv": lambda *args: np.savetxt(*args, delimiter=","), "npy": np.save}
    writers.get(suffix, np.savez)(path, X)
    samples = load_samples(path, labels=pd.DataFrame({"id": [2], "label": ["Blip"]}))
    np.testing.assert_array_equal(samples.data, X)
    assert dict(zip(samples.ids, samples.target, strict=True)) == {
        "0": None,
        "1": None,
        "2": "Blip",
    }


@pytest.mark.parametrize(
    ("options", "first"), [({}, "column 1"), ({"header": "a b", "fmt": "%9.3f"}, "a")]
)
def test_space_delimited_numbers(tmp_path, options, first):
    np.savetxt(tmp_path / "data.txt", X := [[1.125, -2], [30, 4.5]], **options)
    samples = load_samples(tmp_path / "data.txt")
    assert samples.data.tolist() == X
    assert samples.feature_names[0] == first


@pytest.mark.parametrize(
    ("text", "features", "gps_time"),
    [
        ("time,tstart,snr\n1200000000.5,1200000000,8\n", ["snr"], 1200000000.5),
        ("peak_time,peak_time_ns,snr\n1200000000,500000000,8\n", ["snr"], 1200000000.5),
        ("time,frequency\n3.5,1420000000\n", ["time", "frequency"], np.nan),
    ],
)
def test_gps_times_are_not_features(write_file, text, features, gps_time):
    samples = load_samples(write_file(text))
    assert samples.feature_names == features
    np.testing.assert_array_equal(samples.metadata["gps_time"], [gps_time])


@pytest.mark.parametrize(
    "labels", [{"12e45": "A"}, pd.Series({"12e45": "A"}), {"id": ["12e45"], "label": ["A"]}]
)
def test_labels_as_mapping_or_series(write_file, labels):
    assert list(load_samples(write_file(TRIGGERS), labels=labels).target) == ["Blip", "A"]


@pytest.mark.parametrize("labels", [["Blip", "A"], np.array(["Blip", "A"])])
def test_labels_without_ids_raise(write_file, labels):
    with pytest.raises((TypeError, FileNotFoundError), match="a dict from id to class"):
        load_samples(write_file(TRIGGERS), labels=labels)


@pytest.mark.parametrize(
    ("columns", "message", "label"),
    [
        ({"kind": "A"}, "gives no classes. If they are in 'kind'", None),
        ({"lable": 3}, "gives no classes. If they are in 'lable'", None),
        ({"ml_label": "A", "label": ""}, "'label' is empty, so .* 'ml_label'", "A"),
    ],
)
def test_missing_or_empty_label_column_warns(write_file, columns, message, label):
    with pytest.warns(GlitchDataWarning, match=message):
        samples = load_samples(
            write_file(TRIGGERS), labels=pd.DataFrame({"id": ["12e45"], **columns})
        )
    assert list(samples.target) == ["Blip", label]


def test_npz_with_classes_ids_and_metadata(write_file):
    ids = np.array([b"1262374890.187500000", b"b"])
    path = write_file(X=VIEWS, y=np.array([3, -1]).astype(np.uint8), id=ids, snr=[7.5, 9])
    samples = load_samples(path, durations=[4, 1])
    assert samples.data[:, :, 0, 0].tolist() == [[3, 1], [7, 5]]
    assert samples.durations == (4, 1)
    assert list(samples.target) == ["3", None]
    np.testing.assert_array_equal(samples.metadata["gps_time"], [1262374890.1875, np.nan])
    assert list(samples.metadata["snr"]) == [7.5, 9]


def test_later_tables_override_and_own_labels_can_be_ignored(write_file):
    first = pd.DataFrame({"id": ["007", "12e45"], "label": [None, "A"], "q": [1, 2]})
    second = pd.DataFrame({"id": ["12e45"], "label": ["B"], "q": [5]})
    with pytest.warns(GlitchDataWarning, match="the table's B overrides"):
        samples = load_samples(write_file(TRIGGERS), labels=[first, second], own_labels=False)
    assert list(samples.target) == [None, "B"]
    assert samples.metadata["q"].to_numpy().tolist() == [1, 5]
    assert samples.metadata["q"].dtype == float


def test_class_name_variants_are_merged(write_file):
    variants = ["Koi_Fish", "Koi_Fish", "koi  fish", "Koi_Fish.", "\uff2boi_Fish", "A+", "A-"]
    labels = pd.DataFrame({"id": range(7), "label": variants})
    with pytest.warns(GlitchDataWarning, match="Koi_Fish: this class includes 'koi  fish'"):
        samples = load_samples(write_file(X=np.eye(7)), labels=[labels[["id"]], labels])
    assert list(samples.target) == ["Koi_Fish"] * 5 + ["A+", "A-"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n3,#REF!\n", {}, r"'#REF!' \(line 3, column 'b'\) is not a number"),
        ("a,b\n1,2\n3,inf\n", {}, "'b' is infinite on line 3"),
        ("id,label\na,b\n", {}, "no column of numbers"),
        ("id,a\nx,1\nx,2\n", {}, "several rows have the id 'x'"),
        ("id,a\nx,1\n,2\n", {}, "1 of the 2 rows have no id"),
        ("a,b\n1,2\n", {"features": ["c"]}, "no column 'c'"),
        ("a,b\n1,2\n", {"durations": 4}, "is a table"),
        ({"X": np.eye(2)}, {"features": ["c"]}, "is not a table"),
        ({"X": np.eye(2)}, {"durations": 4}, "has no durations"),
        ({"X": VIEWS}, {"durations": 8}, "has views of 0.5 s, 1 s, 2 s, 4 s, not 8 s"),
        ({"X": VIEWS, "durations": [1]}, {}, "seconds for its 4 views"),
        ({"X": np.ones(3)}, {}, "must hold rows of real numbers"),
        ({"a": np.eye(2), "b": np.eye(2)}, {}, "needs an array named X. It has: a, b"),
        ({"X": np.eye(2), "y": [1, 2, 3]}, {}, r"2 rows, but y has shape \(3,\)"),
        ({"X": np.eye(2), "y": np.array(["a", None])}, {}, "holds Python objects"),
    ],
)
def test_invalid_input_raises(write_file, content, options, message):
    path = write_file(**content) if isinstance(content, dict) else write_file(content)
    with pytest.raises(ValueError, match=message):
        load_samples(path, **options)


@pytest.mark.parametrize("length", [0, 20, 150])
@pytest.mark.parametrize(
    ("name", "save"), [("truncated.npy", np.save), ("truncated.npz", np.savez)]
)
def test_truncated_arrays(tmp_path, name, save, length):
    save(path := tmp_path / name, np.eye(9))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{name} is truncated"):
        load_samples(path)


def test_object_array_is_not_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="holds Python objects"):
        load_samples(tmp_path / "objects.npy")


@pytest.mark.parametrize("name", ["glitches.h5", "glitches.zarr"])
def test_hdf5_and_zarr_stay_out_of_core_when_views_are_selected(name, tmp_path):
    X = np.random.default_rng(0).integers(256, size=(3, 4, 140, 170), dtype=np.uint8)
    columns = {"y": ["Blip", "", "Tomte"], "id": ["007", "é", "c"]}
    if name.endswith("h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.update({"X": X, "snr": [7.5, 8, 9], **columns})
    else:
        texts = {key: np.array(values, "T") for key, values in columns.items()}
        zarr.save_group(tmp_path / name, X=X, snr=np.array([7.5, 8, 9]), **texts)
    samples = load_samples(tmp_path / name, durations=[4, 1])
    assert not isinstance(samples.data, np.ndarray)
    np.testing.assert_array_equal(samples.data, X[:, [3, 1]])
    assert samples.ids.tolist() == columns["id"]
    assert samples.target.tolist() == ["Blip", None, "Tomte"]
    assert samples.metadata["snr"].tolist() == [7.5, 8, 9]


def test_oversized_arrays_raise_before_reading(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "X", shape=(10**11, 140, 170), chunks=(1, 140, 170), dtype="u1")
    with pytest.raises(ValueError, match="the limits are"):
        load_samples(tmp_path / "X")
    monkeypatch.setattr("skdimred.datasets._samples.arrays.MAX_NPZ_BYTES", 10**4)
    np.savez_compressed(tmp_path / "X.npz", X=np.zeros((100, 100)))
    with pytest.raises(MemoryError, match="over the limit"):
        load_samples(tmp_path / "X.npz")


def test_zarr_text_is_not_unpickled(tmp_path):
    group = zarr.create_group(tmp_path, zarr_format=2)
    group["X"] = np.eye(2)
    group.create_array("id", shape=(2,), dtype=str, compressors=numcodecs.Pickle())[:] = ["a", "b"]
    with pytest.raises(ValueError, match="holds Python objects"):
        load_samples(tmp_path)


def test_records_and_ragged_lists_in_hdf5_are_not_metadata(tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file.update(X=np.eye(2), snr=[7, 8], records=np.zeros(2, "f4,i4"))
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
    metadata = load_samples(tmp_path / "X.h5").metadata
    assert list(metadata.dropna(axis=1)) == ["snr"]


def test_missing_table_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_samples(tmp_path / "none.csv", features=["snr"])


def test_blank_class_keeps_own_label_and_is_reported():
    table = pd.DataFrame({"id": list("abcd"), "x": 1.5, "label": ["Blip", "Blip", None, "Blip"]})
    with pytest.warns(GlitchDataWarning, match="no class for 1 labelled .* such as b. To remove"):
        samples = load_samples(table, labels={"a": "Blip", "b": "", "c": ""})
    assert samples.target.tolist() == ["Blip", "Blip", None, "Blip"]
