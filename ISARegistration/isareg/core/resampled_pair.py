"""A template and a subject that are compared through a given transform, outside the pipeline."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from isareg.core.config import DEFAULT_CONFIG, Config
from isareg.core.isa.learning import learn_model
from isareg.core.ops.interpolation import apply_affine, create_affine_grid, sample_volume
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Grid, remove_translation
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.spatial.composition import compute_displacement_field
from isareg.spatial.domain import MAX_DEFINED_DISPLACEMENT_MM, restrict_to_domain


@dataclass(frozen=True, eq=False)
class WorkingPair:
    """The working volumes of a template and a subject, at one scale, with their `model`."""

    fixed: Volume
    moving: Volume
    model: Model


def create_working_pair(
    template: Scan, subject: Scan, model: Model | None, device: torch.device, config: Config = DEFAULT_CONFIG
) -> WorkingPair:
    """Returns the first contrast of both scans, at the finest scale that both support.

    Without `model`, it is learned from them.
    """
    template, subject = (replace(scan, images=scan.images[:1]) for scan in (template, subject))
    fixed = create_working_volume(template, device, config.preprocessing)
    moving = create_working_volume(subject, device, config.preprocessing, fixed.scale)
    fixed = fixed.downsample(moving.scale)
    model = model or learn_model(sorted([fixed, moving], key=Volume.compute_sort_key), config.training)
    return WorkingPair(fixed, moving, Model(model.networks[:1]))


def sample_displacements(
    transform: sitk.Transform, grid: Grid, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Returns the displacements (3, k, j, i) of `transform` in LPS millimetres, and where it is defined."""
    field = compute_displacement_field(restrict_to_domain(transform), grid)
    displacements = to_tensor(np.moveaxis(sitk.GetArrayFromImage(field), -1, 0), device)
    is_defined = displacements.abs().amax(0) <= MAX_DEFINED_DISPLACEMENT_MM
    return displacements * is_defined, is_defined


def resample_volume(
    volume: Volume, grid: Grid, displacements: Tensor | None = None, is_defined: Tensor | bool = True
) -> Volume:
    """Returns `volume` at the points of `grid` plus `displacements` (3, k, j, i).

    Its mask is the part of `is_defined` (k, j, i) that maps into the field of view and the mask of `volume`.
    """
    to_indices = np.linalg.inv(volume.grid.matrix)
    indices = create_affine_grid(to_indices @ grid.matrix, grid.shape, volume.device)
    if displacements is not None:
        indices += apply_affine(remove_translation(to_indices), displacements)
    return replace(
        volume,
        values=sample_volume(volume.values, indices),
        grid=grid,
        truncated_faces=np.zeros((2, 3), bool),
        mask=volume.compute_coverage(indices.flatten(1)).view(1, *grid.shape) * is_defined,
        _downsampled={},
    )
