"""The regularization and the control grid of the deformable stage."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.core.config import (
    Config,
    DeformableConfig,
    PyramidConfig,
    SelectionConfig,
)
from isareg.data.grid import Grid
from isareg.spatial.composition import map_points
from phantoms import (
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_jacobians,
    compute_mean_distance,
    create_smooth_warp,
    load_brain,
    map_voxels,
    sample_tissue_points,
)


def test_more_smoothness_gives_a_smoother_field():
    template = sitk.Resample(load_brain(), create_smooth_warp(load_brain(), size=2, width=6))
    rough, smooth = (
        compute_jacobians(align_pair(template, load_brain(), smoothness=s).mapping, Grid.from_image(template))
        for s in (1, 10)
    )
    assert np.log(smooth).std() < 0.7 * np.log(rough).std()


@pytest.mark.parametrize(
    ("curve", "rough_warp"),
    [((0, 300, 700, 1000), (1.3, 5)), ((0, 500, 1000, 400), (3.2, 7))],
    ids=["same", "other contrast"],
)
def test_the_images_select_the_regularization(curve, rough_warp):
    """Each warp has a lower error than under the regularization that suits the other."""
    subject = map_voxels(load_brain(3), lambda v: np.interp(v, (0, 300, 700, 1000), curve))
    noise = np.random.default_rng(0).normal(0, 60, Grid.from_image(subject).shape)
    subject = map_voxels(subject, lambda v: v + noise)

    def compute_warp_error(true_transform, config=None):
        template = sitk.Resample(load_brain(3), true_transform)
        points = sample_tissue_points(template)
        return compute_mean_distance(
            apply_mapping(align_pair(template, subject, config=config).mapping, points),
            map_points(true_transform, points),
        )

    smooth, rough = create_smooth_warp(subject, 3, 35), create_smooth_warp(subject, *rough_warp)
    chosen = compute_warp_error(smooth), compute_warp_error(rough)
    for true_transform, actual, threshold in zip((smooth, rough), chosen, (-9, 9), strict=True):
        selection = SelectionConfig(gain_to_keep=threshold, gain_to_switch=threshold)
        assert actual < 0.97 * compute_warp_error(
            true_transform, Config(deformable=DeformableConfig(selection=selection))
        )


def test_a_strided_field_inverts_at_voxel_centres_as_well_as_between_them():
    template = sitk.Resample(load_brain(), create_smooth_warp(load_brain(), size=3, width=7))
    actual = align_pair(
        template,
        load_brain(),
        config=Config(pyramid=PyramidConfig(control_point_budget=20_000, dense_control_point_budget=0)),
    )
    centres = sample_tissue_points(template)
    anywhere = centres + np.random.default_rng(0).uniform(-0.5, 0.5, centres.shape) * VOXEL_SIZE
    inverse = actual.compute_inverse()
    errors = [
        compute_mean_distance(apply_mapping(inverse, apply_mapping(actual.mapping, points)), points)
        for points in (centres, anywhere)
    ]
    assert actual.mapping.field.grid.spacing == pytest.approx(2 * VOXEL_SIZE)
    assert errors[0] < errors[1] < 0.08 * VOXEL_SIZE
