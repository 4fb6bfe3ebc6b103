import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from isareg import IsaregError
from isareg.data.grid import Grid
from ISARegistrationLib import Labels
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry, Keys
from samples import (
    apply_transform,
    assert_same_volume,
    create_block_labels,
    create_noise_image,
    create_sinusoidal_transform,
    get_voxels,
    sample_interior_points,
)
from scenes import (
    RAS,
    addKnownResult,
    addLinear,
    addNode,
    addPoints,
    addSegmentation,
    addThinPlate,
    addVolume,
    computeCentroid,
    getNodeIds,
    getVoxels,
)

SUBJECT = create_block_labels()
TRANSFORM = create_sinusoidal_transform(SUBJECT)
TEMPLATE = sitk.Resample(SUBJECT, TRANSFORM, sitk.sitkNearestNeighbor)
POINTS = sample_interior_points(TEMPLATE, 5)


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    return addKnownResult(addVolume(TEMPLATE, "template"), addVolume(SUBJECT, "subject"), TRANSFORM, tmp_path)


def test_a_label_map_keeps_its_values_and_colours(result):
    labels = addVolume(SUBJECT, "atlas", "LabelMapVolume")
    labels.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeRandom")
    copy = Logic().carry(result, labels, wait=True).result
    assert (copy.GetName(), copy.GetClassName()) == ("atlas on template", "vtkMRMLLabelMapVolumeNode")
    assert copy.GetDisplayNode().GetColorNodeID() == "vtkMRMLColorTableNodeRandom"
    assert_same_volume(Geometry.getWorldImage(copy), TEMPLATE)


def test_a_label_map_goes_onto_the_subject_whatever_the_inverse_node_holds(result):
    result.inverse = addLinear((9, 0, 0))
    labels = addVolume(TEMPLATE, kind="LabelMapVolume")
    copy = Logic().carry(result, labels, toTemplate=False, wait=True).result
    actual = computeCentroid(Geometry.getWorldImage(copy), 700)
    np.testing.assert_allclose(actual, computeCentroid(SUBJECT, 700), atol=0.3)


@pytest.mark.parametrize("kind", ["LabelMapVolume", "ScalarVolume"])
def test_thin_labels_under_a_warp_are_not_blended(result, kind):
    voxels = np.zeros(get_voxels(SUBJECT).shape, np.float32)
    voxels[:, :, 12], voxels[:, :, 25] = 10, 40
    labels = addVolume(Grid.from_image(SUBJECT).to_image(voxels), kind=kind)
    labels.SetAndObserveTransformNodeID(addThinPlate(labels).GetID())
    copy = Logic().carry(result, labels, wait=True).result
    assert set(np.unique(getVoxels(copy))) == {0, 10, 40}
    assert copy.GetAttribute(Keys.INTERPOLATION_ATTRIBUTE) == "nearest"


def test_an_image_of_negative_integers_is_interpolated(result):
    image = create_noise_image(get_voxels(SUBJECT).shape) * 7 - 1000
    copy = Logic().carry(result, addVolume(image), wait=True).result
    assert len(np.unique(getVoxels(copy))) > 2 * len(np.unique(get_voxels(image)))
    assert copy.GetAttribute(Keys.INTERPOLATION_ATTRIBUTE) == "linear"


@pytest.mark.parametrize("adjustedNode", ["transform", "volume"])
def test_a_manual_transform_above_the_result_is_included(result, adjustedNode):
    getattr(result, adjustedNode).SetAndObserveTransformNodeID(addLinear((0, 0, 4)).GetID())
    offset = np.array([0, 0, 4])
    there = Logic().carry(result, addPoints(apply_transform(TRANSFORM, POINTS)), wait=True).result
    np.testing.assert_allclose(
        slicer.util.arrayFromMarkupsControlPoints(there), POINTS * RAS + offset, atol=0.01
    )
    labels = Logic().carry(result, addVolume(SUBJECT, kind="LabelMapVolume"), wait=True).result
    actual = computeCentroid(Geometry.getWorldImage(labels), 700)
    np.testing.assert_allclose(actual, computeCentroid(TEMPLATE, 700) + offset, atol=0.4)


def test_every_layer_is_carried_whole_even_beyond_the_template(result):
    voxels = get_voxels(SUBJECT)
    original = addSegmentation(result.subject, left=voxels == 3, both=voxels > 0)
    original.CreateClosedSurfaceRepresentation()
    Geometry.setImage(result.template, TEMPLATE[:15])
    copy = Logic().carry(result, original, wait=True).result
    assert len(Labels.getLayers(copy)) == 2
    for segmentId, expected in (("left", get_voxels(TEMPLATE) == 3), ("both", get_voxels(TEMPLATE) > 0)):
        actual = Labels.Mask(copy, segmentId).createImage(Grid.from_image(TEMPLATE))
        np.testing.assert_array_equal(get_voxels(actual), expected)
        assert copy.GetClosedSurfaceInternalRepresentation(segmentId).GetNumberOfPoints()
    unchanged = Labels.Mask(original, "left").createImage(Grid.from_image(SUBJECT))
    np.testing.assert_array_equal(get_voxels(unchanged), voxels == 3)


def test_unplaced_and_skipped_points_keep_their_status(result):
    markups = addPoints(apply_transform(TRANSFORM, POINTS))
    markups.UnsetNthControlPointPosition(1)
    markups.SetNthControlPointPositionMissing(3)
    copy = Logic().carry(result, markups, wait=True).result
    statuses = [
        [node.GetNthControlPointPositionStatus(index) for index in range(5)] for node in (copy, markups)
    ]
    assert statuses[0] == statuses[1]
    np.testing.assert_allclose(
        slicer.util.arrayFromMarkupsControlPoints(copy)[::2] * RAS, POINTS[::2], atol=0.01
    )


def test_a_point_without_a_preimage_is_an_error_and_adds_no_node(result, tmp_path):
    grid = Grid.from_image(TEMPLATE)
    # Inside its grid, this field sends every point to one position, so nothing else there has a preimage.
    vectors = grid.centre - grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    collapse = sitk.DisplacementFieldTransform(grid.to_image(vectors))
    collapsed = addKnownResult(result.template, result.subject, collapse, tmp_path)
    markups = addPoints(POINTS, "targets")
    nodeIds = getNodeIds()
    with pytest.raises(IsaregError, match=r"^targets: "):
        Logic().carry(collapsed, markups, wait=True)
    assert getNodeIds() == nodeIds


def test_a_region_of_interest_is_moved(result):
    roi = addNode("MarkupsROI")
    roi.SetCenter(apply_transform(TRANSFORM, POINTS)[0] * RAS)
    roi.SetSize(2, 2, 2)
    copy = Logic().carry(result, roi, wait=True).result
    np.testing.assert_allclose(np.array(copy.GetCenterWorld()) * RAS, POINTS[0], atol=0.2)


@pytest.mark.parametrize("toTemplate", [True, False])
def test_a_segmentation_keeps_its_names_and_values(result, toTemplate):
    start, end = (SUBJECT, TEMPLATE) if toTemplate else (TEMPLATE, SUBJECT)
    original = addSegmentation(result.subject, left=get_voxels(start) == 3, right=get_voxels(start) == 700)
    copy = Logic().carry(result, original, toTemplate, wait=True).result
    assert Labels.getLayers(copy)[0].labels == Labels.getLayers(original)[0].labels
    for node, image in ((copy, end), (original, start)):
        mask = Labels.Mask(node, "right").createImage(Grid.from_image(image))
        np.testing.assert_allclose(computeCentroid(mask, 1), computeCentroid(image, 700), atol=0.3)


def test_markups_go_either_way_from_where_they_are_seen(result):
    markups = addPoints(apply_transform(TRANSFORM, POINTS) - (5, 0, 0) * RAS)
    markups.SetAndObserveTransformNodeID(addLinear((5, 0, 0)).GetID())
    markups.SetNthControlPointLabel(0, "apex")
    there = Logic().carry(result, markups, wait=True).result
    back = Logic().carry(result, there, toTemplate=False, wait=True).result
    positions = slicer.util.arrayFromMarkupsControlPoints
    np.testing.assert_allclose(positions(there, world=True) * RAS, POINTS, atol=0.01)
    np.testing.assert_allclose(positions(back, world=True), positions(markups, world=True), atol=0.01)
    assert back.GetNthControlPointLabel(0) == "apex"


def test_a_model_is_copied_and_moved(result):
    ball = vtk.vtkSphereSource()
    ball.SetCenter(Grid.from_image(SUBJECT).centre * RAS)
    ball.SetRadius(6)
    ball.Update()
    model = addNode("Model")
    model.SetAndObservePolyData(ball.GetOutput())
    model.GetDisplayNode().SetColor(0, 1, 0)
    start = slicer.util.arrayFromModelPoints(model).copy()
    copy = Logic().carry(result, model, toTemplate=False, wait=True).result
    np.testing.assert_allclose(
        slicer.util.arrayFromModelPoints(copy) * RAS, apply_transform(TRANSFORM, start * RAS), atol=1e-3
    )
    np.testing.assert_array_equal(slicer.util.arrayFromModelPoints(model), start)
    assert copy.GetDisplayNode().GetColor() == (0, 1, 0)
