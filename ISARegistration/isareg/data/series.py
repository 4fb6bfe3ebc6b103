"""A 4D series: volumes on one grid, and their timing."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import SimpleITK as sitk

_SECONDS_BY_UNIT = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "min": 60.0}
_MAX_JITTER_STEPS = 0.1  # scanners round their time stamps, to whole seconds at worst


@dataclass(frozen=True)
class Timing:
    """Frame n is at `start + n * step`, in `unit`, which is empty if the file states none.

    `index_values` has one value per frame if the file lists them, as a Slicer sequence does, or if the
    frames are not evenly timed. `index_name` says what they measure.
    """

    start: float = 0.0
    step: float = 1.0
    unit: str = ""
    index_values: tuple[str, ...] = ()
    index_name: str = "time"
    is_uniform: bool = True

    @classmethod
    def from_index_values(cls, values: Sequence[str], unit: str, name: str = "time") -> Timing:
        """The timing of two or more frames. `values` may be text, which is never uniform."""
        irregular = cls(unit=unit, index_values=tuple(values), index_name=name, is_uniform=False)
        try:
            times = np.array(values, float)
        except ValueError:
            return irregular
        expected, step = np.linspace(times[0], times[-1], len(times), retstep=True)
        if not np.abs(times - expected).max() < _MAX_JITTER_STEPS * step:
            return irregular
        return replace(irregular, start=float(times[0]), step=float(step), is_uniform=True)

    def convert_to_seconds(self) -> Timing:
        """`start` and `step` in seconds, as ITK has them, if `unit` is one of time."""
        if (factor := _SECONDS_BY_UNIT.get(self.unit)) is None:
            return self
        return Timing(self.start * factor, self.step * factor, "s", is_uniform=self.is_uniform)


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """`frame_count` 3D images of one grid and pixel type. `name` identifies the series in messages.

    Each call of `read_frames` starts at the first frame, and holds one frame at a time.
    """

    name: str
    frame_count: int
    timing: Timing
    read_frames: Callable[[], Generator[sitk.Image]]

    def read_frame(self, index: int) -> sitk.Image:
        with closing(self.read_frames()) as frames:
            return next(islice(frames, index, None))
