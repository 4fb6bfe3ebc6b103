import numpy as np
import pytest
import SimpleITK as sitk
import vtk

from isareg import IsaregError
from isareg.data.grid import Grid
from ISARegistrationLib.Labels import LABELMAP, Mask, createLabelMap
from samples import create_block_labels, get_voxels
from scenes import RAS, addLinear, addNode, addSegmentation, addVolume, computeCentroid

pytestmark = pytest.mark.usefixtures("scene")
IMAGE = create_block_labels()
GRID, VALUES = Grid.from_image(IMAGE), get_voxels(IMAGE)


def addOverlappingSegmentation():
    return addSegmentation(addVolume(IMAGE), left=VALUES == 3, right=VALUES == 700, both=VALUES > 0)


@pytest.mark.parametrize(
    ("segment", "expected"), [("right", VALUES == 700), ("both", VALUES > 0), ("", VALUES > 0)]
)
def test_a_mask_is_one_segment_or_all_even_where_they_overlap(segment, expected):
    np.testing.assert_array_equal(
        get_voxels(Mask(addOverlappingSegmentation(), segment).createImage(GRID)), expected
    )


def test_a_label_map_is_made_only_of_segments_that_do_not_overlap():
    separate = addSegmentation(addVolume(IMAGE), left=VALUES == 3, right=VALUES == 700)
    np.testing.assert_array_equal(
        get_voxels(createLabelMap(separate, GRID)), (VALUES == 3) + 2 * (VALUES == 700)
    )
    with pytest.raises(IsaregError, match="segments overlap"):
        createLabelMap(addOverlappingSegmentation(), GRID)


def test_an_unknown_segment_is_an_error_even_if_it_is_excluded():
    with pytest.raises(IsaregError, match="no segment with the ID tumour"):
        Mask(addOverlappingSegmentation(), "tumour", True).createImage(GRID)


def test_an_excluded_segment_leaves_everything_else():
    np.testing.assert_array_equal(
        get_voxels(Mask(addOverlappingSegmentation(), "left", True).createImage(GRID)), VALUES != 3
    )


def test_a_label_map_on_another_grid_is_a_mask():
    labelMap = addVolume(IMAGE[5:35, 5:25, 3:17], kind="LabelMapVolume")
    np.testing.assert_array_equal(get_voxels(Mask(labelMap).createImage(GRID)), VALUES > 0)


def test_a_segmentation_under_a_transform_masks_where_it_is_seen():
    segmentation = addOverlappingSegmentation()
    segmentation.SetAndObserveTransformNodeID(addLinear((3, -2, 4)).GetID())
    shift = computeCentroid(Mask(segmentation, "left").createImage(GRID), 1) - computeCentroid(IMAGE, 3)
    np.testing.assert_allclose(shift * RAS, (3, -2, 4), atol=1.3)


def test_a_segment_that_is_only_a_surface_is_a_mask_and_stays_a_surface():
    ball = vtk.vtkSphereSource()
    ball.SetCenter(GRID.centre * RAS)
    ball.SetRadius(8)
    ball.Update()
    segmentation = addNode("Segmentation")
    segmentation.SetSourceRepresentationToClosedSurface()
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(addVolume(IMAGE))
    segmentation.AddSegmentFromClosedSurfaceRepresentation(ball.GetOutput(), "ball")
    mask = Mask(segmentation).createImage(GRID)
    assert sitk.GetArrayViewFromImage(mask).sum() > 500
    np.testing.assert_allclose(computeCentroid(mask, 1), GRID.centre, atol=0.5)
    assert not segmentation.GetSegmentation().ContainsRepresentation(LABELMAP)
