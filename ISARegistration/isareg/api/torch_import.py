"""Imports torch while the inputs are read, which takes that time off every run."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from isareg.concurrency import submit_in_background
from isareg.errors import IsaregError


@contextmanager
def import_torch_in_background() -> Iterator[None]:
    """After this block torch is imported. An error inside the block does not wait for it."""
    future = submit_in_background(_import_torch)
    yield
    try:
        future.result()
    except (ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise IsaregError(
            f"PyTorch is missing or half installed ({cause}). Install it again: in Slicer with the "
            "PyTorch Utils module, elsewhere with `pip install torch`."
        ) from error


def _import_torch() -> None:
    # The garbage collector would traverse torch's objects repeatedly, for an eighth of the import's time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        # An interrupted installation may import as an empty package, so import a name from it.
        from torch import Tensor  # noqa: F401
    finally:
        # Together these move all objects to the oldest generation without a traversal.
        gc.freeze()
        gc.unfreeze()
        if was_collecting:
            gc.enable()
