"""Dice and the surface distances between the label maps of the template and the subject."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array, Grid
from isareg.metrics.surfaces import (
    SurfaceDistances,
    build_surface_tree,
    compute_surface_distances,
    find_surface_voxels,
)
from isareg.metrics.volumes import count_label_voxels
from isareg.spatial.label_warping import find_preimage_box, resample_labels
from isareg.spatial.slabs import crop_grid, find_bounding_box


class Overlap(NamedTuple):
    """The agreement of one label. An absent label's distances are the diagonal of the template's grid."""

    dice: float
    distances: SurfaceDistances
    is_absent: bool


class _Subject(NamedTuple):
    voxel_counts: Counter[int]
    intersection_counts: Counter[int]
    surfaces: dict[int, Array]


def measure_overlaps(
    template_labels: sitk.Image, subject_labels: sitk.Image, transforms: list[sitk.Transform]
) -> dict[int, list[Overlap]]:
    """Return for each label of `template_labels`, on its grid, the overlap through each of `transforms`."""
    whole_grid, voxels = Grid.from_image(template_labels), sitk.GetArrayViewFromImage(template_labels)
    boxes = [find_preimage_box(whole_grid, subject_labels, transform) for transform in transforms]
    grid, region = crop_grid(whole_grid, np.concatenate([find_bounding_box(voxels), *boxes]))
    template, diagonal_mm = voxels[region], float(np.linalg.norm(whole_grid.extent))

    def analyze_subject(transform: sitk.Transform) -> _Subject:
        warped = resample_labels(grid, subject_labels, transform)
        counts = count_label_voxels(warped), count_label_voxels(template, warped)
        return _Subject(*counts, find_surface_voxels(warped))

    subjects = [analyze_subject(transform) for transform in transforms]
    voxel_counts, surfaces = count_label_voxels(template), find_surface_voxels(template)

    def measure_label(label: int) -> list[Overlap]:
        tree, overlaps = build_surface_tree(surfaces[label], grid), []
        for subject in subjects:
            if label not in subject.surfaces:
                overlaps.append(Overlap(0.0, SurfaceDistances(*[diagonal_mm] * 3), True))
                continue
            dice = (
                2 * subject.intersection_counts[label] / (voxel_counts[label] + subject.voxel_counts[label])
            )
            distances = compute_surface_distances(tree, build_surface_tree(subject.surfaces[label], grid))
            overlaps.append(Overlap(dice, distances, False))
        return overlaps

    labels = sorted(voxel_counts)
    return dict(zip(labels, map_on_cores(measure_label, labels), strict=True))
