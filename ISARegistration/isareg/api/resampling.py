"""Applies a transform to volumes, label maps and points: from the subject to the template, or in reverse."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from isareg.data.grid import Array, Grid
from isareg.data.series import TimeSeries
from isareg.errors import IsaregError
from isareg.io.array_export import create_exporter
from isareg.io.images import ImageSource
from isareg.io.paths import FilePath
from isareg.io.points import load_points
from isareg.io.series import open_series
from isareg.io.series_output import join_series
from isareg.io.transforms import TransformSource, read_transform
from isareg.spatial.domain import map_defined_points, restrict_to_domain
from isareg.spatial.inversion import find_preimages, invert_transform
from isareg.spatial.labels import copy_label_metadata, is_label_map
from isareg.spatial.planar import match_image_dimension
from isareg.spatial.resampling import Interpolation, has_overlap, resample_image, resample_label_map


@dataclass(frozen=True, eq=False)
class FrameResampler:
    """Resamples the frames of one series on `grid`, all by the same method."""

    grid: Grid
    interpolation: Interpolation
    is_label_map: bool
    fill: float | None

    @classmethod
    def for_series(
        cls,
        series: TimeSeries,
        grid: Grid,
        interpolation: Interpolation | Literal["auto"],
        fill: float | None = None,
    ) -> FrameResampler:
        """A series holds labels only if every frame does: the first of a dynamic scan may be empty."""
        if interpolation not in ("auto", *get_args(Interpolation)):
            raise IsaregError(
                f"The interpolation must be auto, linear, nearest or cubic, not {interpolation!r}."
            )
        if fill is not None:
            _require_representable(fill, series.read_frame(0), series.name)
            fill = float(fill)
        with closing(series.read_frames()) as frames:
            has_labels = all(map(is_label_map, frames))
        if interpolation == "auto":
            interpolation = "nearest" if has_labels else "linear"
        return cls(grid, interpolation, has_labels, fill)

    def resample(self, frame: sitk.Image, transform: sitk.Transform) -> sitk.Image:
        """`frame` through `transform`, which maps the points of `grid` into it."""
        resample = resample_label_map if self.is_label_map else resample_image
        return resample(frame, self.grid, transform, self.interpolation, self.fill)


class TransformedSeries:
    """A volume or series under one transform. The arguments are those of `apply`.

    `output` computes its frames as they are read. After that, `warning` says why it is empty, if it is.
    """

    def __init__(
        self,
        series: TimeSeries,
        transform: TransformSource,
        reference: ImageSource,
        reverse: bool,
        interpolation: Interpolation | Literal["auto"],
        fill: float | None,
        on_frame: Callable[[int], None] = lambda _index: None,
    ) -> None:
        self.reference = open_series(reference, "reference").read_frame(0)
        self.resampler = FrameResampler.for_series(
            series, Grid.from_image(self.reference), interpolation, fill
        )
        self.output, self.warning = replace(series, read_frames=self._resample_frames), ""
        self._series, self._on_frame = series, on_frame
        mapping = read_transform(transform)
        self._mapping = (
            invert_transform(mapping, self.resampler.grid) if reverse else restrict_to_domain(mapping)
        )

    def _resample_frames(self) -> Generator[sitk.Image]:
        is_empty = True
        for index, frame in enumerate(self._series.read_frames()):
            self._on_frame(index)
            output = self.resampler.resample(frame, self._mapping)
            if self._series.frame_count == 1:
                output = match_image_dimension(output, self.reference)
                copy_label_metadata(frame, output)
            is_empty = is_empty and _is_constant(output)
            self.warning = (self.warning or self._describe_empty_output(frame)) if is_empty else ""
            yield output

    def _describe_empty_output(self, frame: sitk.Image) -> str:
        name, advice = self._series.name, "Check the transform, its direction and the reference."
        if not has_overlap(frame, self.resampler.grid, self._mapping):
            return f"{name} does not overlap the reference, so the output is all fill value. {advice}"
        if _is_constant(frame):
            return ""
        return f"{name} overlaps the reference only where it is constant, as is the output. {advice}"


def apply(
    volume: ImageSource,
    transform: TransformSource,
    reference: ImageSource,
    *,
    reverse: bool = False,
    interpolation: Interpolation | Literal["auto"] = "auto",
    fill: float | None = None,
) -> Any:
    """`volume`, in the subject's space, resampled on the grid of `reference`, in the template's space.

    `volume` may be a 4D series. The result is the same kind of image as `volume` or, for a path, `reference`;
    for two paths it is a SimpleITK image. With `reverse` the two spaces are exchanged. `interpolation` "auto"
    is nearest for a label map and linear for an image. `fill` is the value outside `volume`, by default its
    background. An output that holds nothing of `volume` issues a UserWarning.
    """
    series = open_series(volume, "volume")
    result = TransformedSeries(series, transform, reference, reverse, interpolation, fill)
    image = join_series(result.output) if series.frame_count > 1 else result.output.read_frame(0)
    if result.warning:
        warnings.warn(result.warning, stacklevel=2)
    if image.GetNumberOfComponentsPerPixel() > 1:
        return image  # only SimpleITK holds the layers and names of a segmentation
    export = create_exporter(result.reference, volume, reference)
    return export(image, series.timing if series.frame_count > 1 else None)


def apply_to_points(
    points: FilePath | ArrayLike, transform: TransformSource, *, reverse: bool = False
) -> Array:
    """Maps subject `points` (N, 3), in LPS millimetres, to the template; with `reverse`, to the subject."""
    positions, mapping = load_points(points).positions, read_transform(transform)
    return map_defined_points(mapping, positions) if reverse else find_preimages(mapping, positions)


def _is_constant(image: sitk.Image) -> bool:
    voxels = sitk.GetArrayViewFromImage(image)
    return bool(voxels.min() == voxels.max() or (np.isnan(voxels.flat[0]) and np.isnan(voxels).all()))


def _require_representable(fill: float, image: sitk.Image, name: str) -> None:
    if not isinstance(fill, numbers.Real):
        raise IsaregError(f"The fill must be a number, not {fill!r}.")
    dtype = sitk.GetArrayViewFromImage(image).dtype
    if dtype.kind != "f" and not np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max:
        raise IsaregError(f"{name}: its voxels are {dtype}, which cannot hold a fill of {fill:g}.")
