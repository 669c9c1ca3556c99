"""Reading the ``random_state`` parameter."""

import secrets
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_SEED_LIMIT = 2**31 - 1


def draw_seed(random_state: Any) -> int:
    """Draw a seed from ``random_state``, or for None from the OS, without using global state."""
    if random_state is None:
        return secrets.randbelow(_SEED_LIMIT)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEED_LIMIT))
    return int(check_random_state(random_state).randint(_SEED_LIMIT))


def make_seed_generator(random_state: Any) -> np.random.RandomState | None:
    """Make a ``random_state`` that yields a reproducible sequence of seeds, one for each call."""
    return None if random_state is None else np.random.RandomState(draw_seed(random_state))


def make_generator(random_state: Any) -> np.random.Generator:
    """Make a generator that can spawn others, from 128 random bits rather than a seed's 31."""
    if random_state is None:
        return np.random.default_rng()
    if not isinstance(random_state, np.random.Generator):
        random_state = check_random_state(random_state)
    return np.random.default_rng(int.from_bytes(random_state.bytes(16)))
