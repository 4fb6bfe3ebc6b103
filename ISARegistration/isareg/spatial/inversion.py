"""Inverts any SimpleITK transform, at points or on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid, transform_points
from isareg.data.mapping import Mapping
from isareg.errors import IsaregError
from isareg.spatial.composition import (
    compute_affine_matrix,
    decompose_transform,
    get_grid_points,
    map_points,
)
from isareg.spatial.domain import (
    MAX_DEFINED_DISPLACEMENT_MM,
    OUT_OF_BOUNDS_OFFSET_MM,
    OUTSIDE_DOMAIN_ADVICE,
    contains_points,
    get_domain,
    get_support_grid,
)
from isareg.spatial.resampling import coarsen_grid, expand_grid

type PointFunction = Callable[[Array], Array]

_MAX_NEWTON_ITERATIONS = 60
_TARGET_RESIDUAL_VOXELS = 1e-3
_MAX_RESIDUAL_VOXELS = 0.1
_MIN_STEP_SIZE = 1e-3
_MIN_JACOBIAN_DETERMINANT = 1e-4
_AFFINE_FIT_SAMPLE_COUNT = 4096
_MAX_INVERSE_NODE_COUNT = 2_000_000


def solve_inverse_points(transform: sitk.Transform, targets: Array) -> tuple[Array, Array]:
    """Return the points (N, 3) that `transform` maps to `targets` (N, 3), and for each whether it is valid.

    A point is invalid if the solver did not converge or it lies outside the transform's domain.
    """
    is_valid = np.ones(len(targets), bool)
    for part in decompose_transform(transform):
        if part.IsLinear():
            targets = transform_points(np.linalg.inv(compute_affine_matrix(part)), targets)
        else:
            targets, is_solved = _invert_warp(part, targets)
            is_valid &= is_solved
    return targets, is_valid


def find_preimages(transform: sitk.Transform, targets: Array) -> Array:
    """Return the points that `transform` maps to `targets` (N, 3). Raises IsaregError if one has none."""
    points, is_valid = solve_inverse_points(transform, targets)
    if not is_valid.all():
        raise IsaregError(
            f"Point {np.argmin(is_valid) + 1} has no counterpart: the transform folds there, or the "
            f"counterpart lies outside its domain. {OUTSIDE_DOMAIN_ADVICE}"
        )
    return points


def invert_transform(transform: sitk.Transform, grid: Grid, *, extrapolate: bool = False) -> sitk.Transform:
    """Return the inverse of `transform`, valid over `grid` in the space that `transform` maps into.

    Points without a valid preimage are mapped out of bounds, so that resampling fills them. With
    `extrapolate` they get the displacement of the nearest point that has one.
    """
    if transform.IsLinear():
        return _invert_linear(transform)
    nodes = coarsen_grid(grid, _MAX_INVERSE_NODE_COUNT).pad(1)
    targets = get_grid_points(nodes)
    points, is_valid = solve_inverse_points(transform, targets)
    if not is_valid.any():
        raise IsaregError(
            "The transform has no inverse anywhere on the reference grid: they do not overlap, or the "
            "transform is singular."
        )
    vectors, is_invalid = (points - targets).reshape(*nodes.shape, 3), ~is_valid.reshape(nodes.shape)
    if is_invalid.any():
        from scipy.ndimage import distance_transform_edt

        # Interpolation next to an invalid node must not read the solver's last iterate.
        nearest = distance_transform_edt(is_invalid, nodes.spacing, False, return_indices=True)
        vectors = vectors[tuple(nearest)]
    inverse = sitk.DisplacementFieldTransform(nodes.to_image(vectors))
    if extrapolate or not is_invalid.any():
        return inverse
    offsets = is_invalid[..., None] * np.full(3, OUT_OF_BOUNDS_OFFSET_MM)
    exclusion = sitk.DisplacementFieldTransform(nodes.to_image(offsets))
    exclusion.SetInterpolator(sitk.sitkNearestNeighbor)
    return sitk.CompositeTransform([inverse, exclusion])


def invert_parts(parts: Sequence[sitk.Transform]) -> list[sitk.Transform]:
    """Return the parts of the inverse of the non-composite `parts`, both in ITK's order.

    Each is inverted by itself, so that the inverse needs no reference grid and keeps its affine part apart.
    """
    inverses = (
        _invert_linear(part) if part.IsLinear() else invert_transform(part, _find_range_grid(part))
        for part in reversed(parts)
    )
    return [part for inverse in inverses for part in decompose_transform(inverse)]


def _invert_linear(transform: sitk.Transform) -> sitk.Transform:
    return Mapping(np.linalg.inv(compute_affine_matrix(transform))).to_transform()


def _find_range_grid(warp: sitk.Transform) -> Grid:
    """Return a grid of the resolution of `warp`, a field or a B-spline, that covers its displaced support."""
    support = get_support_grid(warp)
    if get_domain(warp) is None:
        return support
    samples, mapped_samples = _sample_warp(warp, support)
    matrix = _fit_affine(samples, mapped_samples)
    sheared = support.apply_matrix(matrix)
    # The polar decomposition gives the nearest orthogonal axes.
    left, _, right = np.linalg.svd(sheared.matrix[:3, :3] / sheared.spacing)
    orthogonal_matrix = sheared.matrix.copy()
    orthogonal_matrix[:3, :3] = left @ right * sheared.spacing
    grid = expand_grid(Grid(support.shape, orthogonal_matrix), sheared.corners)
    max_residual_mm = np.linalg.norm(mapped_samples - transform_points(matrix, samples), axis=1).max()
    return grid.pad(np.ceil(max_residual_mm / grid.spacing) * (np.array(grid.shape) > 1))


def _sample_warp(warp: sitk.Transform, support: Grid) -> tuple[Array, Array]:
    """Return points (N, 3) of `support` at which `warp` is defined, and their images."""
    # Exactly at a node, a field has no fraction of an undefined neighbour's offset.
    indices = support.to_indices(get_grid_points(coarsen_grid(support, _AFFINE_FIT_SAMPLE_COUNT)))
    samples = support.to_points(np.rint(indices).clip(0, np.array(support.shape) - 1))
    mapped_samples = map_points(warp, samples)
    is_defined = np.abs(mapped_samples - samples).max(axis=1) <= MAX_DEFINED_DISPLACEMENT_MM
    if not is_defined.any():
        raise IsaregError("The transform cannot be inverted, as it maps nearly all points out of bounds.")
    return samples[is_defined], mapped_samples[is_defined]


def _invert_warp(warp: sitk.Transform, targets: Array) -> tuple[Array, Array]:
    """`solve_inverse_points` for one displacement field or B-spline."""
    support, domain = get_support_grid(warp), get_domain(warp)
    samples, mapped_samples = _sample_warp(warp, support)
    function: PointFunction = partial(map_points, warp)
    if domain is not None:
        function = partial(_extrapolate_warp, warp, domain, _fit_affine(samples, mapped_samples))
    # A field can contain a large rotation, for which the targets themselves are a poor initial estimate.
    initial_points = transform_points(_fit_affine(mapped_samples, samples), targets)
    points, is_valid = _solve_newton(function, targets, initial_points, support.spacing.min())
    return points, is_valid if domain is None else is_valid & contains_points(domain, points)


def _extrapolate_warp(warp: sitk.Transform, domain: Grid, matrix: Array, points: Array) -> Array:
    """Evaluate `warp` at `points` (N, 3), continued beyond `domain` with the slope of `matrix` (4, 4).

    ITK's identity outside the domain is discontinuous, and would offer the solver false solutions.
    """
    clamped = domain.to_points(domain.to_indices(points).clip(0, np.array(domain.shape) - 1))
    return np.asarray(map_points(warp, clamped) + (points - clamped) @ matrix[:3, :3].T)


def _solve_newton(
    function: PointFunction, targets: Array, points: Array, voxel_size_mm: float
) -> tuple[Array, Array]:
    """Solve `function(points) = targets` (N, 3) by damped Newton iteration, updating `points` in place.

    Returns `points`, and for each whether it converged. Tolerances are relative to `voxel_size_mm`.
    """
    tolerance = _TARGET_RESIDUAL_VOXELS * voxel_size_mm
    residuals = targets - function(points)
    errors = np.linalg.norm(residuals, axis=1)
    step_sizes = np.ones(len(points))
    active = np.flatnonzero(errors > tolerance)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        if not active.size:
            break
        values = targets[active] - residuals[active]
        jacobians = _estimate_jacobians(function, points[active], values, tolerance)
        steps = np.linalg.solve(jacobians, residuals[active, :, None])[..., 0]
        trial_points = points[active] + step_sizes[active, None] * steps
        trial_residuals = targets[active] - function(trial_points)
        trial_errors = np.linalg.norm(trial_residuals, axis=1)
        # Backtracking: a step that increases the residual is rejected and shortened.
        is_improved = trial_errors < errors[active]
        step_sizes[active] = np.minimum(step_sizes[active] * np.where(is_improved, 2, 0.3), 1)
        accepted = active[is_improved]
        points[accepted], residuals[accepted] = trial_points[is_improved], trial_residuals[is_improved]
        errors[accepted] = trial_errors[is_improved]
        active = active[(errors[active] > tolerance) & (step_sizes[active] > _MIN_STEP_SIZE)]
    return points, errors < _MAX_RESIDUAL_VOXELS * voxel_size_mm


def _estimate_jacobians(function: PointFunction, points: Array, values: Array, step_mm: float) -> Array:
    """Return forward differences (N, 3, 3) from `values = function(points)`; the identity where singular."""
    jacobians = np.stack([(function(points + step_mm * axis) - values) / step_mm for axis in np.eye(3)], -1)
    jacobians[np.abs(np.linalg.det(jacobians)) < _MIN_JACOBIAN_DETERMINANT] = np.eye(3)
    return jacobians


def _fit_affine(sources: Array, targets: Array) -> Array:
    """Return the least-squares matrix (4, 4) from `sources` to `targets`, both (N, 3).

    Fitting displacements leaves the identity along the normal of coplanar sources.
    """
    centroid, translation = sources.mean(axis=0), (targets - sources).mean(axis=0)
    slope = np.linalg.lstsq(sources - centroid, targets - sources - translation, rcond=1e-6)[0].T
    matrix = np.eye(4)
    matrix[:3] += np.column_stack([slope, translation - slope @ centroid])
    return matrix
