import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import SimilarityIndex, load, save


@pytest.fixture
def index():
    metadata = pd.DataFrame(
        {
            "detector": ["H1", "L1", "L1", "H1", None],
            "gps_time": [100.0, 100.5, 200.0, 300.0, np.nan],
            "snr": [8, 10, 20, 30, np.nan],
        },
        index=[9, 7, 5, 3, 1],  # Rows are matched by position, not by this index.
    )
    ids = ["007", "b", "Koi", "d", "e"]
    return SimilarityIndex().fit(np.arange(5)[:, None] ** 2, ids=ids, metadata=metadata)


@parametrize_with_checks([SimilarityIndex()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(1, 80),
    n_neighbors=st.integers(1, 12),
    offset=st.sampled_from([0, 1e3, 1e6]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_search_is_exact_with_ties_and_far_from_the_origin(
    seed, n_rows, n_neighbors, offset, dtype
):
    rng = np.random.default_rng(seed)
    X = (rng.integers(6, size=(n_rows, 3)) + offset).astype(dtype)
    side = rng.integers(2, size=n_rows)
    index = SimilarityIndex().fit(X, metadata={"side": side})
    results = index.query_id(0, n_neighbors, where={"side": 1})

    distances = np.linalg.norm(X.astype(float) - X[0], axis=1)
    rows = [row for row in np.argsort(distances, kind="stable") if row and side[row]][:n_neighbors]
    assert list(results["id"]) == list(map(str, rows))
    np.testing.assert_allclose(results["distance"], distances[rows])


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        (None, ["b", "007", "d", "e"]),
        ({"detector": "H1"}, ["007", "d"]),
        ({"detector": ["H1", "L1"], "snr": slice(10, None)}, ["b", "d"]),
        ({"snr": slice(None, 10)}, ["b", "007"]),
        ({"detector": None, "snr": [8, None]}, ["e"]),
        ({"snr": "10"}, ["b"]),
        ({"detector": "V1"}, []),
    ],
)
def test_where_filters_results(index, where, ids):
    results = index.query_id("Koi", where=where)
    assert list(results["id"]) == ids
    assert list(results) == ["id", "distance", "detector", "gps_time", "snr"]


@pytest.mark.parametrize(
    ("label", "ids"), [(-1, "123"), ("-1", "123"), (None, "123"), (7, "4"), ("Blip", "0")]
)
def test_label_filter_matches_equivalent_representations(label, ids):
    metadata = {"label": ["Blip", "-1", None, "", "7"]}
    index = SimilarityIndex().fit(np.arange(5)[:, None], metadata=metadata)
    assert list(index.query([0], where={"label": label})["id"]) == list(ids)


def test_query_time_resolves_the_closest_id(index):
    assert index.id_at("200") == "Koi"
    pd.testing.assert_frame_equal(index.query_time(200.9), index.query_id("Koi"))
    assert index.id_at(100.4, tolerance=0.2) == "b"


def test_index_embeds_images_without_refitting_the_transformer():
    images = np.random.default_rng(0).random((30, 1, 4, 5))
    flatten = FunctionTransformer(lambda X: X.reshape(len(X), -1))
    transformer = make_pipeline(flatten, PCA(3)).fit(images[:10])
    index = SimilarityIndex(transformer).fit(images)
    assert index.query(images[17] + 1e-3)["id"][0] == "17"
    assert transformer[-1].n_samples_ == 10


def test_fit_copies_dataframe_input():
    X, metadata = pd.DataFrame({"a": [0.0, 5.0], "b": [1.0, 1.0]}), pd.DataFrame({"id": ["p", "q"]})
    index = SimilarityIndex().fit(X, metadata=metadata)
    sample = X.iloc[1].copy()
    X.iloc[1] = 99.0
    assert index.query(sample, 1).to_numpy().tolist() == [["q", 0.0]]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda index: index.query_id("koi"), "'koi' is not one of the 5 ids. Did you mean 'Koi'"),
        (lambda index: index.query_id("z"), "They look like '007'"),
        (lambda index: index.query_id("b", 0), "n_neighbors == 0"),
        (lambda index: index.query_id("b", where={"ifo": "H1"}), "It has: detector, gps_time"),
        (lambda index: index.query_id("b", where={"snr": (8, 20)}), "not a tuple"),
        (lambda index: index.query_time(250.5), r"closest, 'd', is 49\.500 s away"),
        (lambda index: index.query_time(100), "'007' in H1 or 'b' in L1"),
        (lambda index: index.query_time(np.nan), "not a GPS time"),
        (lambda index: index.query_time("noon"), "'noon' is not a GPS time"),
        (lambda index: index.query([1, 2]), "expecting 1 features"),
        (lambda index: index.query([np.nan]), "NaN"),
        (lambda index: index.query(np.ones((4, 5))), "give the index a transformer"),
        (lambda index: index.fit([[0], [1]], ids=[1, "1"]), "'1' repeats"),
        (lambda index: index.fit([[0], [1]], ids=["a"]), "ids has 1"),
        (lambda index: index.fit([[0], [1]], metadata={"snr": [1]}), "metadata has 1"),
        (lambda index: index.fit([[0]], metadata={"distance": [1]}), "Rename"),
        (lambda index: SimilarityIndex().fit([[0]]).query_time(0), "no gps_time"),
        (lambda index: SimilarityIndex().query_id("b"), "not fitted"),
    ],
)
def test_invalid_call_raises_and_leaves_index_unchanged(index, invalid_call, message):
    before = index.query([3])
    with pytest.raises((ValueError, TypeError), match=message):
        invalid_call(index)
    pd.testing.assert_frame_equal(index.query([3]), before)


def test_save_and_load_preserve_results(index, tmp_path):
    save(index, tmp_path / "index.safetensors")
    loaded = load(tmp_path / "index.safetensors")
    pd.testing.assert_frame_equal(loaded.query_time(200), index.query_time(200))


@pytest.mark.parametrize("scale", [1e-22, 1e22])
def test_float32_is_searched_exactly_at_any_scale(scale):
    X = 1 + np.random.default_rng(0).random((50, 3))
    unscaled, scaled = SimilarityIndex().fit(X), SimilarityIndex().fit(np.float32(X * scale))
    for row in range(10):
        assert scaled.query_id(row, 2)["id"].equals(unscaled.query_id(row, 2)["id"])
