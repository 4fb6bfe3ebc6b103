"""The only conversions between NumPy and torch, and small tensor utilities.

DLPack works where `from_numpy` does not: torch 2.2 beside NumPy 2, as in Slicer on macOS.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.dlpack import from_dlpack  # type: ignore[attr-defined, unused-ignore]

from isareg.data.grid import Array


def to_tensor(values: ArrayLike, device: torch.device | str) -> Tensor:
    """Converts `values` to a float32 tensor on `device`, which may share their memory."""
    array = np.require(values, np.float32, ("C_CONTIGUOUS", "WRITEABLE"))
    if min(array.strides, default=0) < 0:  # a flipped axis of length one still counts as contiguous
        array = array.copy()
    return from_dlpack(array).to(device, non_blocking=True)


def to_array(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bool:
        return to_array(tensor.to(torch.uint8)).view(bool)
    return np.from_dlpack(tensor.cpu().contiguous())


def split_into_chunks(count: int, max_length: float, device: torch.device) -> list[slice]:
    """Splits `range(count)` into equal chunks of at most `max_length`. A GPU gets a single chunk."""
    length = math.ceil(count / math.ceil(count / max_length)) if device.type == "cpu" else count
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def sum_channels(values: Tensor) -> Tensor:
    """Sums `values` (..., channels) over the last axis. On a CPU a product is twice as fast as `sum`."""
    return values @ values.new_ones(values.shape[-1]) if values.is_cpu else values.sum(-1)
