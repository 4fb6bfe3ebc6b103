"""`isareg.correct_motion`: registers every frame of a series to one frame or to their mean."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from isareg.api.resampling import FrameResampler
from isareg.cohort import JOBS
from isareg.cohort.batch.cluster import connect_to_cluster
from isareg.cohort.motion.alignment import RIGID_STAGES, AlignedFrame, SeriesAligner, is_blank
from isareg.cohort.motion.parameters import (
    compute_framewise_displacement,
    compute_rigid_parameters,
    format_parameters,
)
from isareg.cohort.motion.plot import format_plot, is_motion_plot
from isareg.data.grid import Array, Grid
from isareg.data.model import Model
from isareg.data.series import TimeSeries
from isareg.errors import IsaregError
from isareg.io.array_export import create_exporter
from isareg.io.atomic import Writer, check_outputs, create_write_error, write_outputs, write_text
from isareg.io.images import ImageSource
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.io.series import open_series
from isareg.io.series_output import SERIES_SUFFIXES, check_series_format, join_series, write_series
from isareg.io.temporary import create_temporary_directory
from isareg.io.transforms import write_transform
from isareg.options import Options, merge_options
from isareg.spatial.resampling import Interpolation, estimate_background_value, resample_image

type ProgressCallback = Callable[[str, float], None]


@dataclass(frozen=True, eq=False)
class MotionCorrection:
    """The motion of each frame relative to the reference."""

    matrices: Array  # (frames, 4, 4): the linear part, from reference points to frame points in LPS mm
    parameters: Array  # (frames, 6): translations in LPS mm, then rotations in radians
    doubtful_frames: tuple[int, ...]  # the indices of those that probably failed to register
    corrected: Any = None  # the corrected series, unless it was written to a file

    @property
    def framewise_displacement(self) -> Array:
        """In millimetres (frames,), and 0 for the first frame."""
        return compute_framewise_displacement(self.parameters)


def correct_motion(
    series: ImageSource,
    output: FilePath | None = None,
    *,
    reference: int | Literal["mean"] = 0,
    parameters: FilePath | None = None,
    plot: FilePath | None = None,
    transforms: FilePath | None = None,
    interpolation: Interpolation | Literal["auto"] = "auto",
    model: FilePath | Model | None = None,
    jobs: int = JOBS,
    work_dir: FilePath | None = None,
    scheduler: str | None = None,
    on_progress: ProgressCallback = lambda _stage, _fraction: None,
    options: Options | None = None,
    **settings: Any,
) -> MotionCorrection:
    """Registers each frame of the 4D `series` to the frame with index `reference`, or to the "mean".

    The corrected series is written to `output` frame by frame or, without one, returned in memory.
    `parameters` names a .tsv file, `plot` a .svg file (by default beside `parameters`), and `transforms` a
    directory for one .h5 file per frame. `settings` are the fields of `Options`, but the default `stages`
    is ("rigid",). With `work_dir`, each frame's transform is kept there, so that the same call resumes.
    `scheduler` is the address of a Dask scheduler, whose workers then register the frames.
    """
    options = merge_options(Options(stages=RIGID_STAGES) if options is None else options, settings)
    if not isinstance(jobs, Integral) or jobs < 1:
        raise IsaregError(f"jobs must be a positive integer, not {jobs!r}.")
    on_progress("Reading", 0.0)
    source = open_series(series)
    _require_valid_reference(source, reference)
    plot = _check_destinations(source, output, parameters, plot, [series, model])
    fixed_index = source.frame_count // 2 if reference == "mean" else int(reference)
    frame = source.read_frame(fixed_index)
    if is_blank(frame):
        raise IsaregError(f"{source.name}: frame {fixed_index} is constant. Choose another reference frame.")
    grid, given_model = Grid.from_image(frame), load_model(model)
    resampler = FrameResampler.for_series(source, grid, interpolation)

    with ExitStack() as stack:
        client = stack.enter_context(connect_to_cluster(scheduler)) if scheduler else None
        aligner = SeriesAligner(source, options, given_model, jobs, _create_work_directory(work_dir), client)
        recorder = _Recorder(grid.centre)
        writers = (
            {}
            if transforms is None
            else recorder.stage_transforms(stack, transforms, source, [series, model])
        )
        if reference == "mean":
            results = aligner.align_frames(frame, fixed_index, partial(_resample_for_mean, grid))
            mean = _compute_mean(_report_progress(results, source, on_progress, "Averaging", 0, 0.5), frame)
            results, start = aligner.align_frames(mean, None, resampler.resample), 0.5
        else:
            results, start = aligner.align_frames(frame, fixed_index, resampler.resample), 0
        results = stack.enter_context(
            closing(_report_progress(results, source, on_progress, "Registering", start, 1))
        )
        corrected = replace(source, read_frames=lambda: (recorder.record(result) for result in results))
        image = None
        if output is None:
            image = create_exporter(frame, series)(join_series(corrected), source.timing)
        else:
            # The writers run in order, and this one drives the registration.
            writers = {
                output: partial(write_series, corrected, reference=frame, keep_slice_timing=True)
            } | writers
        if parameters is not None:
            writers[parameters] = lambda path: write_text(
                format_parameters(recorder.get_result().parameters), path
            )
        if plot is not None:
            writers[plot] = recorder.write_plot
        write_outputs(writers)
    return replace(recorder.get_result(), corrected=image)


def get_plot_path(parameters: FilePath | None, plot: FilePath | None) -> FilePath | None:
    """`plot`, or by default the name of `parameters` with the extension .svg."""
    return Path(parameters).with_suffix(".svg") if plot is None and parameters is not None else plot


@dataclass(eq=False)
class _Recorder:
    """Keeps a few numbers per frame, and stages each frame's transform on disk."""

    centre: Array
    matrices: list[Array] = field(default_factory=list)
    doubtful_frames: list[int] = field(default_factory=list)
    staged_paths: list[Path] = field(default_factory=list)

    def stage_transforms(
        self, stack: ExitStack, directory: FilePath, series: TimeSeries, inputs: list[object]
    ) -> dict[FilePath, Writer]:
        """Returns the writers that move the staged transforms into `directory`, which is created."""
        paths = [Path(directory, f"frame-{index:04}.h5") for index in range(series.frame_count)]
        try:
            Path(directory).mkdir(exist_ok=True)
            existing = {
                path for path in Path(directory).iterdir() if re.fullmatch(r"frame-\d+\.h5", path.name)
            }
            staging_directory = stack.enter_context(create_temporary_directory(Path(directory)))
        except OSError as error:
            raise create_write_error(directory, error) from error
        if existing - set(paths):
            raise IsaregError(f"{directory}: it holds the transforms of a longer series. Choose another one.")
        check_outputs([(path, (".h5",)) for path in paths], inputs)
        self.staged_paths = [staging_directory / path.name for path in paths]
        return {path: partial(shutil.move, staging_directory / path.name) for path in paths}

    def record(self, result: AlignedFrame) -> sitk.Image:
        """Returns the resampled frame of `result`."""
        index = len(self.matrices)
        self.matrices.append(result.mapping.matrix)
        if result.is_doubtful:
            self.doubtful_frames.append(index)
        if self.staged_paths:
            try:
                write_transform(result.mapping.to_transform(), self.staged_paths[index])
            except OSError as error:
                raise create_write_error(self.staged_paths[index].parents[1], error) from error
        return result.image

    def get_result(self) -> MotionCorrection:
        parameters = [compute_rigid_parameters(matrix, self.centre) for matrix in self.matrices]
        return MotionCorrection(np.array(self.matrices), np.array(parameters), tuple(self.doubtful_frames))

    def write_plot(self, path: Path) -> None:
        write_text(format_plot(self.get_result().parameters, self.doubtful_frames), path)


def _create_work_directory(path: FilePath | None) -> Path | None:
    if path is None:
        return None
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError as error:
        raise create_write_error(path, error) from error
    return Path(path)


def _require_valid_reference(series: TimeSeries, reference: object) -> None:
    if series.frame_count < 2:
        raise IsaregError(f"{series.name}: it is one volume, not a 4D series of two or more frames.")
    if not (
        reference in range(series.frame_count) if isinstance(reference, Integral) else reference == "mean"
    ):
        raise IsaregError(
            f"The reference must be 'mean' or a frame index from 0 to {series.frame_count - 1}, "
            f"not {reference!r}."
        )


def _check_destinations(
    series: TimeSeries,
    output: FilePath | None,
    parameters: FilePath | None,
    plot: FilePath | None,
    inputs: list[object],
) -> FilePath | None:
    """Raises if an output cannot be written. Returns the path of the plot."""
    check_outputs([(output, SERIES_SUFFIXES), (parameters, (".tsv",))], inputs)
    plot_path = get_plot_path(parameters, plot)
    check_outputs([(plot_path, (".svg",))], inputs)
    if (
        plot is None
        and plot_path is not None
        and Path(plot_path).exists()
        and not is_motion_plot(Path(plot_path))
    ):
        raise IsaregError(f"{plot_path}: the plot would replace this file. Give the plot another name.")
    if output is not None:
        check_series_format(series, output)
    return plot_path


def _report_progress(
    results: Generator[AlignedFrame],
    series: TimeSeries,
    on_progress: ProgressCallback,
    stage: str,
    start: float,
    end: float,
) -> Generator[AlignedFrame]:
    """Passes `results` on, and reports fractions from `start` to `end`."""
    with closing(results):
        for count, result in enumerate(results, 1):
            fraction = start + (end - start) * count / series.frame_count
            on_progress(f"{stage}, frame {count} of {series.frame_count}", fraction)
            yield result


def _resample_for_mean(grid: Grid, frame: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    return resample_image(sitk.Cast(frame, sitk.sitkFloat32), grid, transform, fill=np.nan)


def _compute_mean(results: Generator[AlignedFrame], frame: sitk.Image) -> sitk.Image:
    """The mean, on the grid of `frame`, of the aligned frames that cover each voxel and are not doubtful."""
    grid = Grid.from_image(frame)
    sums, counts = np.zeros(grid.shape), np.zeros(grid.shape, np.int32)
    for result in results:
        if not result.is_doubtful:
            voxels = sitk.GetArrayViewFromImage(result.image)
            is_finite = np.isfinite(voxels)
            np.add(sums, voxels, out=sums, where=is_finite)
            counts += is_finite
    mean = np.where(counts > 0, sums / counts.clip(min=1), estimate_background_value(frame))
    return grid.to_image(mean.astype(np.float32))
