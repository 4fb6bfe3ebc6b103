"""Key-point matches, and the initial deformation fitted to them."""

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

from isareg.core.config import (
    Config,
    DiscreteConfig,
    KeypointConfig,
)
from isareg.data.grid import Grid, transform_points
from isareg.spatial.composition import map_points
from phantoms import (
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_field_transform,
    create_smooth_warp,
    load_brain,
)


def test_key_points_lie_on_the_true_warp():
    true_transform = create_smooth_warp(load_brain(), size=6, width=25)
    actual = align_pair(sitk.Resample(load_brain(), true_transform), load_brain())
    starts, ends = actual.matches.transpose(1, 0, 2)
    expected = map_points(true_transform, starts)
    assert len(starts) > 100
    assert compute_mean_distance(ends, expected) < 0.7 * compute_mean_distance(
        transform_points(actual.mapping.matrix, starts), expected
    )


def test_key_points_recover_a_large_local_displacement():
    """A fine texture vanishes on the coarse levels, so descent cannot find the displacement."""
    noise = np.random.default_rng(0).standard_normal((20, 90, 100))
    subject = sitk.GetImageFromArray(gaussian_filter(noise, 1.2) - gaussian_filter(noise, 1.5))
    grid = Grid.from_image(subject)
    offsets = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre
    plateau = np.clip((45 - np.abs(offsets[..., :1])) / 30, 0, 1)
    true_transform = create_field_transform(subject, plateau * (0, 25, 0))
    template, points = (
        sitk.Resample(subject, true_transform),
        grid.to_points(np.argwhere(np.abs(offsets).max(-1) < 8)),
    )
    with_points, without = (
        apply_mapping(align_pair(template, subject, config=config, stages=("deformable",)).mapping, points)
        for config in (
            Config(discrete=DiscreteConfig(passes=()), keypoints=KeypointConfig(voxel_budget=budget))
            for budget in (KeypointConfig.voxel_budget, 0)
        )
    )
    assert compute_mean_distance(with_points, map_points(true_transform, points)) < 0.5
    assert compute_mean_distance(without, map_points(true_transform, points)) > 5
