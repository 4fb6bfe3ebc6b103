"""Corrects a mapping near the guides: by the labels, and then by the landmarks, which take precedence."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import Config
from isareg.core.guidance.config import GuidanceConfig
from isareg.core.guidance.guides import Guides
from isareg.core.guidance.label_flow import follow_labels
from isareg.core.guidance.landmark_flow import follow_landmarks
from isareg.core.ops.displacement import convert_to_millimetres, convert_to_steps
from isareg.core.ops.folding import remove_folding, taper_displacement
from isareg.data.grid import Array, Grid
from isareg.data.mapping import Field, Mapping
from isareg.report import format_list
from isareg.spatial.composition import map_points
from isareg.spatial.resampling import expand_grid


def follow_guides(
    mapping: Mapping, guides: Guides, template: Grid, config: Config, guidance: GuidanceConfig
) -> tuple[Mapping, list[str]]:
    """Returns `mapping`, which must have a field, corrected without folds, and notes on unmet `guides`.

    `template` is the template's own grid.
    """
    assert mapping.field is not None
    points = np.vstack([guides.landmarks[:, 0], *(region.grid.corners for region, _ in guides.regions)])
    steps, grid = _prepare_field(mapping.field, points, template)

    def unfold_field(field: Tensor) -> Tensor:
        return _crop_or_pad(*_unfold_field(field, grid, config), grid)

    unmet_labels, unmet_landmarks = [], []
    if guides.regions:
        steps, overlaps = follow_labels(
            steps, grid, mapping.matrix, guides.regions, guidance.labels, unfold_field
        )
        unmet_labels = [
            f"{name} (Dice {dice:.2f})"
            for name, dice in zip(guides.region_names, overlaps, strict=True)
            if dice < guidance.labels.unmet_dice
        ]
    if len(guides.landmarks):
        steps = follow_landmarks(
            steps, grid, mapping.matrix, guides.landmarks, guidance.landmarks, unfold_field
        )
    mapping = Mapping(mapping.matrix, convert_to_millimetres(*_unfold_field(steps, grid, config)))
    if len(guides.landmarks):
        residuals = map_points(mapping.to_transform(), guides.landmarks[:, 0]) - guides.landmarks[:, 1]
        unmet_landmarks = [
            f"{name} ({distance:.3g} mm)"
            for name, distance in zip(guides.landmark_names, np.linalg.norm(residuals, axis=1), strict=True)
            if distance > guidance.landmarks.unmet_distance * np.median(template.spacing)
        ]
    return mapping, [
        f"Guide {kind} not met, as they conflict with others or would cause folds: {format_list(items)}."
        for kind, items in (("labels", unmet_labels), ("landmarks", unmet_landmarks))
        if items
    ]


def _prepare_field(field: Field, points: Array, template: Grid) -> tuple[Tensor, Grid]:
    """Returns the tapered `field` in steps, and its grid, padded to contain `points` (N, 3).

    If `template` is a single slice, `field` has its axes, and only its plane is kept.
    """
    grid, is_flat = expand_grid(field.grid, points), np.array(template.shape) == 1
    start = np.rint(grid.to_indices(template.centre)) * is_flat
    grid = grid.get_sublattice(start, 1, np.where(is_flat, 1, grid.shape))
    return _crop_or_pad(convert_to_steps(field, torch.device("cpu")), field.grid, grid), grid


def _crop_or_pad(steps: Tensor, source: Grid, target: Grid) -> Tensor:
    """Returns `steps` (3, k, j, i) on `target`, another box of the lattice of `source`, with zeros beyond."""
    low = np.rint(target.to_indices(source.matrix[:3, 3])).astype(int)
    margins = np.column_stack([low, np.array(target.shape) - source.shape - low])
    return functional.pad(steps, margins[::-1].ravel().tolist()).contiguous()


def _unfold_field(steps: Tensor, grid: Grid, config: Config) -> tuple[Tensor, Grid]:
    """Returns `steps` on `grid` tapered and without folds. A field that is still tapered keeps its grid."""
    if 1 in grid.shape or any(steps.select(axis, end).any() for axis in (1, 2, 3) for end in (0, -1)):
        steps, grid = taper_displacement(steps, grid, config.finalization)
    return remove_folding(steps, config), grid
