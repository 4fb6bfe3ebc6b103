import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from isareg.data.grid import Grid
from ISARegistrationLib.Scene import Geometry
from samples import assert_same_volume, create_block_labels, create_noise_image, write_file
from scenes import RAS, addLinear, addThinPlate, addVolume, computeCentroid, getNodeIds, getVoxels

pytestmark = pytest.mark.usefixtures("scene")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, np.float32, np.float64])
def test_an_oblique_volume_keeps_its_voxels_type_and_place(dtype):
    image = create_noise_image(dtype=dtype)
    back = Geometry.getWorldImage(addVolume(image))
    assert_same_volume(back, image)
    assert back.GetPixelID() == image.GetPixelID()


def test_slicers_own_reader_puts_a_volume_in_the_same_place(tmp_path):
    image = create_noise_image()
    volume, storage = slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode()
    storage.SetFileName(str(write_file(image, tmp_path / "noise.nrrd")))
    storage.SetForceRightHandedIJKCoordinateSystem(False)
    assert storage.ReadData(volume)
    assert_same_volume(Geometry.getWorldImage(volume), image)


@pytest.mark.parametrize("isWarped", [False, True])
def test_a_volume_under_a_chain_of_transforms_is_taken_as_seen_and_left_alone(isWarped):
    image = create_block_labels()
    volume = addVolume(image, kind="LabelMapVolume")
    inner = addThinPlate(volume, 5.0) if isWarped else addLinear((3, 0, 0), 10)
    inner.SetAndObserveTransformNodeID(addLinear((20, -5, 8), 40).GetID())
    volume.SetAndObserveTransformNodeID(inner.GetID())
    before, getTransformToWorld = getNodeIds(), vtk.vtkGeneralTransform()
    inner.GetTransformToWorld(getTransformToWorld)
    points = Grid.from_image(image).to_points(np.argwhere(sitk.GetArrayFromImage(image) == 700)) * RAS
    expected = np.mean([getTransformToWorld.TransformDoublePoint(point) for point in points], axis=0)

    seen = Geometry.getWorldImage(volume)

    assert np.linalg.norm(computeCentroid(seen, 700) * RAS - expected) < (1.25 if isWarped else 1e-6)
    assert getNodeIds() == before
    assert volume.GetParentTransformNode() is inner
    volume.SetAndObserveTransformNodeID(None)
    assert_same_volume(Geometry.getWorldImage(volume), image)


def test_a_single_slice_keeps_its_shape():
    image = create_noise_image(shape=(1, 12, 14))
    np.testing.assert_array_equal(getVoxels(addVolume(image)), sitk.GetArrayFromImage(image))
