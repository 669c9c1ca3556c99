"""Drawing the rows of each batch, all of whose pairs are then used."""

import torch
from torch import Tensor

_LABELLED_FRACTION = 0.25


class PairSampler:
    """Draw labelled rows two at a time from classes of equal probability, then unlabelled rows.

    Two rows of a draw differ unless their class has only one, so every batch holds positive
    pairs however many classes there are. Unlabelled rows are drawn in proportion to ``weights``.

    Attributes
    ----------
    n_labelled : int
        How many rows, at the start of each batch, have a label.
    """

    def __init__(
        self, class_indices: Tensor, batch_size: int, *, use_pool: bool, weights: Tensor
    ) -> None:
        order = class_indices.argsort(stable=True)
        n_unlabelled = int((class_indices < 0).sum())
        self._pool, self._by_class = order[:n_unlabelled], order[n_unlabelled:]
        self._pool_weights = weights[self._pool]
        self._sizes = class_indices[self._by_class].unique(return_counts=True)[1]
        self._starts = self._sizes.cumsum(0) - self._sizes

        reserved = min(int(_LABELLED_FRACTION * batch_size), 2 * len(self._by_class))
        self._n_pool = min(batch_size - reserved, n_unlabelled) if use_pool else 0
        self.n_labelled = 2 * min((batch_size - self._n_pool) // 2, len(self._by_class))

    def __call__(self, n_batches: int) -> Tensor:
        """Return row indices of shape (n_batches, batch size)."""
        return torch.cat(
            [self._sample_labelled(n_batches), self._sample_unlabelled(n_batches)], dim=1
        )

    def _sample_labelled(self, n_batches: int) -> Tensor:
        if not self.n_labelled:
            return self._pool.new_empty(n_batches, 0)
        classes = torch.randint(len(self._sizes), (n_batches, 1, self.n_labelled // 2))
        sizes = self._sizes[classes]
        first, skip = torch.randint(2**62, (2, *classes.shape))
        second = first + 1 + skip % (sizes - 1).clamp(min=1)
        indices = self._starts[classes] + torch.cat([first, second], dim=1) % sizes
        return self._by_class[indices].flatten(1)

    def _sample_unlabelled(self, n_batches: int) -> Tensor:
        if not self._n_pool:
            return self._pool.new_empty(n_batches, 0)
        draws = sample_systematically(self._pool_weights, n_batches * self._n_pool)
        # Round-robin assignment keeps a row's repeats in different batches. Consecutive batches
        # are then correlated, so they are shuffled.
        return self._pool[draws.view(-1, n_batches).T[torch.randperm(n_batches)]]


def sample_systematically(weights: Tensor, count: int) -> Tensor:
    """Draw ``count`` rows in proportion to ``weights``, up to rounding. Repeats are adjacent."""
    order = torch.randperm(len(weights))
    ends = weights[order].double().cumsum(0)
    offsets = (torch.arange(count) + torch.rand(1, dtype=torch.float64)) * (ends[-1] / count)
    return order[torch.searchsorted(ends[:-1], offsets)]
