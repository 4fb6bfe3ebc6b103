import slicer

from ISARegistrationLib import Labels
from scenes import getTableRows


def test_atlases_are_listed_and_label_a_volume_and_the_scene_reopens(app):
    templateLabels, subjectLabels = app.loadPair(32)
    parameters, section = app.parameters, app.panel.atlas
    ui = section.ui
    parameters.preset, parameters.affine, parameters.deformable = "fast", False, False
    app.selectValue(ui.atlasTargetSelector, parameters.template)
    assert "at least one atlas" in ui.segmentButton.toolTip
    for volume, labels in ((parameters.template, templateLabels), (parameters.subject, subjectLabels)):
        app.selectValue(ui.atlasVolumeSelector, volume)
        app.selectValue(ui.atlasLabelsSelector, labels)
        app.click(ui.addAtlasButton)
    assert (ui.atlasList.count, ui.addAtlasButton.enabled) == (2, False)
    ui.atlasList.setCurrentRow(0)
    app.click(ui.removeAtlasButton)
    assert parameters.atlases == [(parameters.subject, subjectLabels)]

    app.click(ui.segmentButton)
    app.waitForJobs()

    assert "Added" in section.bar.ui.message.text, section.bar.ui.message.text
    app.saveScreenshot("atlas", section)
    assert slicer.util.saveScene(str(app.directory / "scene.mrb"))
    app.resetApplication()
    slicer.util.loadScene(str(app.directory / "scene.mrb"))
    app.processEvents()
    names = list(Labels.getSegmentNames(slicer.util.getNode("Example template labels")).values())
    assert (
        names
        == list(getTableRows(ui.volumesTable.mrmlTableNode()))
        == ["Cortex", "White matter", "Ventricles"]
    )
    assert ui.atlasList.item(0).text() == "Example subject: Example subject tissues"
