"""The ``--scheduler`` option."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from skdimred._utils.optional_imports import import_optional

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_scheduler(scheduler: str | None) -> Iterator[None]:
    """Run joblib and Dask work on the cluster at ``scheduler``; do nothing if it is None."""
    if scheduler is None:
        yield
        return
    distributed = import_optional("distributed", "dask")
    try:  # A Client that fails to parse its address stays in Dask's configuration.
        distributed.comm.get_address_host_port(scheduler)
    except ValueError as error:
        raise ValueError(f"--scheduler {scheduler}: expected tcp://HOST:PORT ({error}).") from error
    client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS)
    with client, parallel_config("dask"):
        # Dask blocks indefinitely without workers. A pending task makes an adaptive cluster scale.
        task = client.submit(int)
        client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
        task.cancel()
        yield
