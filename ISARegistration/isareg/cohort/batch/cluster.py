"""Runs a batch's subjects, or a series' frames, on the workers of a Dask scheduler."""

from __future__ import annotations

import copy
import pkgutil
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from isareg import __version__
from isareg.cohort.batch.runner import Job, require_same_version, run_subject
from isareg.cohort.outcomes import Outcome
from isareg.cohort.subjects import Subject
from isareg.errors import IsaregError

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Client]:
    """Yields a client of the scheduler at `address`, once it has workers, all of this isareg version."""
    try:
        import distributed
    except ImportError as error:
        raise IsaregError('A scheduler needs Dask: pip install "dask[distributed]"') from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise IsaregError(f"{address}: no Dask scheduler answers at this address.") from error
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # volumes are sent inside tasks
        with _translate_cluster_errors(address):
            # A standard-library function, which workers of any isareg version can unpickle. The task waits
            # for the first worker, and makes an adaptive cluster start one.
            query = (pkgutil.resolve_name, "isareg:__version__")
            client.submit(*query, pure=False).result()
            for worker_version in client.run(*query).values():
                require_same_version(worker_version, __version__)
        yield client


def run_on_cluster(client: Client, job: Job, tasks: Sequence[tuple[Subject, Path]]) -> Generator[Outcome]:
    """Yields the outcome of each (subject, directory) as it completes. Dask reassigns lost tasks."""
    import distributed

    address = client.scheduler.address
    with _translate_cluster_errors(address):
        shared_job = _share_value(client, job)
        futures = {
            client.submit(run_subject, shared_job, task, pure=False, priority=-index): task
            for index, task in enumerate(tasks)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            subject, directory = futures[future]
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                cause = "Every worker that took this subject died, perhaps for lack of memory."
                outcome = Outcome(subject.name, subject.path, directory, error=cause)
            yield outcome


def bind_to_cluster[Shared, Item, Result](
    client: Client, function: Callable[[Shared, Item], Result], shared: Shared
) -> Callable[[Item], Result]:
    """Returns a thread-safe function that runs `function(shared, item)` on a worker and waits for it."""
    address = client.scheduler.address
    with _translate_cluster_errors(address):
        shared_future = _share_value(client, shared)

    def run_on_worker(item: Item) -> Result:
        with _translate_cluster_errors(address):
            result: Result = client.submit(function, shared_future, item, pure=False).result()
        return result

    return run_on_worker


def _share_value(client: Client, value: object) -> Future:
    """Scattered data would be lost with the worker that holds it; the scheduler keeps a task's data."""
    return client.submit(copy.copy, value, pure=False)


@contextmanager
def _translate_cluster_errors(address: str) -> Iterator[None]:
    try:
        yield
    except IsaregError:
        raise
    except (CancelledError, OSError) as error:
        raise IsaregError(f"{address}: the scheduler was lost. Run the command again.") from error
    except Exception as error:
        raise IsaregError(
            f"{address}: the cluster cannot run the job ({type(error).__name__}). Install isareg "
            f"{__version__} for its scheduler and workers."
        ) from error
