from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.spatial.transform import Rotation

from isareg.data.grid import Grid
from isareg.featuremaps import FeatureMaps
from isareg.probe import Probe
from samples import create_oblique_image

SHAPE = (44, 46, 48)
GRID = Grid.from_image(create_oblique_image(np.zeros(SHAPE), spacing=(0.5, 0.5, 0.5)))
INDEX = np.array([22, 23, 22])
POINT = GRID.to_points(INDEX)


def create_maps(shift=(0, 0, 0), matrix=None, seed=0):
    """Maps of smooth noise, in which INDEX has moved by `shift`, and its surroundings by `matrix` (3, 3)."""
    inverse = np.eye(3) if matrix is None else np.linalg.inv(matrix)
    noise = np.random.default_rng(seed).standard_normal((7, *SHAPE), np.float32)
    channels = [
        affine_transform(channel, inverse, INDEX - inverse @ (INDEX + shift), order=1, mode="grid-wrap")
        for channel in gaussian_filter(noise, (0, 1.5, 1.5, 1.5), mode="wrap")
    ]
    descriptor = np.stack(channels[1:], -1)
    descriptor = (127 * descriptor / np.linalg.norm(descriptor, axis=-1, keepdims=True)).astype(np.int8)
    layer = np.abs(descriptor[..., :3]).astype(np.uint8)
    return FeatureMaps(GRID, channels[0], np.ones(SHAPE, np.uint8), layer, layer, layer, layer, descriptor)


@pytest.mark.parametrize("by_intensity", [False, True])
def test_the_best_match_of_a_translated_copy_lies_between_the_heat_maps_nodes(by_intensity):
    shift = (3, -2.4, 5)
    probe = Probe(create_maps(), create_maps(shift), by_intensity)
    match = probe.at(POINT)
    np.testing.assert_allclose(GRID.to_indices(match.best_point), INDEX + shift, atol=0.1)
    assert match.best_score > 0.95
    assert not match.is_ambiguous
    peak = probe.heat_grid.to_points(np.unravel_index(match.heat.argmax(), match.heat.shape))
    assert np.abs(GRID.to_indices(peak) - INDEX - shift).max() < 2


def test_the_match_allows_for_rotation_and_strain():
    matrix = Rotation.from_rotvec((8, -6, 8), degrees=True).as_matrix() @ np.diag([1.15, 0.9, 1])
    match = Probe(create_maps(), create_maps((2, 1, -3), matrix)).at(POINT)
    np.testing.assert_allclose(GRID.to_indices(match.best_point) - INDEX, (2, 1, -3), atol=0.3)
    assert match.best_score > match.heat.max() + 0.1


def test_the_heat_map_is_a_correlation():
    maps = create_maps()
    heat, inverted_heat = (
        Probe(maps, replace(maps, intensity=gain * maps.intensity + 3), by_intensity=True)
        .at(GRID.to_points((20.5, 22.5, 24.5)))
        .heat
        for gain in (2, -0.5)
    )
    assert heat[10, 11, 12] == pytest.approx(1, abs=1e-3)
    assert heat.max() == heat[10, 11, 12]
    np.testing.assert_allclose(inverted_heat, -heat, atol=1e-3)


@pytest.mark.parametrize("index", [(0, 0, 0), (-1, 25, 25), (25, 25, 48), (np.nan, 5, 5)])
def test_a_flat_or_outside_point_has_no_match(index):
    maps = create_maps()
    maps.descriptor[:15, :15, :15] = 0
    assert Probe(maps, maps).at(GRID.to_points(index)) is None


@pytest.mark.parametrize("by_intensity", [False, True])
def test_the_plotted_responses_are_the_terms_of_the_score(by_intensity):
    subject, noise = create_maps((3, -2, 5)), create_maps(seed=1)
    subject = replace(
        subject,
        descriptor=subject.descriptor // 2 + noise.descriptor // 3,
        intensity=subject.intensity + 0.7 * noise.intensity,
    )
    probe = Probe(create_maps(), subject, by_intensity)
    match = probe.at(POINT, expected_point=POINT)
    assert 0.5 < match.best_score < 0.95
    assert match.template_responses.mean() == pytest.approx(100, 1e-4)
    assert match.best_responses.mean() == pytest.approx(100 * match.best_score, 1e-4)
    assert match.expected_responses.mean() < 30
    assert probe.at(POINT, expected_point=GRID.to_points((-5, 0, 0))).expected_responses is None


def test_a_repeated_structure_is_reported_as_ambiguous():
    maps = create_maps()
    maps = replace(maps, descriptor=np.tile(maps.descriptor[10:18], (6, 1, 1, 1))[: SHAPE[0]])
    match = Probe(maps, maps).at(POINT)
    assert match.is_ambiguous
    offset = np.abs(GRID.to_indices(match.alternative_point) - GRID.to_indices(match.best_point))
    assert offset.round().tolist() in ([8, 0, 0], [16, 0, 0])


def test_an_unrelated_subject_is_reported_as_ambiguous():
    assert Probe(create_maps(), create_maps(seed=1)).at(POINT).is_ambiguous
