"""A saved estimator loads unchanged or raises; it never loads with different content."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from skdimred import SiameseAETransformer, SiameseVATTransformer, SimilarityIndex, load, save

CELLS = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.booleans(),
    st.text(max_size=5),
    st.none() | st.text(max_size=5),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("round trips") / "modèle.safetensors"


@settings(max_examples=12)
@given(
    st.sampled_from([SiameseAETransformer, SiameseVATTransformer]),
    st.sampled_from([(1,), (70,), (2, 16), (1, 5, 9), (3, 12, 8)]),
    st.sampled_from([1e-22, 1.0, 1e20]),
    st.integers(1, 6),
    st.sampled_from(["cosine", "euclidean"]),
)
def test_a_transformer_gives_the_same_output(path, cls, shape, scale, n_components, metric):
    X = np.random.default_rng(0).normal(scale=scale, size=(30, *shape))
    model = cls(n_components=n_components, metric=metric, max_epochs=1, random_state=0)
    save(model.fit(X[:20], [0, 1, -1, -1] * 5), path)
    np.testing.assert_array_equal(load(path).transform(X), model.transform(X))


@given(st.data(), st.lists(st.text(min_size=1, max_size=5), min_size=2, max_size=5, unique=True))
def test_an_index_keeps_any_ids_and_metadata(path, data, names):
    n = len(names)
    Z = data.draw(hnp.arrays(np.float32, (n, 2), elements=st.integers(-9, 9)))
    columns = [data.draw(st.lists(cell, min_size=n, max_size=n)) for cell in CELLS]
    metadata = pd.DataFrame({f"é {index}": column for index, column in enumerate(columns)})
    ids = [f"<{name}>" for name in names]
    index = SimilarityIndex().fit(Z, ids=ids, metadata=metadata)
    save(index, path)
    pd.testing.assert_frame_equal(load(path).query(Z[0], n), index.query(Z[0], n), check_exact=True)


@pytest.fixture(scope="module")
def saved_index(path):
    index = SimilarityIndex().fit(np.eye(3), ids=["a", "b", "c"])
    save(index, path)
    return index, path.read_bytes()


@settings(max_examples=200)
@given(st.data())
def test_a_flipped_bit_is_rejected_or_harmless(path, saved_index, data):
    index, content = saved_index
    damaged = bytearray(content)
    damaged[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(damaged)
    try:
        loaded = load(path)
    except ValueError:
        return
    pd.testing.assert_frame_equal(loaded.query_id("a", 2), index.query_id("a", 2))


@given(st.data())
def test_truncated_file_is_rejected(path, saved_index, data):
    _, content = saved_index
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(ValueError, match=path.name):
        load(path)
