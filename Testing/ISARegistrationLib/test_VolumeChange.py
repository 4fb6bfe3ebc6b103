import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.errors import IsaregError
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry, Ownership
from samples import create_block_labels, get_voxels
from scenes import addKnownResult, addSegmentation, addVolume, getNodeIds, getTableRows, getVoxels

TEMPLATE = create_block_labels()
SCALES = (1.1, 1.2, 0.9)


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    transform = sitk.AffineTransform(3)
    transform.SetCenter(Grid.from_image(TEMPLATE).centre.tolist())
    transform.Scale(SCALES)
    return addKnownResult(addVolume(TEMPLATE), addVolume(TEMPLATE), transform, tmp_path)


def test_overlapping_regions_get_their_known_volumes(result):
    voxels = get_voxels(TEMPLATE)
    masks = {"left": voxels == 3, "both": voxels > 0}

    change = Logic().measureVolumeChange(result, addSegmentation(result.template, **masks), wait=True).result

    np.testing.assert_allclose(getVoxels(change.logJacobian), np.log(np.prod(SCALES)), atol=1e-4)
    np.testing.assert_allclose(
        Geometry.getWorldGrid(change.logJacobian).matrix, Grid.from_image(TEMPLATE).matrix
    )
    rows = getTableRows(change.table)
    assert rows.keys() == masks.keys()
    for name, mask in masks.items():
        volume = mask.sum() * np.prod(TEMPLATE.GetSpacing())
        expected = 100 * (np.prod(SCALES) - 1), 0, volume, volume * np.prod(SCALES)
        np.testing.assert_allclose(np.array(rows[name][:4], float), expected, rtol=1e-4, atol=0.01)


def test_the_affine_part_can_be_excluded_and_regions_are_optional(result):
    change = Logic().measureVolumeChange(result, excludeAffine=True, wait=True).result

    np.testing.assert_allclose(getVoxels(change.logJacobian), 0, atol=1e-4)
    assert change.table is None
    assert change.logJacobian in Ownership.getByproducts()


def test_empty_regions_are_rejected_and_add_no_node(result):
    regions = addVolume(TEMPLATE * 0, "blank", "LabelMapVolume")
    nodeIds = getNodeIds()
    with pytest.raises(IsaregError, match="blank has no labelled voxel"):
        Logic().measureVolumeChange(result, regions, wait=True)
    assert getNodeIds() == nodeIds
