import numpy as np
import slicer

from ISARegistrationLib import Labels
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Scene import Geometry, Transforms
from scenes import (
    addKnownResult,
    addLinear,
    addNode,
    addPoints,
    addSegmentation,
    addVolume,
    getNodeIds,
    getTableRows,
    getVoxels,
    mapPoints,
)

ONE_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView


def computeColoredFraction(pixels):
    return np.mean(np.ptp(pixels, axis=-1) > 40)


def test_the_maps_the_deformation_and_the_matches_are_drawn(app):
    app.loadPair(64)
    result, ui = app.register(), app.panel.result.ui
    assert computeColoredFraction(app.capturePixels()) == 0

    app.click(ui.deformationShownCheckBox)
    pictures = []
    for style in ("Contours", "Arrows", "Grid"):
        app.selectValue(ui.deformationStyleComboBox, style)
        pictures.append(app.capturePixels())
        assert computeColoredFraction(pictures[-1]) > 0.002, style
    app.selectValue(ui.deformationSpacingSlider, 8)
    assert 0 < computeColoredFraction(app.capturePixels()) < computeColoredFraction(pictures[-1]) / 2
    point, drawn = np.array([[10.0, 20.0, 5.0]]), app.panel.result.deformation.display.node
    assert np.abs(mapPoints(drawn, point) - mapPoints(result.transform, point)).max() > 2
    app.click(ui.nonlinearOnlyCheckBox)
    np.testing.assert_allclose(mapPoints(drawn, point), mapPoints(result.transform, point))
    renderer = (
        slicer.app.layoutManager()
        .threeDWidget(0)
        .threeDView()
        .renderWindow()
        .GetRenderers()
        .GetFirstRenderer()
    )
    actors = renderer.VisibleActorCount()
    app.click(ui.deformationIn3DCheckBox)
    assert renderer.VisibleActorCount() == actors + 1
    app.click(ui.deformationShownCheckBox)
    assert computeColoredFraction(app.capturePixels()) == 0

    app.click(ui.matchesShownCheckBox)
    assert renderer.VisibleActorCount() == actors + 1
    app.click(ui.matchesShownCheckBox)

    for view, title in (
        ("Displacement", "mm"),
        ("Jacobian determinant", "log2 Jacobian"),
        ("Feature mismatch", "Mismatch"),
    ):
        app.selectValue(ui.viewComboBox, view)
        app.waitForJobs()
        assert app.getLayers()[0] is result.template
        assert computeColoredFraction(app.capturePixels()) > 0.01
        assert app.getVisibleLegendTitles() == [title]
    for view in ("Side by side", "Checkerboard"):
        app.selectValue(ui.viewComboBox, view)
    assert app.getVisibleLegendTitles() == []


def test_the_selectors_list_only_results_models_and_inputs(app):
    app.loadPair()
    app.selectValue(app.panel.settings.ui.presetComboBox, "fast")
    addNode("Text", "notes")
    addLinear()
    inputs, nodeIds = [app.parameters.template, app.parameters.subject], getNodeIds()
    result = app.register()
    app.click(app.panel.features.ui.showButton)
    app.waitUntil(lambda: app.panel.features.view)
    app.click(app.panel.features.ui.showButton)

    assert app.getListedNodes(app.panel.result.ui.resultSelector) == [result.transform]
    assert app.getListedNodes(app.panel.model.ui.modelSelector) == [result.model]
    assert app.getListedNodes(app.panel.cohort.ui.extendedModelSelector) == [result.model]
    assert app.getListedNodes(app.panel.register.ui.subjectSelector) == inputs
    assert app.getListedNodes(app.panel.cohort.ui.volumesSelector) == inputs

    slicer.mrmlScene.RemoveNode(result.transform)
    app.processEvents()
    remaining = [slicer.mrmlScene.GetNodeByID(nodeId) for nodeId in getNodeIds() - nodeIds]
    names = [
        node.GetName()
        for node in remaining
        if node.IsA("vtkMRMLStorableNode") and not node.GetHideFromEditors()
    ]
    assert names == ["Example template feature overview"]


def test_the_table_and_the_views_show_the_same_result(app):
    app.loadPair()
    first, second, ui = app.addResult(), app.addResult(), app.panel.result.ui

    def assertShown(result):
        app.processEvents()
        assert ui.resultSelector.currentNode() is result.transform
        assert ui.qualityTable.mrmlTableNode() is result.table
        assert app.getLayers() == (result.template, result.volume)

    app.selectValue(ui.resultSelector, first.transform)
    assertShown(first)
    app.parameters.result = addLinear()
    assertShown(first)
    app.answerDialog("Ok")
    app.click(ui.deleteButton)
    assertShown(second)
    assert len(slicer.util.getNodesByClass("vtkMRMLTableNode")) == 1


def test_two_runs_keep_their_settings_and_are_compared(app):
    app.loadPair()
    ui, results = app.panel.result.ui, []
    for preset in ("fast", "default"):
        app.selectValue(app.panel.settings.ui.presetComboBox, preset)
        results.append(app.register())
    app.selectValue(ui.comparedResultSelector, results[0].transform)
    rows = getTableRows(ui.qualityTable.mrmlTableNode())
    assert rows["Preset"] == ["default", "fast"]
    assert rows["Similarity"] == [f"{result.report.similarity_after:.3f}" for result in reversed(results)]
    app.selectValue(ui.viewComboBox, "Over the compared result")
    assert app.getLayers() == (results[0].volume, results[1].volume)


def test_the_views_follow_a_manual_transform_above_the_result(app):
    app.loadPair()
    result = app.addResult()
    manual = addLinear((20, 0, 0), name="nudge")
    result.transform.SetAndObserveTransformNodeID(manual.GetID())
    app.processEvents()
    assert app.getLayers()[1].GetParentTransformNode() is manual
    assert "nudge" in app.panel.result.ui.verdict.text
    result.transform.SetAndObserveTransformNodeID(None)
    app.processEvents()
    assert app.getLayers()[1] is result.volume


def test_side_by_side_shows_corresponding_slices_and_each_sides_own_segmentation(app):
    templateLabels, _ = app.loadPair()
    templateLabels.SetDisplayVisibility(True)
    template = app.parameters.template
    subject = addVolume(Geometry.getWorldImage(template), "distant copy")
    subject.SetAndObserveTransformNodeID(addLinear((40, 0, 300), 50).GetID())
    app.parameters.subject = subject
    grid = Geometry.getWorldGrid(template)
    transform = Transforms.convertToItk(Geometry.getTransformToWorld(subject), grid, "")
    app.panel.logic.announceResult(addKnownResult(template, subject, transform, app.directory))
    app.selectValue(app.panel.result.ui.viewComboBox, "Side by side")

    assert computeColoredFraction(app.capturePixels(Views.TEMPLATE)) > 0.01
    assert computeColoredFraction(app.capturePixels(Views.SUBJECT)) == 0
    for viewName, step in ((Views.TEMPLATE, 20), (Views.SUBJECT, -30)):
        view = Views.getSliceNode(viewName)
        view.SetSliceOffset(view.GetSliceOffset() + step)
        app.processEvents()
        images = [app.capturePixels(name)[:, :300, 0].ravel() for name in (Views.SUBJECT, Views.REGISTERED)]
        assert np.corrcoef(*images)[0, 1] > 0.95
    app.selectValue(app.panel.result.ui.viewComboBox, "Fade")
    assert templateLabels.GetDisplayNode().GetNumberOfViewNodeIDs() == 0


def test_each_comparison_shows_before_and_after_and_the_users_layout_comes_back(app):
    app.loadPair()
    result, ui = app.addResult(), app.panel.result.ui
    slicer.app.layoutManager().setLayout(ONE_UP)
    app.selectValue(ui.opacitySlider, 0.0)
    template = app.capturePixels()
    app.selectValue(ui.opacitySlider, 1.0)
    registered = app.capturePixels()
    assert np.abs(template - registered).mean() > 1
    app.click(ui.beforeCheckBox)
    assert app.getLayers() == (result.template, result.subject)
    app.click(ui.beforeCheckBox)

    app.selectValue(ui.viewComboBox, "Checkerboard")
    board, differing = app.capturePixels(), np.abs(template - registered) > 30
    assert 0.25 < np.mean((np.abs(board - template) < np.abs(board - registered))[differing]) < 0.75

    app.selectValue(ui.viewComboBox, "Flicker")
    for opacity in (0.0, 1.0):
        app.waitUntil(
            lambda expected=opacity: Views.getCompositeNode("Red").GetForegroundOpacity() == expected
        )

    app.selectValue(ui.viewComboBox, "Side by side")
    assert not app.panel.result.flickerTimer.active
    shown = [app.getLayers(view)[0] for view in (Views.SUBJECT, Views.TEMPLATE, Views.REGISTERED)]
    assert shown == [result.subject, result.template, result.volume]
    app.selectValue(ui.viewComboBox, "Fade")
    assert app.layout == ONE_UP
    app.selectValue(ui.viewComboBox, "Side by side")
    slicer.util.selectModule("Data")
    assert app.layout == ONE_UP


def test_a_view_whose_volume_was_deleted_says_so(app):
    app.loadPair()
    slicer.mrmlScene.RemoveNode(app.addResult().volume)
    app.selectValue(app.panel.result.ui.viewComboBox, "Checkerboard")
    assert "not in the scene" in app.panel.result.ui.verdict.text


def test_scoring_and_carrying_from_the_panel(app):
    _, subjectLabels = app.loadPair()
    result, ui, carry = app.addResult(), app.panel.result.ui, app.panel.carry
    assert "for both volumes" in ui.evaluateButton.toolTip
    app.selectValue(carry.ui.carriedSelector, subjectLabels)
    app.click(carry.ui.toTemplateButton)
    app.waitForJobs()
    assert carry.bar.ui.message.text == "Added Example subject tissues on Example template to the scene."
    carried = slicer.util.getNode("Example subject tissues on Example template")
    assert Labels.getSegmentNames(carried) == Labels.getSegmentNames(subjectLabels)

    points = np.array([[10.0, 20.0, 5.0], [-30.0, 0.0, 8.0]])
    app.selectValue(ui.templateLabelsSelector, carried)
    app.selectValue(ui.subjectLabelsSelector, subjectLabels)
    app.selectValue(ui.templateLandmarksSelector, addPoints(points))
    app.selectValue(
        ui.subjectLandmarksSelector, addPoints(mapPoints(result.transform, points) + np.array([0, 2, 0]))
    )
    app.click(ui.evaluateButton)
    app.waitForJobs()
    rows = getTableRows(result.table)
    assert rows["Landmark error (mm)"][1] == "2"
    assert float(rows["Dice, White matter"][1]) > 0.8
    assert ui.qualityTable.model().rowCount() == len(rows)


def test_the_settings_and_outputs_reach_the_run(app):
    app.loadPair()
    settings, outputs, subject = app.panel.settings.ui, app.panel.outputs.ui, app.parameters.subject
    lesion = np.zeros(getVoxels(subject).shape, bool)
    lesion[18:22, 18:22, 12:16] = True
    segmentation = addSegmentation(subject, rest=~lesion, lesion=lesion)
    app.selectValue(settings.subjectMaskSelector, segmentation)
    segmentation.GetSegmentation().GetSegment("lesion").SetName("tumour")
    app.selectValue(settings.subjectSegmentComboBox, "tumour")
    for box in (settings.subjectMaskExcludedCheckBox, settings.deformableCheckBox, outputs.uncroppedCheckBox):
        app.click(box)
    app.selectValue(settings.deviceComboBox, "cpu")
    app.revealWidget(settings.pythonPath).currentPath = app.externalPython
    volume, transform = addNode("ScalarVolume"), addNode("Transform")
    app.selectValue(outputs.outputVolumeSelector, volume)
    app.selectValue(outputs.outputTransformSelector, transform)
    assert app.parameters.createRequest().subjectMask == Labels.Mask(segmentation, "lesion", True)
    assert app.panel.settings.widget.text == "Settings (mask)"

    result = app.register()

    assert (result.volume, result.transform) == (volume, transform)
    assert transform.IsLinear()
    assert getVoxels(volume).size > getVoxels(result.template).size
    app.click(app.panel.result.ui.addOutputsButton)
    app.waitForJobs()
    app.selectValue(outputs.outputInverseSelector, result.inverse)
    app.selectValue(app.panel.model.ui.modelSelector, result.model)
    inverse, first = result.inverse, getVoxels(volume)
    app.register()
    np.testing.assert_array_equal(getVoxels(volume), first)
    assert result.inverse is inverse
    assert len(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")) == 3  # the earlier maps are removed
    tables = slicer.util.getNodesByClass("vtkMRMLTableNode")  # the model's loss plot has a temporary one
    assert [table for table in tables if table.GetSaveWithScene()] == [result.table]


def test_the_quality_page_is_saved_with_or_without_labels(app):
    labels = app.loadPair(32)
    app.addResult()
    section = app.panel.result
    for name in ("plain", "scored"):
        app.answerFileDialog(app.directory / name)
        app.click(section.ui.savePageButton)
        app.waitForJobs()
        page = (app.directory / f"{name}.html").read_text("utf-8")
        assert "Example subject" in page
        assert ("White matter" in page) == (name == "scored")
        app.selectValue(section.ui.templateLabelsSelector, labels[0])
        app.selectValue(section.ui.subjectLabelsSelector, labels[1])
    app.saveScreenshot("quality-page", section)
