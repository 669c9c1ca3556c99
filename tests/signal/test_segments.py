import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred.signal import make_segments


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 6)), max_size=8), st.integers(0, 2))
def test_segments_are_the_disjoint_union(extents, padding):
    starts, durations = np.array(extents).reshape(-1, 2).T
    triggers = pd.DataFrame(
        {"gps_time": starts, "start_time": starts, "end_time": starts + durations}
    )
    segments = make_segments(triggers, padding=padding)
    points = np.arange(-3, 50, 0.5)[:, None]
    expected = ((starts - padding <= points) & (points <= starts + durations + padding)).any(axis=1)
    actual = ((segments[:, 0] <= points) & (points <= segments[:, 1])).any(axis=1)
    np.testing.assert_array_equal(actual, expected)
    assert (segments[1:, 0] > segments[:-1, 1]).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"gps_time": [1, np.nan]}, "1 of the 2 triggers have no gps_time"),
        ({"gps_time": [1, 2], "detector": ["L1", "H1"]}, "from H1 and L1"),
    ],
)
def test_invalid_triggers_raise(columns, message):
    with pytest.raises(ValueError, match=message):
        make_segments(pd.DataFrame(columns))
