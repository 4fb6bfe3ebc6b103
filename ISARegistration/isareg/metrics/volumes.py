"""The volume of each label, and its change under a transform."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array, Grid
from isareg.io.delimited import format_spreadsheet
from isareg.metrics.jacobian import compute_affine_determinant, iterate_jacobian_slabs
from isareg.spatial.domain import restrict_to_domain
from isareg.spatial.slabs import crop_grid, find_bounding_box, split_into_slabs

# Up to this label value, one comparison per label is faster than run-length encoding.
_MAX_COMPARED_LABEL = 16


class VolumeChange(NamedTuple):
    """One region of the template. Its Jacobian values are None if the transform is undefined in part of it.

    `jacobian_volume_mm3` is the integral of the Jacobian determinant: the region's volume in the subject.
    `nonlinear_change_percent` omits the affine part. `subject_volume_mm3` is that of the subject's own label.
    """

    label: int
    name: str
    template_volume_mm3: float
    jacobian_volume_mm3: float | None
    change_percent: float | None
    nonlinear_change_percent: float | None
    jacobian_min: float | None
    jacobian_max: float | None
    subject_volume_mm3: float | None


class JacobianStatistics(NamedTuple):
    """Of the determinants in one label. `total`, `minimum` and `maximum` are NaN if any determinant is."""

    voxel_count: int
    total: float
    minimum: float
    maximum: float

    @property
    def mean(self) -> float:
        return self.total / self.voxel_count


VOLUME_CHANGE_COLUMNS = VolumeChange._fields


def measure_volume_changes(
    transform: sitk.Transform, template_labels: sitk.Image, subject_labels: sitk.Image | None = None
) -> list[VolumeChange]:
    """Return the volume change under `transform` of each label of `template_labels`, from all its voxels."""
    voxels = sitk.GetArrayViewFromImage(template_labels)
    grid, region = crop_grid(Grid.from_image(template_labels), find_bounding_box(voxels))
    slabs = iterate_jacobian_slabs(restrict_to_domain(transform), grid)
    statistics = summarize_jacobian_by_label((voxels[region][slab], values) for slab, values in slabs)
    affine_determinant, names = compute_affine_determinant(transform), get_segment_names(template_labels)
    subject_volumes = None if subject_labels is None else measure_label_volumes(subject_labels)
    changes = []
    for label, values in sorted(statistics.items()):
        volume = values.voxel_count * get_voxel_volume(grid)
        nonlinear_change = 100 * (values.mean / (affine_determinant or np.nan) - 1)
        measures = volume * values.mean, 100 * (values.mean - 1), nonlinear_change, *values[2:]
        subject_volume = None if subject_volumes is None else subject_volumes.get(label, 0.0)
        row = label, names.get(label, ""), volume, *map(replace_nan, measures), subject_volume
        changes.append(VolumeChange._make(row))
    return changes


def format_volume_changes(changes: Iterable[VolumeChange]) -> str:
    """Return `changes` as CSV text under VOLUME_CHANGE_COLUMNS."""
    return format_spreadsheet([VOLUME_CHANGE_COLUMNS, *changes])


def summarize_jacobian_by_label(slabs: Iterable[tuple[Array, Array]]) -> dict[int, JacobianStatistics]:
    """Return the statistics of each nonzero label. `slabs` yields label values and determinants (k, j, i)."""
    rows: dict[int, list[tuple[float, ...]]] = {}
    for labels, determinants in slabs:
        starts, lengths, values, ranks = _encode_runs(labels)
        columns = [np.bincount(ranks, lengths)]
        for operation, identity in ((np.add, 0.0), (np.minimum, np.inf), (np.maximum, -np.inf)):
            columns.append(np.full(len(values), identity))
            with np.errstate(invalid="ignore"):
                operation.at(
                    columns[-1], ranks, operation.reduceat(determinants.ravel(), starts).astype(float)
                )
        for label, *row in zip(values.tolist(), *columns, strict=True):
            rows.setdefault(label, []).append(tuple(row))
    statistics = {}
    for label in rows.keys() - {0}:
        counts, totals, minima, maxima = np.transpose(rows[label])
        extrema = float(minima.min()), float(maxima.max())
        statistics[label] = JacobianStatistics(int(counts.sum()), float(totals.sum()), *extrema)
    return statistics


def count_label_voxels(voxels: Array, other: Array | None = None) -> Counter[int]:
    """Count each nonzero value of `voxels` (k, j, i); with `other`, only where both have it."""

    def count_slab(slab: slice) -> dict[int, int]:
        labels = voxels[slab] if other is None else voxels[slab] * (voxels[slab] == other[slab])
        if labels.dtype.kind == "u" and (maximum := int(labels.max())) <= _MAX_COMPARED_LABEL:
            return {label: int(np.count_nonzero(labels == label)) for label in range(1, maximum + 1)}
        _, lengths, values, ranks = _encode_runs(labels)
        return {
            int(value): int(count) for value, count in zip(values, np.bincount(ranks, lengths), strict=True)
        }

    counts: Counter[int] = Counter()
    for slab_counts in map_on_cores(count_slab, split_into_slabs(voxels.shape)):
        counts.update(slab_counts)
    del counts[0]
    return +counts  # without the counts of zero


def measure_label_volumes(labels: sitk.Image) -> dict[int, float]:
    """Return the volume of each nonzero value of `labels`, in cubic millimetres."""
    counts = count_label_voxels(sitk.GetArrayViewFromImage(labels))
    voxel_volume = get_voxel_volume(Grid.from_image(labels))
    return {label: count * voxel_volume for label, count in counts.items()}


def get_voxel_volume(grid: Grid) -> float:
    """Return the volume of one voxel of `grid`, in cubic millimetres."""
    return abs(float(np.linalg.det(grid.matrix)))


def get_segment_names(labels: sitk.Image) -> dict[int, str]:
    """Return the names by label value that the metadata of a .seg.nrrd file gives `labels`."""
    keys = set(labels.GetMetaDataKeys())
    names = {}
    for key in keys:
        if (match := re.fullmatch(r"(Segment\d+)_LabelValue", key)) and f"{match[1]}_Name" in keys:
            with suppress(ValueError):
                names[int(labels.GetMetaData(key))] = labels.GetMetaData(f"{match[1]}_Name")
    return names


def replace_nan(value: float) -> float | None:
    """Return `value`, or None for NaN, which JSON cannot hold."""
    return None if np.isnan(value) else value


def _encode_runs(labels: Array) -> tuple[Array, Array, Array, Array]:
    """Return the flat start and length of each run of equal `labels`, the sorted values and each run's rank.

    A label map has far fewer runs than voxels, so that sorting them is cheap for any pixel type.
    """
    flat = labels.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    lengths, run_values = np.diff(starts, append=flat.size), flat[starts]
    if flat.dtype.kind == "u" and flat.itemsize <= 2:  # counting is faster than sorting
        is_present = np.bincount(run_values) > 0
        return starts, lengths, np.flatnonzero(is_present), (np.cumsum(is_present) - 1).take(run_values)
    values = np.unique(run_values)
    return starts, lengths, values, np.searchsorted(values, run_values)
