"""What every registration promises."""

import numpy as np
import pytest

from isareg.core.pipeline import Registrar
from isareg.data.grid import Grid
from isareg.options import PRESETS, Options
from phantoms import (
    VOXEL_SIZE,
    align_known_case,
    align_pair,
    apply_mapping,
    compute_jacobians,
    compute_mean_distance,
    create_known_case,
    create_scan,
    load_brain,
    map_voxels,
)

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


@pytest.fixture
def alignment():
    return align_known_case()


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_recovers_a_known_warp_without_folding(preset):
    actual = align_pair(TEMPLATE, load_brain(), preset=preset)
    assert compute_mean_distance(POINTS, EXPECTED_POINTS) > VOXEL_SIZE
    assert compute_mean_distance(apply_mapping(actual.mapping, POINTS), EXPECTED_POINTS) < VOXEL_SIZE / 4
    assert compute_jacobians(actual.mapping, Grid.from_image(TEMPLATE).pad(12)).min() > 0


def test_the_same_inputs_give_the_same_result(alignment):
    repeated = align_pair(TEMPLATE, load_brain()).mapping
    np.testing.assert_array_equal(repeated.matrix, alignment.mapping.matrix)
    np.testing.assert_array_equal(repeated.field.vectors, alignment.mapping.field.vectors)


def test_a_volume_against_itself_gives_the_identity():
    actual = align_pair(load_brain(), load_brain())
    assert compute_mean_distance(apply_mapping(actual.mapping, POINTS), POINTS) < 0.01 * VOXEL_SIZE
    assert actual.compute_similarities() == pytest.approx((1, 1), abs=0.01)


def test_every_contrast_of_a_pair_counts():
    """Each contrast shows one half of the brain."""

    def split_into_halves(image):
        left = np.arange(image.GetWidth()) < image.GetWidth() // 2
        return tuple(
            map_voxels(image, lambda v, s=side: np.where(s, v, 700 * (v > 0)).astype("f4"))
            for side in (left, ~left)
        )

    both = align_pair(split_into_halves(TEMPLATE), split_into_halves(load_brain()))
    first = align_pair(split_into_halves(TEMPLATE)[0], split_into_halves(load_brain())[0])
    assert compute_mean_distance(
        apply_mapping(both.mapping, POINTS), EXPECTED_POINTS
    ) < 0.8 * compute_mean_distance(apply_mapping(first.mapping, POINTS), EXPECTED_POINTS)


def test_progress_is_monotonic_and_each_level_is_reported():
    fractions, levels = [], []
    Registrar(create_scan(TEMPLATE), Options()).align(
        create_scan(load_brain()), None, lambda _, f: fractions.append(f), levels.append
    )
    errors = [compute_mean_distance(apply_mapping(mapping, POINTS), EXPECTED_POINTS) for mapping in levels]
    assert fractions == sorted(fractions)
    assert 0 == fractions[0] < fractions[-1] < 1
    assert errors[-1] < errors[0]
