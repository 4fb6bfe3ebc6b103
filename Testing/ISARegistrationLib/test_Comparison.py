import numpy as np
import pytest
import SimpleITK as sitk

from ISARegistrationLib.Display.Comparison import Comparison, View, ViewRequest
from samples import create_oblique_image
from scenes import addKnownResult, addVolume, getVoxels


@pytest.mark.parametrize("sliceCount", [1, 4, 40])
def test_the_checkerboard_alternates_both_windows_also_with_fewer_slices_than_squares(
    redView, tmp_path, sliceCount
):
    def addConstantVolume(value, low, high):
        image = create_oblique_image(
            np.full((sliceCount, 40, 40), value, np.float32), (1, 1, 40 / sliceCount)
        )
        volume = addVolume(image)
        volume.GetDisplayNode().SetAutoWindowLevel(False)
        volume.GetDisplayNode().SetWindowLevelMinMax(low, high)
        return volume

    template, subject = addConstantVolume(-80, -100, 0), addConstantVolume(900, 0, 500)
    result = addKnownResult(template, subject, sitk.AffineTransform(3), tmp_path)
    Comparison().show(ViewRequest(result.transform, View.CHECKERBOARD, before=True))
    board = getVoxels(redView.GetScene().GetNodeByID(redView.GetForegroundVolumeID()))
    assert set(np.unique(board)) == {51, 255}
    np.testing.assert_array_equal(np.flatnonzero(np.diff(board[0, 0])), np.arange(3, 39, 4))
    assert (board[:, 4:] != board[:, :-4]).all()
