"""Corresponding landmarks and labelled regions that a registration must follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from isareg.core.guidance.config import LabelFlowConfig
from isareg.data.grid import Array, Grid
from isareg.spatial.resampling import coarsen_grid, resample_label_map


@dataclass(frozen=True, eq=False)
class Region:
    """One label as a boolean `mask` (k, j, i) on `grid`, a box within the volume's `field_of_view`.

    The mask touches a face of the box only where the field of view truncates the label.
    """

    mask: Array
    grid: Grid
    field_of_view: Grid

    @property
    def is_truncated(self) -> bool:
        faces = (np.moveaxis(self.mask, axis, 0)[[0, -1]] for axis in range(3) if self.grid.shape[axis] > 1)
        return any(face.any() for face in faces)

    @cached_property
    def centroid(self) -> Array:
        return self.grid.to_points(ndimage.center_of_mass(self.mask))


@dataclass(frozen=True, eq=False)
class Guides:
    """`landmarks` (N, 2, 3) in LPS millimetres, and pairs of `regions`. The template's element is first."""

    landmarks: Array = field(default_factory=lambda: np.zeros((0, 2, 3)))
    landmark_names: tuple[str, ...] = ()
    regions: tuple[tuple[Region, Region], ...] = ()
    region_names: tuple[str, ...] = ()


def extract_regions(
    labels: sitk.Image, values: Sequence[int], field_of_view: Grid, config: LabelFlowConfig
) -> dict[int, Region]:
    """Returns a region for each of the sorted `values` of `labels` with a boundary in `field_of_view`."""
    if not values:
        return {}
    grid = coarsen_grid(field_of_view, config.label_voxel_budget)
    resampled, ranks = resample_label_map(labels, grid, None, fill=0), np.zeros(grid.shape, np.int32)
    for plane, plane_ranks in zip(sitk.GetArrayViewFromImage(resampled), ranks, strict=True):
        indices = np.searchsorted(values, plane).clip(max=len(values) - 1)
        plane_ranks[:] = np.where(np.asarray(values)[indices] == plane, indices + 1, 0)
    regions = {}
    for rank, tight_box in enumerate(ndimage.find_objects(ranks), 1):
        if tight_box is None:
            continue
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in tight_box)
        components, _ = ndimage.label(mask := ranks[box] == rank, np.ones((3, 3, 3)))
        sizes = np.bincount(components[mask])
        mask = (sizes >= config.min_component_fraction * sizes.max())[components]
        if not mask.all():
            box_grid = grid.get_sublattice([side.start for side in box], 1, mask.shape)
            regions[values[rank - 1]] = Region(mask, box_grid, field_of_view)
    return regions
