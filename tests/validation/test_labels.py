import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred._validation.labels import encode_labels

LABEL_FORMATS = {
    "integers": [7, -1, 3, 7],
    "floats": np.array([7, np.nan, 3, 7]),
    "wrapped uint8": np.array([7, -1, 3, 7]).astype(np.uint8),
    "wrapped column": pd.Series([7, -1, 3, 7]).astype(np.uint8),
    "failed lookup": ["b", "#N/A", "a", "b"],
    "masked": np.ma.array([7, 3, 3, 7], mask=[0, 1, 0, 0]),
    "mixed list": ["b", -1, "a", "b"],
    "text array": np.array(["b", -1, "a", "b"]),
    "NaN made text": np.array(["b", np.nan, "a", "b"]),
    "bytes": np.array([b"b", b"", b"a", b"b"]),
    "None": ["b", None, "a", "b"],
    "blank": ["b ", " ", "a", "b"],
    "pd.NA": ["b", pd.NA, "a", "b"],
    "nullable": pd.array([7, None, 3, 7], dtype="Int64"),
    "nullable unsigned": pd.Series([7, None, 3, 7], dtype="UInt8"),
    "nullable text": pd.Series(["b", None, "a", "b"], dtype="string", index=[9, 2, 4, 0]),
    "categorical": pd.Categorical(["b", None, "a", "b"], categories=["a", "unused", "b"]),
    "one column": pd.DataFrame({"label": [7, -1, 3, 7]}),
}


@pytest.mark.parametrize("y", LABEL_FORMATS.values(), ids=LABEL_FORMATS)
def test_all_label_formats_give_equal_codes(y):
    assert encode_labels(y).codes.tolist() == [0, -1, 1, 0]


@pytest.mark.parametrize("unlabelled", ["None_of_the_Above", ["none of the above", "other"]])
def test_unlabelled_parameter_adds_missing_values(unlabelled):
    labels = encode_labels(["Blip", "None_of_the_Above", "N"], unlabelled=unlabelled)
    assert labels.names.tolist() == ["Blip", None, "N"]


def test_none_marks_every_row_unlabelled():
    assert encode_labels(None, n_samples=2).codes.tolist() == [-1, -1]


def test_input_is_not_modified():
    y = np.ma.array(["a", "b"], mask=[0, 1], dtype=object)
    encode_labels(y)
    assert y.data.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1], "continuous"),
        ([[0, 1], [1, 0]], "one label for each row"),
        ([0], "2 rows.*1 lab"),
    ],
)
def test_invalid_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(y, n_samples=2)


@given(st.lists(st.sampled_from(["a", "b", "é", 0, 5, -1, None, "", np.nan, pd.NA, "-1"])))
def test_names_and_row_order_are_preserved(y):
    expected = [
        label if label is not pd.NA and label in ("a", "b", "é", 0, 5) else None for label in y
    ]
    assert encode_labels(y).names.tolist() == expected


def test_number_and_its_text_are_one_class():
    labels = encode_labels([1, "1", "1.0", 1.0, "01", "1.5", "-1.00"])
    assert labels.names.tolist() == [1, 1, 1, 1, "01", "1.5", None]
    assert encode_labels(["1.0", "2.0"], unlabelled=2).get_class_indices(1) == [0]
