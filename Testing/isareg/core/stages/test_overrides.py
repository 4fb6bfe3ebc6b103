"""The user's overrides of the run's decisions, masks, and the check for a mirrored header."""

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.data.grid import Grid
from phantoms import align_pair, compute_jacobians, create_scan, create_smooth_warp, load_brain, map_voxels
from samples import get_voxels


def test_the_contrast_and_the_regularization_can_be_overridden():
    brain = load_brain(8)
    template = sitk.Resample(brain, create_smooth_warp(brain))
    results = [
        align_pair(template, brain, preset="fast", contrast=contrast, regularization=regularization)
        for contrast, regularization in (("same", "intra-subject"), ("different", "inter-subject"))
    ]
    decisions = [(result.decisions["contrast"], result.decisions["regularization"]) for result in results]
    assert decisions == [("same", "intra-subject"), ("different", "inter-subject")]


@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_mirrored_volume_is_reported(is_flipped):
    # The atlas is symmetric, and a random warp makes it asymmetric.
    template = sitk.Resample(load_brain(5), create_smooth_warp(load_brain(5), size=4, width=15))
    subject = map_voxels(template, lambda v: v[:, ::-1] if is_flipped else v[:, :, :])
    report = isareg.register(template, subject, stages=("rigid",)).brief_report
    assert (report.doubtful, "mirror image" in report.summary()) == (is_flipped, is_flipped)


def test_a_masked_lesion_keeps_its_volume():
    brain = load_brain(5)
    grid, voxels = Grid.from_image(brain), get_voxels(brain)
    offsets = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre - (25, 0, 15)
    lesion = np.linalg.norm(offsets, axis=-1) < 22
    subject = grid.to_image(np.where(lesion, 100, voxels))
    masked, unmasked = (
        compute_jacobians(align_pair(brain, create_scan(subject, mask)).mapping, grid)[lesion].mean()
        for mask in (grid.to_image((~lesion).astype(np.uint8)), None)
    )
    assert masked == pytest.approx(1, abs=0.1)
    assert abs(masked - 1) < abs(unmasked - 1)
