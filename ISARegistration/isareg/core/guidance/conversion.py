"""Converts any transform to the mapping that guidance corrects, and that to the pipeline's deformation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from isareg.core.config import Config
from isareg.core.guidance.config import GuidanceConfig
from isareg.core.ops.displacement import ControlGrid, Deformation
from isareg.core.ops.interpolation import apply_affine, create_affine_grid, sample_volume
from isareg.core.preprocessing.initial_transform import InitialTransform
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Grid, remove_translation
from isareg.data.mapping import Field, Mapping
from isareg.errors import IsaregError
from isareg.spatial.composition import (
    compose_transforms,
    compute_affine_matrix,
    compute_displacement_field,
    decompose_transform,
)
from isareg.spatial.domain import (
    MAX_DEFINED_DISPLACEMENT_MM,
    OUTSIDE_DOMAIN_ADVICE,
    get_domain,
    restrict_to_domain,
)
from isareg.spatial.resampling import coarsen_grid


def convert_to_mapping(
    transform: sitk.Transform, template: Grid, config: Config, guidance: GuidanceConfig
) -> Mapping:
    """Returns `transform` as a mapping with a field: exact if it has that form, or sampled on `template`."""
    grid = coarsen_grid(template, guidance.linear_field_voxel_budget)
    if transform.IsLinear():
        return Mapping(compute_affine_matrix(transform), Field(np.zeros((*grid.shape, 3), np.float32), grid))
    *outer_parts, warp = decompose_transform(transform)
    if isinstance(warp, sitk.DisplacementFieldTransform) and all(part.IsLinear() for part in outer_parts):
        image = warp.GetDisplacementField()
        field = Field(sitk.GetArrayFromImage(image).astype(np.float32), Grid.from_image(image))
        # A coarser field could not resolve the guides.
        is_fine = np.median(field.grid.spacing) <= 2 * np.median(grid.spacing)
        if is_fine and 1 not in (*template.shape, *field.grid.shape) and get_domain(warp) is None:
            return Mapping(compute_affine_matrix(compose_transforms(outer_parts)), field)
    grid = coarsen_grid(template, guidance.field_voxel_budget)
    config = replace(
        config, finalization=replace(config.finalization, composition_voxel_budget=grid.voxel_count)
    )
    initial = InitialTransform(_extend_domain(transform, grid))
    return initial.compose_with(Mapping(np.eye(4)), grid, torch.device("cpu"), config)


def convert_to_deformation(mapping: Mapping, template: Volume) -> Deformation:
    """Returns the field of `mapping` with a control point at every second voxel of `template`."""
    assert mapping.field is not None
    strides = np.where(template.tap_spacing > 0.5, 2, 1)
    grid = template.grid.get_sublattice(0, strides, np.array(template.grid.shape) // strides + 1)
    vectors = to_tensor(mapping.field.vectors, template.device).movedim(-1, 0).contiguous()
    indices = create_affine_grid(
        np.linalg.solve(mapping.field.grid.matrix, grid.matrix), grid.shape, template.device
    )
    to_units = np.diag([*grid.spacing / template.scale, 1]) @ remove_translation(np.linalg.inv(grid.matrix))
    field = apply_affine(to_units, sample_volume(vectors, indices))
    return Deformation(field, field, ControlGrid(grid, template.scale, strides))


def _extend_domain(transform: sitk.Transform, grid: Grid) -> sitk.Transform:
    """Returns `transform` as a field on `grid`, with the nearest displacement where it is undefined."""
    vectors = sitk.GetArrayFromImage(compute_displacement_field(restrict_to_domain(transform), grid))
    is_undefined = (np.abs(vectors) > MAX_DEFINED_DISPLACEMENT_MM).any(-1)
    if is_undefined.all():
        raise IsaregError(
            f"The template lies outside the initial transform's domain. {OUTSIDE_DOMAIN_ADVICE}"
        )
    if is_undefined.any():
        nearest = ndimage.distance_transform_edt(is_undefined, grid.spacing, False, True)
        vectors = vectors[tuple(nearest)]
    return sitk.DisplacementFieldTransform(grid.to_image(vectors.astype(np.float64)))
