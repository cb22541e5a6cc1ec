"""Running independent jobs in this process, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client, Future

_JOBS_PER_THREAD = 2  # jobs submitted ahead, for each of the cluster's threads
_LEAST_IN_FLIGHT = 4


def map_jobs[A, T](
    function: Callable[[A], T], jobs: Iterable[A], client: "Client | None" = None
) -> Iterator[T]:
    """Yield `function` of each job, in order, holding only a few jobs and results at a time.

    Args:
        function: Does one job. It must give the same result wherever it runs.
        jobs: Its arguments, one for each job, which are read only as they are needed.
        client: A `distributed.Client`, or None to work here. Each task carries its own data, so
            the scheduler can repeat it if a worker dies.
    """
    if client is None:
        yield from map(function, jobs)
        return
    import dask

    most_in_flight = max(_JOBS_PER_THREAD * sum(client.nthreads().values()), _LEAST_IN_FLIGHT)
    pending: deque[Future[T]] = deque()
    try:
        for job in jobs:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GiB"}):
                pending.append(client.submit(partial(function, job), pure=False))
            if len(pending) >= most_in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel(list(pending))


def require_client(client: object) -> None:
    """Refuse anything but None or a Dask client, before any work is done."""
    if client is not None and not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a distributed.Client, not {client!r}")
