"""The Jacobian determinant and the displacement magnitude of a transform."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import SimpleITK as sitk

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.composition import (
    compose_transforms,
    compute_affine_matrix,
    compute_displacement_field,
    decompose_transform,
)
from isareg.spatial.domain import MAX_DEFINED_DISPLACEMENT_MM, get_domain, restrict_to_domain
from isareg.spatial.planar import match_image_dimension
from isareg.spatial.resampling import coarsen_grid
from isareg.spatial.separable import SeparableTransform
from isareg.spatial.slabs import get_slab_grid, split_into_slabs

_MAX_MAP_VOXEL_COUNT = 4_000_000
_MIN_SLAB_DEPTH = 6  # each slab also samples the slice before and after it


def iterate_jacobian_slabs(transform: sitk.Transform, grid: Grid) -> Iterator[tuple[slice, Array]]:
    """Yield each range of k of `grid` with the Jacobian determinants (k, j, i) of `transform` there.

    They are central differences. A determinant is NaN beside a point that is mapped out of bounds.
    """
    parts = decompose_transform(transform)
    outer_parts = list(itertools.takewhile(lambda part: part.IsLinear(), parts))
    inner = compose_transforms(parts[len(outer_parts) :])
    separable = SeparableTransform.from_transform(inner, grid)
    sample_slab = (
        separable.compute_displacements if separable else partial(_sample_displacements, inner, grid)
    )
    axis_vectors = grid.matrix[:3, :3].T
    scale = math.prod(map(_compute_linear_determinant, outer_parts)) / float(np.linalg.det(axis_vectors))

    def compute_slab(slab: slice) -> tuple[slice, Array]:
        start = max(slab.start - 1, 0)
        vectors = sample_slab(slice(start, min(slab.stop + 1, grid.shape[0])))
        if max(vectors.max(), -vectors.min()) > MAX_DEFINED_DISPLACEMENT_MM:
            vectors[np.abs(vectors) > MAX_DEFINED_DISPLACEMENT_MM] = np.nan
        interior = slice(slab.start - start, slab.stop - start)
        a = _differentiate(vectors, 0, axis_vectors[0])[:, interior]
        b, c = (_differentiate(vectors[:, interior], axis, axis_vectors[axis]) for axis in (1, 2))
        determinants = sum(a[n] * (b[n - 2] * c[n - 1] - b[n - 1] * c[n - 2]) for n in range(3))
        return slab, np.asarray(determinants * scale)

    # ITK samples other transforms on its own threads.
    map_slabs = map_on_cores if separable else map
    yield from map_slabs(compute_slab, split_into_slabs(grid.shape, _MIN_SLAB_DEPTH))


def compute_jacobian_determinant(transform: sitk.Transform, grid: Grid) -> Array:
    """Return the Jacobian determinant (k, j, i) of `transform`, by central differences on `grid`."""
    determinants = np.empty(grid.shape, np.float32)
    for slab, values in iterate_jacobian_slabs(transform, grid):
        determinants[slab] = values
    return determinants


def compute_affine_determinant(transform: sitk.Transform) -> float | None:
    """Return the product of the determinants of the linear parts of `transform`.

    Returns None if it has none and does not taper to zero, as its affine part is then within a field.
    """
    parts = decompose_transform(transform)
    linear_parts = [part for part in parts if part.IsLinear()]
    if not linear_parts and any(get_domain(part) for part in parts):
        return None
    return math.prod(map(_compute_linear_determinant, linear_parts))


def compute_jacobian_map(transform: sitk.Transform, template: sitk.Image) -> sitk.Image:
    """Return the Jacobian determinant over `template`; above 1 where the subject is larger."""
    grid = coarsen_grid(Grid.from_image(template), _MAX_MAP_VOXEL_COUNT)
    return match_image_dimension(grid.to_image(compute_jacobian_determinant(transform, grid)), template)


def compute_log_jacobian_map(
    transform: sitk.Transform, template: sitk.Image, exclude_affine: bool = False
) -> sitk.Image:
    """Return the natural logarithm of the Jacobian determinant, as float32 on the grid of `template`.

    It is NaN where `transform` folds or is undefined. `exclude_affine` omits the linear parts' constant.
    """
    divisor = compute_affine_determinant(transform) if exclude_affine else 1
    if divisor is None:
        raise IsaregError(
            "The affine part cannot be excluded from a transform that is a single field. "
            "Give the registration's .h5 file, or its warp and its matrix as a chain."
        )
    # Pasting each slab avoids a second copy of the whole volume.
    output = sitk.Image(template.GetSize(), sitk.sitkFloat32)
    for slab, determinants in iterate_jacobian_slabs(
        restrict_to_domain(transform), Grid.from_image(template)
    ):
        ratios = determinants / divisor
        logarithms = np.log(np.where(ratios > 0, ratios, np.nan))
        output[:, :, slab] = sitk.GetImageFromArray(logarithms, isVector=False)
    output.CopyInformation(template)
    return match_image_dimension(output, template)


def compute_displacement_map(transform: sitk.Transform, template: sitk.Image) -> sitk.Image:
    """Return the distance that `transform` moves each point of `template`, in millimetres."""
    grid = coarsen_grid(Grid.from_image(template), _MAX_MAP_VOXEL_COUNT)
    return match_image_dimension(sitk.VectorMagnitude(compute_displacement_field(transform, grid)), template)


def _sample_displacements(transform: sitk.Transform, grid: Grid, slab: slice) -> Array:
    """Return the displacements (3, k, j, i), in millimetres, of the range `slab` of k of `grid`."""
    field = compute_displacement_field(transform, get_slab_grid(grid, slab))
    return np.array(np.moveaxis(sitk.GetArrayViewFromImage(field), -1, 0), order="C")


def _differentiate(vectors: Array, axis: int, axis_vector: Array) -> Array:
    """Return the change of position per voxel along `axis`, from displacement `vectors` (3, k, j, i).

    This is np.gradient without its temporary arrays. Along the normal of a single slice the displacement is
    taken as constant.
    """
    derivatives = np.zeros(vectors.shape, np.float32)
    values, output = np.moveaxis(vectors, axis + 1, 0), np.moveaxis(derivatives, axis + 1, 0)
    if len(values) > 1:
        np.subtract(values[2:], values[:-2], out=output[1:-1])
        derivatives *= 0.5
        output[0], output[-1] = values[1] - values[0], values[-1] - values[-2]
    derivatives += axis_vector.astype(np.float32)[:, None, None, None]
    return derivatives


def _compute_linear_determinant(transform: sitk.Transform) -> float:
    return float(np.linalg.det(compute_affine_matrix(transform)))
