import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from ISARegistrationLib import Example
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry
from scenes import addNode, getTableRows, getVoxels, mapPoints

SHIFTS_MM = (-4, 0, 6)


@pytest.mark.usefixtures("scene")
@pytest.mark.parametrize("hasOneGrid", [True, False])
def test_known_motion_is_recovered_and_tabulated(hasOneGrid):
    image = Geometry.getWorldImage(Example.load(32)[0][0])
    sequence = addNode("Sequence", "cine")
    for index, shift in enumerate(SHIFTS_MM):
        moved = sitk.Resample(image, sitk.TranslationTransform(3, (-shift, 0, 0)))
        if not hasOneGrid and shift:
            moved = sitk.Cast(moved[1:, :-1, 2:], sitk.sitkFloat32)
        Geometry.setImage(frame := slicer.vtkMRMLScalarVolumeNode(), moved)
        sequence.SetDataNodeAtValue(frame, str(40 * index))

    result = Logic().registerSequence(sequence, 1, wait=True, stages=("rigid",)).result

    rows = np.array(list(getTableRows(result.table).values()), float)
    np.testing.assert_allclose(rows[:, 0], SHIFTS_MM, atol=0.6)  # a tenth of a voxel
    np.testing.assert_allclose(rows[:, -1], (0, 4, 6), atol=1.5)
    assert result.doubtfulFrames == []
    for index, shift in enumerate(SHIFTS_MM):
        transform, volume = (
            s.GetDataNodeAtValue(str(40 * index)) for s in (result.transforms, result.volumes)
        )
        np.testing.assert_allclose(mapPoints(transform, np.zeros((1, 3))), [(shift, 0, 0)], atol=0.6)
        assert np.corrcoef(getVoxels(volume).ravel(), sitk.GetArrayFromImage(image).ravel())[0, 1] > 0.97
