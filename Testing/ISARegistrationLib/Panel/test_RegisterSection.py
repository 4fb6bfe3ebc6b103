import re
import sys

import numpy as np
import SimpleITK as sitk
import slicer

from desktop import TESTING
from ISARegistrationLib.Scene import Geometry
from samples import (
    apply_transform,
    create_noise_image,
    create_oblique_image,
    get_voxels,
    sample_interior_points,
)
from scenes import addNode, addVolume, getTableRows, getVoxels, mapPoints


def test_a_newcomer_loads_the_example_and_registers_it_in_two_clicks(app):
    section = app.panel.register
    assert not section.ui.registerButton.enabled
    assert "Select a template" in section.ui.reason.text
    app.click(section.ui.exampleButton)
    assert not section.ui.exampleButton.visible

    app.click(section.ui.registerButton)
    assert section.bar.ui.cancelButton.visible
    assert not section.ui.registerButton.enabled
    stages = set()
    app.waitUntil(lambda: stages.add(section.bar.ui.progressBar.format) or not app.job)

    result = app.parameters.getResult()
    assert len(stages) >= 4
    assert section.bar.ui.message.text.startswith("Registered in")
    assert app.getLayers() == (app.parameters.template, result.volume)
    assert app.panel.result.ui.qualityTable.visible
    before, after = map(float, getTableRows(result.table)["Mean Dice"])
    assert before < 0.6 < 0.8 < after
    assert "torch" not in sys.modules


def test_slicer_and_simpleitk_agree_on_an_oblique_pair_and_after_reopening(app):
    app.loadPair()
    for volume, angles in (
        (app.parameters.template, (0.3, -0.2, 0.4)),
        (app.parameters.subject, (0.2, 0, 0.3)),
    ):
        Geometry.setImage(volume, create_oblique_image(getVoxels(volume), (4, 4, 5), angles))
    app.selectValue(app.panel.settings.ui.smoothnessSlider, 0.5)
    app.selectValue(app.panel.settings.ui.presetComboBox, "fast")
    app.click(app.panel.result.ui.deformationShownCheckBox)
    result = app.register()
    template, subject = map(Geometry.getWorldImage, (result.template, result.subject))
    assert slicer.util.saveNode(result.transform, str(app.directory / "saved.h5"))
    saved, points = sitk.ReadTransform(str(app.directory / "saved.h5")), sample_interior_points(template, 300)
    assert np.abs(get_voxels(sitk.Resample(subject, template, saved)) - getVoxels(result.volume)).mean() < 1
    rows = getTableRows(result.table)

    app.selectValue(app.panel.result.ui.viewComboBox, "Side by side")
    (app.directory / "scene").mkdir()
    assert slicer.app.applicationLogic().SaveSceneToSlicerDataBundleDirectory(
        str(app.directory / "scene"), None
    )
    assert slicer.util.saveScene(str(app.directory / "scene.mrb"))
    for name in ("scene.mrb", "scene.mrml"):
        app.resetApplication()
        assert app.parameters.preset == "default"
        slicer.util.loadScene(str(next(app.directory.rglob(name))))
        app.processEvents(0.1)
        result = app.parameters.getResult()
        assert np.abs(mapPoints(result.transform, points) - apply_transform(saved, points)).max() < 0.01
        assert getTableRows(result.table) == rows
        assert app.panel.settings.ui.presetComboBox.currentText == "fast"
        assert app.panel.settings.ui.smoothnessSlider.value == 0.5
        assert app.panel.register.ui.subjectSelector.currentNode() is result.subject
        assert app.getLayers() == (result.template, result.volume)
        assert app.panel.result.deformation.display.node.GetDisplayVisibility()
        assert app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def test_the_tutorials_script_runs_and_the_panel_finds_its_result(app):
    tutorial = (TESTING.parent / "docs" / "slicer.md").read_text(encoding="utf-8")
    variables = {}
    for code in re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL):
        exec(code, variables)
    app.processEvents()
    assert variables["report"].dice_after > variables["report"].dice_before
    assert app.parameters.result is variables["result"].transform


def test_a_registration_of_unrelated_volumes_says_that_it_probably_failed(app):
    app.loadPair()
    app.selectValue(app.panel.register.ui.subjectSelector, addVolume(create_noise_image((40, 40, 40))))
    app.register()
    assert "probably failed" in app.panel.register.bar.ui.message.text
    assert app.panel.register.bar.ui.icon.visible
    assert "probably failed" in app.panel.result.ui.verdict.text


def test_register_is_off_with_the_reason(app):
    ui = app.panel.register.ui

    def assertOff(reason):
        assert not ui.registerButton.enabled
        assert reason in ui.reason.text
        assert reason in ui.registerButton.toolTip

    template = addVolume(create_noise_image(), "atlas")
    app.processEvents()
    assertOff("Select a subject")
    addVolume(create_noise_image())
    app.processEvents()
    assert ui.registerButton.enabled
    app.selectValue(app.panel.outputs.ui.outputVolumeSelector, template)
    assertOff("atlas is an input")
    app.selectValue(ui.subjectSelector, addNode("ScalarVolume", "hollow"))
    assertOff("hollow has no voxels")
    for stage in ("rigid", "affine", "deformable"):
        app.click(getattr(app.panel.settings.ui, f"{stage}CheckBox"))
    assertOff("at least one stage")


def test_deleting_a_chosen_output_does_not_choose_another_volume_to_overwrite(app):
    volumes = [addVolume(create_noise_image()) for _ in range(5)]
    app.selectValue(app.panel.outputs.ui.outputVolumeSelector, volumes[3])
    slicer.mrmlScene.RemoveNode(volumes[3])
    app.processEvents()
    assert app.parameters.outputVolume is None
    assert app.panel.outputs.ui.outputVolumeSelector.currentNode() is None


def test_every_control_has_a_tooltip_and_no_styling_of_its_own(app):
    checked = 0
    for section in app.panel.sections:
        for name, control in vars(section.ui).items():
            if name[:1].islower() and name.endswith(
                ("Button", "Selector", "CheckBox", "ComboBox", "Slider", "Path", "Table", "gallery")
            ):
                assert control.toolTip, name
                assert not control.styleSheet, name
                checked += 1
    assert checked > 50
