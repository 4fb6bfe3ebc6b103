"""Registers the frames of a series to a fixed image, a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from isareg import __version__
from isareg.api.torch_import import import_torch_in_background
from isareg.cohort.batch.cluster import bind_to_cluster
from isareg.cohort.batch.records import compute_digest
from isareg.cohort.motion.runner import FrameAligner, FrameJob, add_checkpoints, align_frame
from isareg.concurrency import map_in_order, map_on_cores
from isareg.data.mapping import Mapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.data.series import TimeSeries
from isareg.io.models import serialize_model
from isareg.options import Options, Stage

if TYPE_CHECKING:
    from distributed import Client

RIGID_STAGES: tuple[Stage, ...] = ("rigid",)


@dataclass(frozen=True, eq=False)
class AlignedFrame:
    """`mapping` takes fixed points to points of the frame. `image` is the resampled frame."""

    mapping: Mapping
    is_doubtful: bool
    image: sitk.Image


@dataclass(frozen=True, eq=False)
class SeriesAligner:
    """How to register `series`. Rigid motion needs no features, unless a `model` is given."""

    series: TimeSeries
    options: Options
    model: Model | None
    jobs: int
    work_directory: Path | None  # for the checkpoints
    client: Client | None

    def align_frames(
        self,
        fixed: sitk.Image,
        fixed_index: int | None,
        resample: Callable[[sitk.Image, sitk.Transform], sitk.Image],
    ) -> Generator[AlignedFrame]:
        """Yields each frame's result in order. `fixed_index` is the index of `fixed`, if it is a frame."""
        job = self._create_job(Scan(self.series.name, (fixed,)))
        align: FrameAligner = (
            partial(align_frame, job)
            if self.client is None
            else bind_to_cluster(self.client, align_frame, job)
        )
        if self.work_directory is not None:
            align = add_checkpoints(align, job, self.work_directory)

        def process_frame(item: tuple[int, sitk.Image]) -> AlignedFrame:
            index, frame = item
            if index == fixed_index:
                return AlignedFrame(Mapping(np.eye(4)), False, frame)
            mapping, is_doubtful = (Mapping(np.eye(4)), True) if is_blank(frame) else align(frame)
            return AlignedFrame(mapping, is_doubtful, resample(frame, mapping.to_transform()))

        items = enumerate(self.series.read_frames())
        if self.client is not None:
            # Each local thread waits for one frame on the cluster, and then resamples it.
            thread_count = max(self.jobs, sum(self.client.nthreads().values()))
            return map_in_order(process_frame, items, ThreadPoolExecutor(thread_count), 2 * thread_count)
        if job.model is None:
            return map_on_cores(process_frame, items, self.jobs)
        from isareg.core.runtime.threads import map_in_thread_pool

        return map_in_thread_pool(process_frame, items, self.jobs)

    def _create_job(self, fixed: Scan) -> FrameJob:
        with_features = self.options.stages != RIGID_STAGES or self.model is not None
        with import_torch_in_background() if with_features else nullcontext():
            model_arrays = serialize_model(self.model).values() if self.model else ()
            key = compute_digest([*fixed.images, self.options, *model_arrays])
        model = None
        if with_features:
            from isareg.core.isa.training import learn_template_model

            model = learn_template_model(fixed, self.model, "cpu" if self.client else self.options.device)
        return FrameJob(fixed, self.options, model, key, __version__)


def is_blank(frame: sitk.Image) -> bool:
    """Whether `frame` has fewer than two distinct finite values, as before a tracer arrives."""
    voxels = sitk.GetArrayViewFromImage(frame)
    finite = voxels[np.isfinite(voxels)] if voxels.dtype.kind == "f" else voxels
    return not finite.size or bool(finite.min() == finite.max())
