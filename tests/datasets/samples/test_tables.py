import astropy.table
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skdimred.datasets import GlitchDataWarning, load_samples

pytestmark = pytest.mark.filterwarnings("error::skdimred.datasets.GlitchDataWarning")

SNR = np.random.default_rng(0).uniform(8, 50, 40)
STATES = "a,state,note\n1.5,on,w\n2.5,off,x\n3.5,on,y\n4.5,off,z\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, **options):
        (tmp_path / "data.csv").write_text(text)
        return load_samples(tmp_path / "data.csv", **options)

    return load_text


@pytest.mark.parametrize("name", ["index", "Unnamed: 0", "Unnamed: 0.1", "Row No.", "#"])
def test_named_row_counter_is_not_a_feature(name):
    assert load_samples(pd.DataFrame({"snr": SNR[:3], name: [7, 2, 9]})).feature_names == ["snr"]


@pytest.mark.parametrize(
    "counter",
    [np.arange(40) + 1001, np.arange(40.0)[::-1] ** 2, np.arange(40) % 20, np.argsort(SNR)],
    ids=["consecutive", "filtered", "concatenated", "shuffled"],
)
def test_running_number_is_reported_and_can_be_requested(counter):
    frame = pd.DataFrame({"trigger": counter, "snr": SNR})
    with pytest.warns(GlitchDataWarning, match="'trigger' is metadata.* running number"):
        assert load_samples(frame).feature_names == ["snr"]
    assert load_samples(frame, exclude_features="trigger").feature_names == ["snr"]
    assert load_samples(frame, features=frame.columns).feature_names == ["trigger", "snr"]


def test_sorted_or_integer_measurements_are_features():
    frame = pd.DataFrame({"index": np.sort(SNR), "count": np.sort(SNR.astype(int) // 3)})
    assert load_samples(frame).feature_names == ["index", "count"]


def test_labels_are_joined_to_sample_id(load_text):
    samples = load_text("sample_id,f\n1,.1\n2,.2\n3,.3\n", labels={1: "first", 2: "second"})
    assert list(samples.target) == ["first", "second", None]


def test_join_to_row_numbers_is_reported_if_a_column_also_matches(load_text):
    with pytest.warns(GlitchDataWarning, match="row numbers.* 'event_id'"):
        load_text("event_id,f\n1,.1\n2,.2\n3,.3\n", labels={1: "first"})


def test_float_and_integer_labels_are_one_class(load_text):
    samples = load_text("id,f,label\na,.1,1.0\nb,.2,2.0\nc,.3,\n", labels={"c": 1})
    assert list(samples.target) == ["1.0", "2.0", "1.0"]


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("a,b,y\n.1,.2,0\n.3,.4,-1\n", ["0", None]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", ["setosa"] * 2),
    ],
)
def test_inferred_label_column_is_reported(load_text, text, target):
    with pytest.warns(GlitchDataWarning, match="the classes are read from"):
        samples = load_text(text)
    assert (samples.data.shape, list(samples.target)) == ((2, 2), target)


@pytest.mark.parametrize("text", ["x,y\n1,2\n3,4\n", "a,y\n1,2.5\n3,4\n"])
def test_coordinate_or_continuous_y_is_a_feature(load_text, text):
    assert load_text(text).feature_names[1] == "y"


def test_numeric_column_names(load_text):
    assert load_text("id,label,400,410\na,x,.1,.2\nb,y,.2,.3\n").feature_names == ["400", "410"]


def test_identifiers_stay_text(load_text):
    text = "snr,room,serial\n7.5,007,1234567890123456781\n8.5,012,1234567890123456782\n"
    with pytest.warns(GlitchDataWarning, match="'serial' is metadata"):
        samples = load_text(text)
    assert samples.feature_names == ["snr"]
    assert samples.metadata.loc[1, ["room", "serial"]].tolist() == ["012", "1234567890123456782"]


def test_column_with_units_is_reported(load_text):
    with pytest.warns(GlitchDataWarning, match="'30 Hz' is not a number"):
        load_text("snr,freq\n7.5,30 Hz\n8.5,41 Hz\n")


def test_missing_values_are_nan_and_empty_rows_are_left_out(load_text):
    with pytest.warns(
        GlitchDataWarning, match=r"'b' is missing \(NaN\) in 2 rows, first on line 2"
    ):
        samples = load_text("a,b,label\n1,NA,x\n,,y\n3,4,z\n")
    assert_array_equal(samples.data, [[1, np.nan], [3, 4]])
    assert (list(samples.ids), list(samples.target)) == (["0", "2"], ["x", "z"])
    assert samples.left_out[["id", "reason"]].to_numpy().tolist() == [
        ["1", "line 3 has no feature values"]
    ]


def test_categorical_column_is_a_feature_only_on_request(load_text):
    with pytest.warns(GlitchDataWarning, match="'state' is metadata.* categorical") as caught:
        assert load_text(STATES).feature_names == ["a"]
    assert "note" not in str(caught[0].message)
    samples = load_text(STATES, categorical_features=["state"])
    assert samples.feature_names == ["a", "state=off", "state=on"]
    assert samples.data[:2].tolist() == [[1.5, 0, 1], [2.5, 1, 0]]


def test_feature_names_select_same_columns_from_later_table(load_text):
    names = load_text(STATES, categorical_features=["state"]).feature_names
    with pytest.warns(GlitchDataWarning, match="not a feature in 1 rows, first 'idle' on line 3"):
        samples = load_text("State,a\non,1\nidle,2\n,3\n", features=names)
    assert_array_equal(samples.data, [[1, 0, 1], [2, 0, 0], [3, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (STATES, {"categorical_features": ["note"]}, "4 distinct values in 4 cells"),
        (STATES, {"features": ["state"]}, "'state' contains text"),
        (STATES, {"exclude_features": ["b"]}, "no column 'b'"),
        ("a,label\n1,x\n2,x\n", {"categorical_features": ["label"]}, "ids or classes"),
        ("a,b\n1,\n2,\n", {"features": ["b"]}, "every feature value is missing"),
    ],
)
def test_invalid_feature_options_raise(load_text, text, options, message):
    with pytest.raises(ValueError, match=message):
        load_text(text, **options)


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table, astropy.table.Table])
def test_data_frames_as_samples_and_labels(make_table):
    ids = [2**62 + 1, 2**62 + 2]
    labels = make_table({"id": ids[1:], "label": ["Blip"]})
    samples = load_samples(make_table({"id": ids, "snr": [7.5, 1.234]}), labels=labels)
    assert samples.data.tolist() == [[7.5], [1.234]]
    assert (list(samples.ids), list(samples.target)) == (list(map(str, ids)), [None, "Blip"])


def test_parquet(tmp_path):
    columns = {"snr": [7.5, 8], "label": [1, None], "run_id": [2**62 + 1, None], "v": [[1, 2], []]}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "data.parquet")
    samples = load_samples(path)
    assert (samples.data.tolist(), list(samples.target)) == ([[7.5], [8]], ["1", None])
    assert samples.metadata["run_id"][0] == str(2**62 + 1)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"data\.parquet is corrupt"):
        load_samples(path)
