"""Lists the regions of a map of estimated errors, from the worst. It needs no torch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isareg.data.grid import Array, Grid

# A larger map is subsampled; the estimate is smooth at a coarser scale than that.
_MAX_SAMPLE_COUNT = 500_000
_PEAK_FRACTION = 0.7  # a region holds the connected voxels above this fraction of its peak
_MAX_PEAK_COUNT = 200


@dataclass(frozen=True, eq=False)
class ErrorRegion:
    """The peak `error_mm` at `point` (3,) in LPS millimetres. `radius_mm` is a ball's of equal volume."""

    point: Array
    error_mm: float
    radius_mm: float


def find_error_regions(errors: Array, grid: Grid, max_count: int = 10) -> list[ErrorRegion]:
    """Returns up to `max_count` disjoint regions of `errors` (k, j, i) on `grid`, by decreasing peak.

    A peak whose region reaches that of a higher peak belongs to it, and is not listed.
    """
    from scipy import ndimage

    steps, spacing = np.ones(3, int), grid.spacing.min()
    while np.ceil(grid.shape / steps).prod() > _MAX_SAMPLE_COUNT:
        spacing *= 1.2
        steps = np.maximum(spacing // grid.spacing, 1).astype(int)
    errors = np.nan_to_num(errors[:: steps[0], :: steps[1], :: steps[2]], posinf=0)
    grid = grid.get_sublattice(0, steps, errors.shape)
    peaks = np.flatnonzero((errors == ndimage.maximum_filter(errors, 3)) & (errors > 0))
    regions: list[ErrorRegion] = []
    is_visited = np.zeros(errors.shape, bool)
    for _ in range(_MAX_PEAK_COUNT):
        peaks = peaks[~is_visited.flat[peaks]]
        if len(regions) >= max_count or not len(peaks):
            break
        index = np.unravel_index(peaks[errors.flat[peaks].argmax()], errors.shape)
        components, _ = ndimage.label(errors >= _PEAK_FRACTION * errors[index])
        is_inside = components == components[index]
        if not is_visited[is_inside].any():
            radius = _compute_equivalent_radius(int(is_inside.sum()), grid)
            regions.append(ErrorRegion(grid.to_points(index), float(errors[index]), radius))
        is_visited |= is_inside
    return regions


def _compute_equivalent_radius(voxel_count: int, grid: Grid) -> float:
    """Returns the radius of a ball of `voxel_count` voxels, or of a disc if `grid` is a single slice."""
    spacing = grid.spacing[np.array(grid.shape) > 1]
    size = voxel_count * spacing.prod()
    return float(np.cbrt(0.75 * size / np.pi) if len(spacing) == 3 else np.sqrt(size / np.pi))
