"""Datasets that yield whole batches, and a resumable iterator over them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from .._torch.seeding import get_random_states, set_random_states

#: The network's input, and the objective's other inputs by name.
Batch = tuple[Tensor, dict[str, Any]]


@dataclass
class Batches(IterableDataset):
    """Each call to ``epoch`` yields ``n_batches`` batches.

    An epoch must use only torch's generators and keep no state from previous epochs, so that a
    resumed fit can replay it.
    """

    epoch: Callable[[], Iterator[Batch]]
    n_batches: int

    @classmethod
    def from_sampler(cls, draw: Callable[[], Batch], n_batches: int) -> Self:
        """Build epochs that call ``draw`` ``n_batches`` times."""
        return cls(lambda: (draw() for _ in range(n_batches)), n_batches)

    @classmethod
    def from_shuffled_rows(
        cls, fetch: Callable[[Tensor], Batch], rows: Tensor, batch_size: int
    ) -> Self:
        """Build epochs that fetch each of ``rows`` once, shuffled, in near-equal batches."""
        n_batches = math.ceil(len(rows) / batch_size)
        return cls(
            lambda: map(fetch, rows[torch.randperm(len(rows))].tensor_split(n_batches)), n_batches
        )

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch()

    def __len__(self) -> int:
        return self.n_batches


class Epoch:
    """One pass over ``batches``: from its start, or from a saved `position`."""

    def __init__(self, batches: Batches, device: torch.device, position: Any = None) -> None:
        self._batches, self._device = batches, device
        self._iterator: Iterator[Batch] | None = None
        self.n_drawn, self._initial_random_states = 0, get_random_states(device)
        if position:
            # Replay the consumed batches from the initial random state to recover the shuffle.
            n_drawn, self._initial_random_states, states = position
            set_random_states(self._initial_random_states, device)
            for _ in range(n_drawn):
                self.next_batch()
            set_random_states(states, device)

    @property
    def position(self) -> tuple[int, list[Tensor], list[Tensor]]:
        return self.n_drawn, self._initial_random_states, get_random_states(self._device)

    def next_batch(self) -> Batch | None:
        """Return the next batch, or None at the end of the epoch."""
        if self._iterator is None:
            self._iterator = iter(self._batches)
        batch = next(self._iterator, None)
        self.n_drawn += batch is not None
        return batch
