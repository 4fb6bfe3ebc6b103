"""Concurrent jobs. Two jobs on half of the cores each finish sooner than in sequence on all cores."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from isareg.concurrency import map_in_order


def map_in_thread_pool[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], job_count: int
) -> Generator[Result]:
    """Yields `function(item)` in the order of `items`, with at most `job_count` calls running at once.

    Rounding depends on torch's thread count, so that count does not depend on the number of `items`.
    A SimpleITK image may swap its buffer when a view is taken, so `function` must copy any that it shares.
    """
    thread_count = torch.get_num_threads()
    worker_count = max(min(job_count, thread_count), 1)
    pool = ThreadPoolExecutor(
        worker_count, initializer=torch.set_num_threads, initargs=(thread_count // worker_count,)
    )
    try:
        yield from map_in_order(function, items, pool, 2 * worker_count)
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def run_in_background(function: Callable[[], object]) -> Iterator[None]:
    """Runs `function` on half of the cores during the block. With a single core it is not called."""
    thread_count = torch.get_num_threads()
    if thread_count == 1:
        yield
        return
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(thread_count // 2,)) as pool:
            future = pool.submit(torch.inference_mode()(function))
            torch.set_num_threads(thread_count // 2)  # equal counts, so that both threads round alike
            yield
            future.result()
    finally:
        torch.set_num_threads(thread_count)


def run_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> list[Result]:
    """Returns `function(item)` for all `items`, with equal numbers of cores; in turn on a GPU."""
    if len(items) == 1 or device.type != "cpu" or torch.get_num_threads() == 1:
        return list(map(function, items))
    return list(map_in_thread_pool(torch.inference_mode()(function), items, len(items)))
