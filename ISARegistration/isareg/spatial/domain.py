"""The region in which a transform is defined.

ITK evaluates a displacement field or a B-spline as the identity outside its grid. That continues a field
that tapers to zero, but is wrong for any other, such as a whole registration saved as one field.
"""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.composition import compose_transforms, decompose_transform, map_points

# Undefined points are translated by this on each axis, which puts them outside any image.
OUT_OF_BOUNDS_OFFSET_MM = 1e7
# A field marks its undefined nodes with that offset. Interpolation next to one gives a fraction of it.
MAX_DEFINED_DISPLACEMENT_MM = OUT_OF_BOUNDS_OFFSET_MM / 100
OUTSIDE_DOMAIN_ADVICE = (
    "A displacement field or B-spline ends at the edge of its grid; "
    "a registration saved as .h5 is defined everywhere."
)
_MAX_TAPERED_DISPLACEMENT_VOXELS = 0.1
_VOXELS_PER_SPLINE_CELL = 10


def get_support_grid(warp: sitk.Transform) -> Grid:
    """Return a grid whose voxels tile the region in which `warp`, a field or a B-spline, displaces points."""
    if isinstance(warp, sitk.DisplacementFieldTransform):
        return Grid.from_image(warp.GetDisplacementField())
    if not isinstance(warp, sitk.BSplineTransform):
        raise IsaregError("This class of transform cannot be inverted. Save it as a displacement field.")
    shape = np.array(warp.GetTransformDomainMeshSize()[::-1]) * _VOXELS_PER_SPLINE_CELL
    box = sitk.Image([1, 1, 1], sitk.sitkUInt8)
    box.SetOrigin(warp.GetTransformDomainOrigin())
    box.SetSpacing(warp.GetTransformDomainPhysicalDimensions())
    box.SetDirection(warp.GetTransformDomainDirection())
    return Grid.from_image(box).get_sublattice(0.5 / shape, 1 / shape, shape)


def get_domain(part: sitk.Transform) -> Grid | None:
    """Return the grid outside which the non-composite `part` is undefined, or None if it has no bound."""
    if not isinstance(part, sitk.DisplacementFieldTransform | sitk.BSplineTransform):
        return None
    grid = get_support_grid(part)
    if isinstance(part, sitk.DisplacementFieldTransform):
        field = part.GetDisplacementField()
        vectors = sitk.GetArrayViewFromImage(field)
        faces = [np.moveaxis(vectors, axis, 0)[[0, -1]] for axis in range(3) if grid.shape[axis] > 1] or [
            vectors
        ]
        tolerance = _MAX_TAPERED_DISPLACEMENT_VOXELS * grid.spacing.min()
        if all(np.abs(face).max() <= tolerance for face in faces):
            return None
    return grid


def contains_points(grid: Grid, points: Array) -> Array:
    """Return for each of `points` (N, 3) whether it lies in a voxel of `grid`."""
    indices = grid.to_indices(points)
    return np.asarray(((indices >= -0.5) & (indices < np.array(grid.shape) - 0.5)).all(axis=1))


def map_points_in_domain(transform: sitk.Transform, points: Array) -> tuple[Array, Array]:
    """Return the images (N, 3) of `points` (N, 3), and for each whether `transform` is defined there."""
    is_defined = np.ones(len(points), bool)
    for part in reversed(decompose_transform(transform)):
        if (domain := get_domain(part)) is not None:
            is_defined &= contains_points(domain, points)
        sources, points = points, map_points(part, points)
        if not part.IsLinear():
            is_defined &= np.abs(points - sources).max(axis=1) <= MAX_DEFINED_DISPLACEMENT_MM
    return points, is_defined


def map_defined_points(transform: sitk.Transform, points: Array) -> Array:
    """Return the images of `points` (N, 3). Raises IsaregError if `transform` is undefined at one."""
    mapped_points, is_defined = map_points_in_domain(transform, points)
    if not is_defined.all():
        raise IsaregError(
            f"Point {np.argmin(is_defined) + 1} lies outside the transform's domain. {OUTSIDE_DOMAIN_ADVICE}"
        )
    return mapped_points


def restrict_to_domain(transform: sitk.Transform) -> sitk.Transform:
    """Return `transform` with its undefined points mapped out of bounds, so that resampling fills them."""
    offset = np.full(3, OUT_OF_BOUNDS_OFFSET_MM)
    parts = []
    for part in decompose_transform(transform):
        parts.append(part)
        if (domain := get_domain(part)) is not None:
            # A field of one voxel that spans the domain cancels the translation for the points inside.
            box = domain.get_sublattice((np.array(domain.shape) - 1) / 2, domain.shape, (1, 1, 1))
            cancellation = sitk.DisplacementFieldTransform(box.to_image(-offset.reshape(1, 1, 1, 3)))
            parts += [sitk.TranslationTransform(3, offset.tolist()), cancellation]
    return compose_transforms(parts)
