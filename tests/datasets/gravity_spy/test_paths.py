import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred.datasets._gravity_spy.paths import parse_path
from skdimred.datasets._metadata import parse_gps_time


def get_label(parsed):
    return parsed.classes[-1] if parsed.classes else None


@given(
    st.text("aeZ0125._", min_size=1, max_size=20),
    st.sampled_from([0.5, 1.0, 2.0, 4.0]),
    st.sampled_from(["H1_{}_spectrogram_{}", "h1_{}_SPECTROGRAM_{:g} (1)", "H1_{}_{}"]),
)
def test_id_and_duration_round_trip(glitch_id, duration, pattern):
    assert parse_path(pattern.format(glitch_id, duration))[:3] == (glitch_id, "H1", duration)


@pytest.mark.parametrize("stem", ["tomte_1", "o3_example", "a_0.55x", "a_spectrogram_0", "H1"])
def test_arbitrary_stem_is_the_id(stem):
    assert parse_path(stem)[:3] == (stem, None, None)


@pytest.mark.parametrize(
    ("directories", "label", "split"),
    [
        ("Test/Blip", "Blip", "test"),
        ("Blip/val", "Blip", "validation"),
        ("train", None, "train"),
        ("Blip/batch1", "Blip", None),
        ("Blip/O3a/2019-04-01", "Blip", None),
        ("run1", "run1", None),
        ("Blip/unlabelled/batch1", None, None),
        ("Unlabeled", None, None),
        ("O3/Blip/H1/abc/0.5", "Blip", None),
    ],
)
def test_label_and_split_are_parsed_from_directories(directories, label, split):
    parsed = parse_path("H1_abc_spectrogram_0.5", directories.split("/"))
    assert (get_label(parsed), parsed.split) == (label, split)


def test_stem_can_equal_class_name():
    assert get_label(parse_path("Tomte", ["Tomte"])) == "Tomte"


def test_only_plausible_ids_are_gps_times():
    assert parse_gps_time("1243436731.921880007") == 1243436731.92188
    assert all(math.isnan(parse_gps_time(text)) for text in ["0012345678", "12e4567890", "7"])


@pytest.mark.parametrize(
    ("directories", "label"),
    [("known/Blip", "Blip"), ("Blip/Images", "Blip"), ("pool", None), ("O3/unlabelled", None)],
)
def test_generic_directory_names_are_not_classes(directories, label):
    assert get_label(parse_path("H1_a_spectrogram_1.0", directories.split("/"))) == label
