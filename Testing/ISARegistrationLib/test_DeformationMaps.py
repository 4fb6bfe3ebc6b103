import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from ISARegistrationLib.Display import DeformationMaps
from samples import create_block_labels, create_sinusoidal_transform, get_voxels
from scenes import addKnownResult, addVolume, getVoxels

LABELS = create_block_labels()
IS_BODY = get_voxels(LABELS) > 0
NOISE = np.random.default_rng(0).normal(0, 5, IS_BODY.shape)
TEMPLATE = Grid.from_image(LABELS).to_image(np.where(IS_BODY, 40, -1000) + NOISE)


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    """A warp of at most 1.5 mm along each axis, then a doubling of the volume and a shift of 300 mm."""
    linear = sitk.AffineTransform([2, 0, 0, 0, 1, 0, 0, 0, 1], (0, 0, 300))
    transform = sitk.CompositeTransform([linear, create_sinusoidal_transform(LABELS).GetNthTransform(1)])
    return addKnownResult(addVolume(TEMPLATE), addVolume(TEMPLATE), transform, tmp_path)


def test_the_displacement_excludes_the_linear_part_and_noisy_air_is_transparent(result):
    overlay = DeformationMaps.addDisplacementOverlay(result, nonlinearOnly=True)
    values, display = getVoxels(overlay), overlay.GetDisplayNode()
    assert 1 < values[IS_BODY].max() < 1.5 * np.sqrt(3)
    assert display.GetWindowLevelMax() == pytest.approx(values.max(), rel=0.05)
    assert display.GetApplyThreshold()
    np.testing.assert_array_equal(values >= display.GetLowerThreshold(), IS_BODY)
    assert getVoxels(DeformationMaps.addDisplacementOverlay(result, nonlinearOnly=False))[IS_BODY].min() > 290


@pytest.mark.parametrize(("nonlinearOnly", "expected"), [(True, 0), (False, 1)])
def test_the_jacobian_is_logarithmic_and_centred_on_no_change(result, nonlinearOnly, expected):
    overlay = DeformationMaps.addLogJacobianOverlay(result, nonlinearOnly)
    np.testing.assert_allclose(getVoxels(overlay)[IS_BODY], expected, atol=0.05)
    assert overlay.GetDisplayNode().GetLevel() == 0


@pytest.mark.usefixtures("scene")
def test_the_body_mask_includes_holes_that_are_enclosed_within_their_slice():
    voxels = np.zeros((5, 20, 24), np.int16)
    voxels[1:4, 3:17, 3:21] = 100
    expected = voxels > 0
    voxels[1:4, 6:9, 6:9] = 0  # open along k only
    voxels[2, 12, :10] = expected[2, 12, :10] = 0  # open within its slice
    grid = Grid(voxels.shape, np.eye(4))
    np.testing.assert_array_equal(
        DeformationMaps.computeBodyMask(addVolume(grid.to_image(voxels)), grid), expected
    )
