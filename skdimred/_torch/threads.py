"""Thread pools whose workers each run torch single-threaded."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

_lock = threading.Lock()
_previous_thread_counts: list[int] = []  # one for each open context, in any thread


@contextmanager
def limit_torch_threads() -> Iterator[int]:
    """Limit torch to one intra-op thread, and yield the previous thread count.

    Callers parallelise over chunks that do not depend on the thread count. The order of summation,
    whose rounding errors training amplifies, is then reproducible, and no thread busy-waits on a
    loaded machine. Contexts in different threads run concurrently.
    """
    with _lock:
        n_threads = torch.get_num_threads()
        _previous_thread_counts.append(n_threads)
        torch.set_num_threads(1)
    try:
        yield n_threads
    finally:
        with _lock:
            # The count is per thread, but new threads inherit the last value that was set.
            # So the last context to exit restores the value that the first one saved.
            initial_count = _previous_thread_counts.pop()
            torch.set_num_threads(n_threads if _previous_thread_counts else initial_count)


def run_in_thread_pool[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    """Return ``function`` of each item, started in order; inline if ``n_threads`` is 1."""
    if n_threads == 1:
        return list(map(function, items))

    def run_single_threaded(item: Item) -> Result:
        with limit_torch_threads():
            return function(item)

    with limit_torch_threads(), ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(run_single_threaded, items))
