import numpy as np
import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Scene import Geometry
from ISARegistrationLib.Scene.GuidePoints import PairStatus
from scenes import getTableRows, mapPoints


def getDistanceFromSlice(viewName, point):
    plane = Geometry.convertMatrixToLps(Views.getSliceNode(viewName).GetSliceToRAS())
    return abs((np.asarray(point) - plane[:3, 3]) @ plane[:3, 2])


def test_the_check_and_correct_loop_with_the_mouse(app):
    import qt

    labels = app.loadPair()
    app.selectValue(app.panel.settings.ui.presetComboBox, "fast")
    first, section, ui = app.register(), app.panel.correct, app.panel.correct.ui
    assert (first.inverse, first.uncertainty) == (None, None)
    assert "Folded voxels" in getTableRows(first.table)

    app.click(ui.nextRegionButton)
    app.waitForJobs()
    assert app.getLayers() == (first.template, first.uncertainty)
    assert app.getVisibleLegendTitles() == ["Error (mm)"]
    app.click(ui.previousRegionButton)
    regions = section.regions.regions.regions
    assert ui.regionStatus.text.startswith(f"Region {len(regions)} of {len(regions)}")
    for viewName in ("Red", "Green", "Yellow"):
        assert getDistanceFromSlice(viewName, regions[-1].point) < 0.01

    app.click(ui.addPairButton)
    Views.getSliceNode(Views.TEMPLATE).SetSliceOffset(0)
    app.clickInView(Views.TEMPLATE, (12, 20, 0))
    app.waitForJobs()
    (pair,) = section.editor.getPairs()
    np.testing.assert_allclose(pair.templatePoint, (12, 20, 0), atol=1)
    assert pair.status is PairStatus.PROPOSED
    assert getDistanceFromSlice(Views.SUBJECT, pair.subjectPoint) < 0.01
    assert "proposed partner" in ui.refineButton.toolTip

    target = np.add(pair.subjectPoint, (8, 0, 0))
    app.clickInView(Views.SUBJECT, pair.subjectPoint, dragTo=target)
    assert section.editor.getPairs()[0].status is PairStatus.ACCEPTED
    assert app.panel.register.ui.registerButton.text == "Register with guides"
    app.click(ui.placePartnerButton)
    app.clickInView(Views.SUBJECT, target + (0, 4, 0))  # noqa: RUF005
    (pair,) = section.editor.getPairs()
    np.testing.assert_allclose(pair.subjectPoint, target + (0, 4, 0), atol=2)  # noqa: RUF005

    app.selectValue(ui.templateGuideLabelsSelector, labels[0])
    app.selectValue(ui.subjectGuideLabelsSelector, labels[1])
    app.revealWidget(ui.segmentList).item(2).setCheckState(qt.Qt.Checked)
    assert app.parameters.createGuides().segments == ["ventricles"]
    ui.segmentList.item(2).setCheckState(qt.Qt.Unchecked)

    app.click(ui.refineButton)
    app.waitForJobs()
    refined = app.parameters.getResult()
    assert (
        np.linalg.norm(mapPoints(refined.transform, np.array([pair.templatePoint])) - pair.subjectPoint) < 1
    )
    assert app.getLayers(Views.REGISTERED)[0] is refined.volume
    assert app.panel.result.ui.qualityTable.mrmlTableNode() is refined.table

    app.click(ui.undoButton)
    assert app.parameters.result is first.transform
    assert app.getLayers(Views.OVERLAY) == (first.template, first.uncertainty)
    assert section.editor.getPairs() == [pair]
    app.click(ui.viewsButton)
    assert app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def test_cancelling_a_map_returns_to_the_fade(app):
    app.loadPair()
    result, section = app.addResult(), app.panel.result
    app.selectValue(section.ui.viewComboBox, "Estimated error")
    app.click(section.mapBar.ui.cancelButton)
    assert (section.ui.viewComboBox.currentText, app.job) == ("Fade", None)
    assert app.getLayers() == (result.template, result.volume)
