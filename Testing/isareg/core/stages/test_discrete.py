"""The discrete search, and the translation search on its descriptors."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.ops.discrete import search_displacements
from isareg.core.ops.displacement import finalize_transform
from isareg.core.ops.filtering import blur_volume
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.stages.base import State
from isareg.core.stages.descriptor_search import DescriptorSearch
from isareg.core.stages.discrete import DiscreteSearchStage
from isareg.data.grid import Grid
from isareg.spatial.composition import map_points
from phantoms import (
    CPU,
    apply_mapping,
    compute_mean_distance,
    create_field_transform,
    create_noise_tensor,
    create_pyramid,
    create_rigid_matrix,
    create_scan,
    load_brain,
    map_voxels,
    move_image,
)


def change_contrast(image):
    return map_voxels(image, lambda v: np.interp(v, (0, 300, 700, 1000), (0, 1000, 500, 250)))


def create_image_pyramid(fixed, moving):
    config = DEFAULT_CONFIG.preprocessing
    return create_pyramid(*(create_working_volume(create_scan(i), CPU, config) for i in (fixed, moving)))


def test_two_regions_that_slide_past_each_other_keep_their_own_displacements():
    descriptors = blur_volume(create_noise_tensor(8, 12, 20, 20), np.full(3, 0.6))
    fixed = torch.cat([descriptors, torch.ones_like(descriptors[:1])])
    moving = torch.cat([fixed[:, :, :10].roll(3, 3), fixed[:, :, 10:]], 2)
    field = search_displacements(fixed, moving, 4, DEFAULT_CONFIG.discrete)
    assert field[:, :, :6, 2:14].mean((1, 2, 3)).tolist() == pytest.approx([0, 0, 3], abs=0.2)
    assert field[:, :, 14:].abs().max() < 0.2


def test_a_large_displacement_is_found_across_contrasts():
    brain = load_brain(3)
    grid = Grid.from_image(brain)
    offsets = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre
    bump = np.exp(-np.square(offsets).sum(-1, keepdims=True) / (2 * 40**2))
    true_transform = create_field_transform(brain, bump * (0, 24, 0))
    template = sitk.Resample(brain, true_transform)
    state = DiscreteSearchStage().run(
        State(create_image_pyramid(template, change_contrast(brain)), np.eye(4))
    )
    deformation = state.candidates[0].deformation
    mapping = finalize_transform(
        np.eye(4), deformation.field_in_steps, deformation.control.grid, DEFAULT_CONFIG
    )
    points = grid.to_points(np.argwhere(bump[..., 0] > 0.6))
    expected = map_points(true_transform, points)
    assert compute_mean_distance(points, expected) > 15
    assert compute_mean_distance(apply_mapping(mapping, points), expected) < 6


def test_a_translation_is_found_between_contrasts_and_partly_overlapping_fields_of_view():
    brain, translation = load_brain(3), (150, -60, 210)
    moving = move_image(change_contrast(brain)[:, :, 20:], create_rigid_matrix((0, 0, 0), translation))
    search = DescriptorSearch(create_image_pyramid(brain[:, :, :38], moving), is_rigid=False)
    assert search.matrix[:3, 3] == pytest.approx(translation, abs=6)
    assert search.score_pose(search.matrix) > 1.5 * search.score_pose(
        create_rigid_matrix((0, 0, 0), (150, -60, 240))
    )
