"""CUDA graphs for the bodies of loops, whose many small kernels take longer to launch than to run."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache

import torch

_capture_lock = threading.Lock()


def capture_graph(function: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """Returns a callable with the effect of `function`. On a CUDA `device` it replays its kernels.

    `function` must keep its results in tensors that already exist, and copy nothing to or from the host.
    Graphs have not run on a GPU, so they need the environment variable ISAREG_CUDA_GRAPHS=1.
    """
    if device.type != "cuda" or os.environ.get("ISAREG_CUDA_GRAPHS") != "1":
        return function
    with _capture_lock:
        stream, pool_owner = _prepare_capture()
        return _capture_on_stream(function, stream, pool_owner).replay


@cache
def _prepare_capture() -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
    """Returns the stream for all captures, and a graph that keeps their shared memory pool alive.

    Graphs can share their temporary memory because all are replayed in turn, on the default stream.
    """
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
    return stream, _capture_on_stream(lambda: torch.zeros(1, device="cuda"), stream, None)


def _capture_on_stream(
    function: Callable[[], object], stream: torch.cuda.Stream, pool_owner: torch.cuda.CUDAGraph | None
) -> torch.cuda.CUDAGraph:
    # torch.cuda.graph would synchronize and empty the allocator's cache, which takes longer than the loop.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        # A thread's handle cannot be created during a capture.
        torch.cuda.current_blas_handle()  # type: ignore[no-untyped-call, unused-ignore]
        graph.capture_begin(pool_owner.pool() if pool_owner else None, capture_error_mode="thread_local")
        try:
            function()
        finally:
            graph.capture_end()
    return graph
