"""The measures that are computed from a finished registration."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from phantoms import (
    VOXEL_SIZE,
    align_known_case,
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_known_case,
    load_brain,
    map_voxels,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


@pytest.fixture
def alignment():
    return align_known_case()


def test_forward_then_inverse_is_within_a_twentieth_of_a_voxel(alignment):
    assert (
        compute_mean_distance(
            apply_mapping(alignment.compute_inverse(), apply_mapping(alignment.mapping, POINTS)), POINTS
        )
        < 0.05 * VOXEL_SIZE
    )


def test_similarity_rises_and_exposes_unrelated_volumes(alignment):
    before, after = alignment.compute_similarities()
    assert before < after > 0.9
    random = np.random.default_rng(0)
    blobs = sitk.SmoothingRecursiveGaussian(map_voxels(load_brain(), lambda v: random.random(v.shape)), 5)
    unrelated = align_pair(TEMPLATE, blobs, sitk.TranslationTransform(3))
    assert unrelated.is_doubtful(*unrelated.compute_similarities())
    assert not alignment.is_doubtful(before, after)
    assert alignment.is_doubtful(after, before)


def test_the_mismatch_map_shows_what_has_no_counterpart():
    voxels, region = get_voxels(load_brain()), np.s_[20:28, 24:32, 12:20]
    voxels[region] = np.random.default_rng(0).uniform(0, 1000, (8, 8, 8))
    mismatch = align_pair(load_brain(), Grid.from_image(load_brain()).to_image(voxels)).compute_mismatch()
    values = get_voxels(sitk.Resample(mismatch, load_brain()))
    assert values[region].mean() > 0.5
    assert values[20:28, 24:32, 30:38].mean() < 0.05


def test_a_moderate_similarity_is_doubtful_unless_the_pose_supports_it(alignment):
    noise = np.random.default_rng(0).random(Grid.from_image(load_brain()).shape)
    blobs = sitk.SmoothingRecursiveGaussian(Grid.from_image(load_brain()).to_image(noise), 5)
    assert align_pair(TEMPLATE, blobs, sitk.TranslationTransform(3), preset="fast").is_doubtful(0, 0.35)
    assert not alignment.is_doubtful(0, 0.35)
