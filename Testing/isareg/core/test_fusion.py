from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from isareg.core.fusion import BACKGROUND, OUT_OF_VIEW, FusionConfig, LabelFusion
from isareg.core.isa.training import learn_template_model
from isareg.data.grid import Grid
from isareg.data.scan import Scan

GRID = Grid((20, 22, 24), np.eye(4)[[2, 1, 0, 3]])


def create_texture(seed):
    return gaussian_filter(np.random.default_rng(seed).standard_normal(GRID.shape), 1.5, mode="wrap")


def create_label_indices(texture):
    return (BACKGROUND + (texture > 0)).astype(np.uint8)


@pytest.fixture(scope="module")
def fuse():
    """Fuses (intensities, label indices) pairs on `create_texture(0)`. Also returns the number of tiles."""
    target = create_texture(0)
    model = learn_template_model(Scan("target", (GRID.to_image(target),)), None, "cpu")

    def fuse_atlases(*pairs, config=None):
        fusion, fractions = LabelFusion([target], "target", GRID, model, "cpu", config), []
        atlases = [
            SimpleNamespace(
                load_intensities=fusion.standardize_atlas([voxels], labels != OUT_OF_VIEW, "atlas").copy,
                load_label_indices=labels.copy,
            )
            for voxels, labels in pairs
        ]
        return *fusion.fuse_labels(atlases, fractions.append), len(fractions)

    return fuse_atlases


@pytest.mark.parametrize("gain", [1, -300], ids=["same contrast", "inverted contrast"])
def test_one_matching_atlas_outvotes_two_that_agree_with_each_other(fuse, gain):
    matching, unrelated = ((gain * t, create_label_indices(t)) for t in map(create_texture, (0, 1)))
    winners, _, _ = fuse(unrelated, matching, unrelated)
    assert np.mean(winners == matching[1]) > 0.97


def test_the_search_corrects_a_residual_shift(fuse):
    expected, shifted = create_label_indices(create_texture(0)), np.roll(create_texture(0), (1, -1), (0, 2))
    winners, _, _ = fuse((shifted, create_label_indices(shifted)))
    assert np.mean(create_label_indices(shifted) == expected) < 0.82
    assert np.mean(winners == expected) > 0.92


def test_an_atlas_does_not_vote_outside_its_field_of_view(fuse):
    labels, partial_labels = np.full(GRID.shape, 7, np.uint8), np.full(GRID.shape, BACKGROUND, np.uint8)
    labels[15:] = partial_labels[8:] = OUT_OF_VIEW
    winners, confidence, _ = fuse((create_texture(1), labels), (create_texture(0), partial_labels))
    assert (winners[9:16] == 7).all()
    assert (winners[:7] == BACKGROUND).all()
    assert (winners[16:] == BACKGROUND).all()
    assert (confidence[9:] == 1).all()


def test_many_labels_split_the_tiles_without_changing_the_result(fuse):
    labels = (np.arange(GRID.voxel_count, dtype=np.uint16) // 12 + BACKGROUND).reshape(GRID.shape)
    atlases = [(create_texture(seed), np.roll(labels, seed, 2)) for seed in (1, 2)]
    config = FusionConfig(tile_value_budget=100 * GRID.voxel_count)
    winners, confidence, tile_count = fuse(*atlases, config=config)
    expected_winners, expected_confidence, expected_tile_count = fuse(*atlases)
    assert expected_tile_count == 1 < tile_count
    assert np.mean(winners == expected_winners) > 0.999
    np.testing.assert_allclose(confidence, expected_confidence, atol=1e-3)
