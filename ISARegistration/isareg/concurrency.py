"""Thread pools for work that releases the GIL and does not use torch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def submit_in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Calls `function` on a thread of its own, and returns at once."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], pool: ThreadPoolExecutor, buffer_size: int
) -> Generator[Result]:
    """Yields `function(item)` in the order of `items`, and shuts `pool` down afterwards.

    At most `buffer_size` items are submitted and not yet yielded, which bounds the memory.
    """
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) == buffer_size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int = 8
) -> Generator[Result]:
    """`map_in_order` on as many threads as ITK uses, up to `max_workers`."""
    import SimpleITK as sitk

    worker_count = min(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), max_workers)
    return map_in_order(function, items, ThreadPoolExecutor(worker_count), 2 * worker_count)
