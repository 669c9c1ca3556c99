import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from skdimred._io.archive import ValueDecoder, ValueEncoder, read_archive, write_archive

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(VALUES)
def test_plain_values_round_trip(value):
    encoder = ValueEncoder()
    encoded = encoder.encode(value)
    assert ValueDecoder(encoder.arrays).decode(encoded) == value


@given(
    array=hnp.arrays(
        st.sampled_from(["?", "u1", ">i4", "f2", "f8", "c8", "c16"]), hnp.array_shapes(min_dims=0)
    )
)
def test_arrays_round_trip(tmp_path_factory, array):
    path = tmp_path_factory.getbasetemp() / "array.safetensors"
    write_archive(path, "array", 1, array, ValueEncoder())
    archive = read_archive(path, "array", 1, "test archive")
    decoded = ValueDecoder(archive.arrays).decode(archive.encoded)
    assert decoded.dtype == array.dtype.newbyteorder("<")
    np.testing.assert_array_equal(decoded, array)


def test_archive_of_another_kind_is_rejected(tmp_path):
    write_archive(tmp_path / "file", "checkpoint", 1, None, ValueEncoder())
    with pytest.raises(ValueError, match="not a model"):
        read_archive(tmp_path / "file", "estimator", 1, "model")
