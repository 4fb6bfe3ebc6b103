import numpy as np
import SimpleITK as sitk
import slicer

from ISARegistrationLib.Scene import Geometry
from scenes import addNode, getVoxels, mapPoints

POINTS = np.array([[10.3, 20.1, 5.7], [-25.2, -8.4, 11.9]])


def test_frames_register_to_the_chosen_one_and_play_along_after_reopening(app):
    app.loadPair(32)
    image, ui = Geometry.getWorldImage(app.parameters.template), app.panel.sequence.ui
    sequence = addNode("Sequence", "cine")
    app.selectValue(ui.sequenceSelector, sequence)
    assert "does not hold two or more volumes" in ui.sequenceButton.toolTip
    sequence.SetIndexUnit("ms")
    for index, shift in (("0", -8), ("40", 0), ("80", 8)):
        frame = slicer.vtkMRMLScalarVolumeNode()
        Geometry.setImage(frame, sitk.Resample(image, sitk.TranslationTransform(3, (-shift, 0, 0))))
        sequence.SetDataNodeAtValue(frame, index)
    addNode("SequenceBrowser", "browser").SetAndObserveMasterSequenceNodeID(sequence.GetID())
    app.selectValue(ui.fixedFrameSlider, 1)
    app.click(ui.sequenceButton)
    app.waitForJobs()
    app.saveScreenshot("sequence", app.panel.sequence)

    def mapPointsAtFrame(frame):
        browser, transforms = slicer.util.getNode("browser"), getSequence("cine transforms")
        browser.SetSelectedItemNumber(frame)
        assert (transforms.GetNthIndexValue(frame), transforms.GetIndexUnit()) == (str(40 * frame), "ms")
        return mapPoints(browser.GetProxyNode(transforms), POINTS)

    mapped = [mapPointsAtFrame(frame) for frame in range(3)]
    for points, shift in zip(mapped, (-8, 0, 8), strict=True):
        np.testing.assert_allclose(points - POINTS, [(shift, 0, 0)] * 2, atol=2)  # a third of a voxel
    assert (
        np.corrcoef(getVoxels(app.getLayers()[0]).ravel(), sitk.GetArrayFromImage(image).ravel())[0, 1] > 0.97
    )

    assert slicer.util.saveScene(str(app.directory / "scene.mrb"))
    app.resetApplication()
    slicer.util.loadScene(str(app.directory / "scene.mrb"))
    for frame in (2, 0):
        np.testing.assert_allclose(mapPointsAtFrame(frame), mapped[frame], atol=1e-4)
    app.processEvents()
    for table in (ui.motionTable.mrmlTableNode(), app.panel.sequence.plotView.plot.table):
        np.testing.assert_allclose(slicer.util.arrayFromTableColumn(table, "trans_x"), (-8, 0, 8), atol=2)


def getSequence(name):
    return next(node for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode") if node.GetName() == name)
