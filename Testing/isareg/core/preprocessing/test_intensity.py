"""The result does not depend on how intensities are stored or scaled."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from isareg.core.config import (
    DEFAULT_CONFIG,
)
from isareg.core.preprocessing.intensity import equalize_histogram
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from phantoms import (
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_known_case,
    create_noise_tensor,
    create_scan,
    load_brain,
    map_voxels,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()
SHAPE = Grid.from_image(TEMPLATE).shape


def create_ramp(axis):
    return np.indices(SHAPE)[axis] / SHAPE[axis] - 0.5


INTENSITY_CHANGES = {
    "bytes": lambda v: (v / 4).astype(np.uint8),
    "tiny doubles": lambda v: v.astype(float) * 1e-9,
    "large offset": lambda v: v.astype(np.int64) + 10**12,
    "negative": lambda v: v - 5000,
    "padded CT": lambda v: np.where(create_ramp(1) ** 2 + create_ramp(2) ** 2 > 0.24, -3024, v - 1000).astype(
        np.int16
    ),
    "NaN outside": lambda v: np.where(create_ramp(1) ** 2 + create_ramp(2) ** 2 > 0.24, np.nan, v),
    "NaN for background": lambda v: np.where(v > 0, v, np.nan),
    "stray NaN and infinity": lambda v: np.select(
        [np.random.default_rng(0).random(SHAPE) < p for p in (1e-3, 2e-3)], [np.nan, np.inf], v
    ),
    "extreme voxels": lambda v: np.where(np.random.default_rng(0).random(SHAPE) < 2e-4, 1e7, v),
    "bias field": lambda v: v * np.exp(0.8 * create_ramp(0) + 0.6 * create_ramp(2)),
    "noisy background": lambda v: np.hypot(
        v + np.random.default_rng(0).normal(0, 30, SHAPE), np.random.default_rng(1).normal(0, 30, SHAPE)
    ),
    "inverted": lambda v: 1000 - v,
    "T2-like": lambda v: np.interp(v, (0, 300, 700, 1000), (0, 1000, 500, 250)),
    "CT-like": lambda v: np.interp(v, (0, 50, 300, 700, 1000), (-1000, 400, 0, 140, 100)),
}


@pytest.mark.parametrize("change", INTENSITY_CHANGES)
def test_values_of_any_kind_give_the_same_mapping(clean_points, change):
    actual = align_pair(TEMPLATE, map_voxels(load_brain(), INTENSITY_CHANGES[change]))
    assert (
        compute_mean_distance(apply_mapping(actual.mapping, POINTS), clean_points)
        < (0.55 if change == "CT-like" else 0.5) * VOXEL_SIZE
    )


def test_only_a_peaked_histogram_is_equalized():
    config = DEFAULT_CONFIG.preprocessing.intensity
    uniform = create_noise_tensor(40, 40, 40).sigmoid()
    peaked = torch.where(create_noise_tensor(40, 40, 40, seed=1) < 1, 0.4 + 0.05 * uniform, uniform)
    assert equalize_histogram(uniform, 0.0, config)[0] is uniform
    soft_tissue = equalize_histogram(peaked, 0.0, config)[0][(peaked - 0.425).abs() < 0.025]
    assert soft_tissue.max() - soft_tissue.min() > 0.15


@pytest.mark.parametrize("fill", [0.0, 7.0, np.nan])
def test_a_blank_volume_is_rejected_by_name(fill):
    with pytest.raises(IsaregError, match=r"empty\.nii is blank"):
        align_pair(
            TEMPLATE, create_scan(map_voxels(load_brain(), lambda v: np.full_like(v, fill)), name="empty.nii")
        )


def test_label_maps_register_by_their_outlines():
    template, subject = TEMPLATE > 150, load_brain() > 150
    moved_subject = sitk.Resample(
        subject, align_pair(template, subject).mapping.to_transform(), sitk.sitkNearestNeighbor
    )
    before, after = (get_voxels(template != image).sum() for image in (subject, moved_subject))
    assert after < 0.4 * before
