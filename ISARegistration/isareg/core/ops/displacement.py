"""Displacement fields during optimization, and their conversion to mappings in millimetres."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import Config, FinalizationConfig
from isareg.core.ops.filtering import (
    apply_separable,
    create_interpolation_matrix,
    create_sharpening_matrix,
    multiply_matrices,
    resize_volume,
)
from isareg.core.ops.folding import remove_folding, taper_displacement
from isareg.core.ops.interpolation import apply_affine, create_index_grid, sample_volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array, Grid, remove_translation
from isareg.data.mapping import Field, Mapping


@dataclass(frozen=True, eq=False)
class ControlGrid:
    """The control points of a field on one pyramid level, whose voxel size is `scale` millimetres."""

    grid: Grid
    scale: float
    strides: Array  # (3,) voxels between control points

    @property
    def spacing(self) -> Array:
        """The distance (3,) between control points, in units of `scale`."""
        return np.asarray(self.grid.spacing / self.scale)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Displacements (3, k, j, i) on `control`, along its axes and in units of its scale.

    `field` is the composition of all updates. Regularization acts on their sum, `accumulated_update`:
    like a velocity field, it penalizes compression and expansion equally.
    """

    field: Tensor
    accumulated_update: Tensor
    control: ControlGrid

    @classmethod
    def create_identity(cls, control: ControlGrid, device: torch.device) -> Deformation:
        zeros = torch.zeros(3, *control.grid.shape, device=device)
        return cls(zeros, zeros, control)

    @property
    def field_in_steps(self) -> Tensor:
        """`field` in units of the control points' spacing."""
        return self.field * self._steps_per_unit

    @property
    def _steps_per_unit(self) -> Tensor:
        return to_tensor(self.control.scale / self.control.grid.spacing, self.field.device).view(3, 1, 1, 1)

    def resample_to_grid(self, control: ControlGrid) -> Deformation:
        if control is self.control:
            return self
        both = torch.cat([self.field, self.accumulated_update]) * (self.control.scale / control.scale)
        both = resize_volume(both, self.control.grid, control.grid)
        return Deformation(both[:3], both[3:], control)

    def compose_with(self, update: Tensor) -> Deformation:
        """Returns the deformation that first displaces a point by `update`, and then applies this one."""
        indices = create_index_grid(self.control.grid.shape, update.device)
        field = update + sample_volume(self.field, indices.addcmul_(update, self._steps_per_unit))
        return replace(self, field=field, accumulated_update=self.accumulated_update + update)


def convert_to_steps(field: Field, device: torch.device) -> Tensor:
    """Returns the displacements (3, k, j, i) of `field` in steps of its grid."""
    vectors = to_tensor(field.vectors, device).movedim(-1, 0).contiguous()
    return apply_affine(remove_translation(np.linalg.inv(field.grid.matrix)), vectors)


def convert_to_millimetres(steps: Tensor, grid: Grid) -> Field:
    """The reverse of `convert_to_steps`."""
    return Field(to_array(apply_affine(remove_translation(grid.matrix), steps).movedim(0, -1)), grid)


def offset_control_points(deformation: Deformation, config: FinalizationConfig) -> tuple[Tensor, Grid]:
    """Returns the field in steps, on a grid that lies off the voxel centres.

    The derivative is discontinuous at control points, where an inverse has its largest error, and
    resampling evaluates the field at voxel centres.
    """
    grid, strides = deformation.control.grid, deformation.control.strides
    offsets = np.where(strides > 1, config.strided_offset, config.dense_offset) * (np.array(grid.shape) > 1)
    matrices = []
    for length, offset in zip(grid.shape, offsets, strict=True):
        interpolation = create_interpolation_matrix(np.arange(length) + offset, length)
        sharpening = create_sharpening_matrix(length, config.sharpening * offset * (1 - offset))
        matrices.append(multiply_matrices([interpolation, sharpening], deformation.field.device))
    return apply_separable(deformation.field_in_steps, matrices), grid.get_sublattice(offsets, 1, grid.shape)


def finalize_transform(matrix: Array, steps: Tensor, grid: Grid, config: Config) -> Mapping:
    """Returns `matrix` after the field `steps` on `grid`: without folds, and tapered beyond the grid."""
    steps, grid = taper_displacement(steps, grid, config.finalization)
    return Mapping(matrix, convert_to_millimetres(remove_folding(steps, config), grid))
