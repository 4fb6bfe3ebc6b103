"""Reads the label maps and landmarks that score a registration."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from isareg.data.annotations import GroundTruth
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.images import ImageSource, read_labels
from isareg.io.paths import FilePath, describe_source
from isareg.io.points import load_points
from isareg.metrics.landmarks import pair_landmarks
from isareg.metrics.volumes import count_label_voxels
from isareg.report import format_list
from isareg.spatial.labels import copy_label_metadata
from isareg.spatial.resampling import coarsen_grid, resample_label_map
from isareg.spatial.slabs import split_into_slabs

Landmarks = FilePath | ArrayLike

# A scale slope in a NIfTI header leaves integer labels with a quantization error.
_LABEL_ROUNDING_TOLERANCE = 0.05
_MAX_REFINED_VOXEL_COUNT = 100_000_000
_SAME_GRID_TOLERANCE_VOXELS = 1e-3


def read_ground_truth(
    template: sitk.Image,
    template_labels: ImageSource | None = None,
    subject_labels: ImageSource | None = None,
    template_landmarks: Landmarks | None = None,
    subject_landmarks: Landmarks | None = None,
) -> GroundTruth:
    """Read the label maps and pair the landmarks that score a registration to `template`."""
    grid = Grid.from_image(template)
    truth = read_landmarks(grid, template_landmarks, subject_landmarks)
    if template_labels is None:
        if subject_labels is not None:
            raise IsaregError("Give labels for both the template and the subject, or for the template alone.")
        return truth
    regions = read_label_map(template_labels, "template's label map")
    labels, notes = resample_template_labels(regions, grid, describe_source(template_labels, "label map"))
    if subject_labels is None:
        note = "The overlap of labels was not scored, as that takes the subject's labels too."
        return replace(truth, regions=regions, notes=(note, *truth.notes))
    pair = labels, read_label_map(subject_labels, "subject's label map")
    return replace(truth, labels=pair, regions=regions, notes=(*notes, *truth.notes))


def read_landmarks(
    grid: Grid, template_landmarks: Landmarks | None, subject_landmarks: Landmarks | None
) -> GroundTruth:
    """Read and pair the landmarks, if there are any. `grid` is the template's."""
    if template_landmarks is None and subject_landmarks is None:
        return GroundTruth()
    if template_landmarks is None or subject_landmarks is None:
        raise IsaregError("Give landmarks for both the template and the subject, or for neither.")
    names = describe_source(template_landmarks, "template"), describe_source(subject_landmarks, "subject")
    point_sets = load_points(template_landmarks), load_points(subject_landmarks)
    for name, points in zip(names, point_sets, strict=True):
        if points.dimension == 2 and not np.allclose(grid.corners[:, 2], 0):
            raise IsaregError(f"{name}: it has no z column, but the template is 3D. Add that column.")
    return pair_landmarks(*point_sets, *names)


def read_label_map(source: ImageSource, role: str) -> sitk.Image:
    """Return the label map `source` with integer voxels, of more than 16 bits only if its values need it."""
    image = read_labels(source, role)
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind != "f" and voxels.itemsize <= 2:
        return image
    error = IsaregError(
        f"{describe_source(source, role)}: not a label map, as its values are not whole numbers."
    )
    low, high = round(voxels.min().item()), round(voxels.max().item())
    dtype = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    if low == high == 0 or dtype.kind not in "iu":
        raise error
    integers = np.empty(voxels.shape, dtype)
    for slab in split_into_slabs(voxels.shape):
        values = voxels[slab]
        if voxels.dtype.kind == "f":
            values = np.rint(values)
            if (np.abs(voxels[slab] - values) > _LABEL_ROUNDING_TOLERANCE).any():
                raise error
        integers[slab] = values
    labels = Grid.from_image(image).to_image(integers)
    copy_label_metadata(image, labels)
    return labels


def resample_template_labels(image: sitk.Image, grid: Grid, name: str) -> tuple[sitk.Image, tuple[str, ...]]:
    """Return the label map `image`, called `name`, over the template's `grid`, and a note on lost labels."""
    own_grid = Grid.from_image(image)
    tolerance_mm = _SAME_GRID_TOLERANCE_VOXELS * grid.spacing.min()
    if own_grid.shape == grid.shape and np.abs(own_grid.corners - grid.corners).max() < tolerance_mm:
        return image, ()
    values, labels = _list_labels(image), resample_label_map(image, grid, None, fill=0)
    missing_values = values - _list_labels(labels)
    spacing = np.minimum(grid.spacing, own_grid.spacing.min())
    if missing_values and (spacing < 0.99 * grid.spacing).any():
        # A thin label of a finer label map can fall between the template's voxel centres.
        fine_grid = grid.with_spacing(np.where(np.array(grid.shape) > 1, spacing, grid.spacing))
        fine_labels = resample_label_map(
            image, coarsen_grid(fine_grid, _MAX_REFINED_VOXEL_COUNT), None, fill=0
        )
        if len(still_missing := values - _list_labels(fine_labels)) < len(missing_values):
            labels, missing_values = fine_labels, still_missing
    if missing_values == values:
        raise IsaregError(f"{name}: no label lies inside the template.")
    if not missing_values:
        return labels, ()
    listed_values = format_list(sorted(missing_values))
    return labels, (f"Labels of the template not scored, as they lie outside it: {listed_values}.",)


def _list_labels(image: sitk.Image) -> set[int]:
    return set(count_label_voxels(sitk.GetArrayViewFromImage(image)))
