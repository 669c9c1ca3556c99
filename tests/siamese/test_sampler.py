from itertools import pairwise

import torch
from hypothesis import given
from hypothesis import strategies as st

from skdimred._validation.labels import encode_labels
from skdimred.siamese._sampler import PairSampler


@given(st.lists(st.integers(-1, 40), min_size=2, max_size=300), st.integers(8, 64))
def test_batches_have_valid_size_and_cover_the_pool(y, batch_size):
    torch.manual_seed(0)
    class_indices = torch.from_numpy(encode_labels(y).codes)
    sampler = PairSampler(class_indices, batch_size, use_pool=True, weights=torch.ones(len(y)))
    batches = sampler(1 + len(y) // 6)
    assert 2 <= batches.shape[1] <= batch_size
    assert (
        (class_indices[batches] >= 0) == (torch.arange(batches.shape[1]) < sampler.n_labelled)
    ).all()
    assert set(torch.nonzero(class_indices < 0).ravel().tolist()) <= set(batches.ravel().tolist())


def test_classes_are_balanced_and_each_row_has_a_different_partner():
    torch.manual_seed(0)
    class_indices = torch.tensor([0] * 1000 + [1] * 2 + [-1] * 50)
    sampler = PairSampler(class_indices, 64, use_pool=False, weights=torch.ones(len(class_indices)))
    first, second = sampler(100).chunk(2, dim=1)
    assert (first != second).all()
    assert (class_indices[first] == class_indices[second]).all()
    assert 0.45 < class_indices[first].float().mean() < 0.55


def test_rows_come_as_often_as_their_weights_and_never_twice_in_a_batch():
    weights = torch.tensor([10.0] * 5 + [1] * 150)
    batches = PairSampler(torch.full((155,), -1), 20, use_pool=True, weights=weights)(10)
    assert batches.ravel().bincount().tolist() == weights.tolist()
    assert all(len(batch.unique()) == 20 for batch in batches)


def test_a_small_pool_does_not_give_the_same_rows_step_after_step():
    torch.manual_seed(0)
    batches = PairSampler(torch.full((40,), -1), 10, use_pool=True, weights=torch.ones(40))(400)
    kept = [torch.isin(batch, before).float().mean() for before, batch in pairwise(batches)]
    assert torch.stack(kept).mean() < 0.35  # a quarter, by chance
