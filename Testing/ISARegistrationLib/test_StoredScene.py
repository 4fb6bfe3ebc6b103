"""A scene that version 0.4.0 saved in desktop Slicer, from the example pair, opens whole."""

import numpy as np
import pytest
import slicer

from desktop import TESTING
from ISARegistrationLib.Display.Comparison import View
from ISARegistrationLib.Display.Deformation import DeformationStyle
from ISARegistrationLib.Display.FeatureView import FeatureMode
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Scene import ModelNodes, Transforms
from ISARegistrationLib.Scene.Result import Result
from scenes import getTableRows, getVoxels, mapPoints

RESULT_NAME = "Example subject to Example template"
EXPECTED_VALUES = {
    "formatVersion": 1,
    "preset": "accurate",
    "rigid": False,
    "affine": False,
    "deformable": True,
    "smoothness": 2.5,
    "device": "cpu",
    "contrast": "auto",  # these two keys are absent from the scene
    "regularization": "auto",
    "templateSegment": "2.25.293107415084924345631036020268543253347",
    "templateMaskExcluded": True,
    "subjectMaskExcluded": True,
    "uncropped": True,
    "view": View.JACOBIAN,
    "before": True,
    "opacity": 0.25,
    "deformationShown": True,
    "deformationStyle": DeformationStyle.ARROWS,
    "deformationSpacing": 6,
    "nonlinearOnly": False,
    "deformationIn3D": True,
    "matchesShown": True,
    "featuresRegistered": False,
    "featureMode": FeatureMode.SUBSPACE,
    "featureOpacity": 0.4,
    "layer": 2,
    "subspace": 3,
    "probeByIntensity": True,
    "cohortPath": "scans/cohort.csv",
    "batchDirectory": "results",
    "newContrast": True,
    "fixedFrame": 2,
}
EXPECTED_NODE_NAMES = {
    "template": "Example template",
    "subject": "Example subject",
    "templateMask": "Example template tissues",
    "subjectMask": "lesion",
    "templateContrast": "Example subject",
    "subjectContrast": "Example template",
    "initialTransform": "start",
    "model": f"{RESULT_NAME} model",
    "outputVolume": "Example subject registered",
    "outputTransform": RESULT_NAME,
    "outputInverse": "Example template to Example subject",
    "result": RESULT_NAME,
    "templateLabels": "Example template tissues",
    "subjectLabels": "Example subject tissues",
    "templateLandmarks": "template points",
    "subjectLandmarks": "subject points",
    "carried": "subject points",
    "extendedModel": f"{RESULT_NAME} model",
    "sequence": "cine",
}
POINTS = np.array([[10.0, 20, 5], [-30, 0, 8], [5, -25, -12]])
MAPPED_POINTS = [[8.3032, 25.5102, -0.5765], [-32.0766, 17.414, 4.2928], [-1.3902, -16.1926, -13.6741]]


@pytest.fixture
def result(scene):
    assert scene.ReadFromMRB(str(TESTING / "stored" / "scene_format_1.mrb"), True)
    Transforms.restoreInterpolation()
    (result,) = Result.getAll()
    return result


@pytest.mark.usefixtures("result")
def test_every_parameter_keeps_its_value(scene):
    parameters = Parameters(scene.GetSingletonNode("ISARegistration", "vtkMRMLScriptedModuleNode"))
    assert {name: getattr(parameters, name) for name in EXPECTED_VALUES} == EXPECTED_VALUES
    assert {name: getattr(parameters, name).GetName() for name in EXPECTED_NODE_NAMES} == EXPECTED_NODE_NAMES


def test_the_result_keeps_its_transforms_maps_report_and_model(result):
    np.testing.assert_allclose(mapPoints(result.transform, POINTS), MAPPED_POINTS, atol=1e-3)
    np.testing.assert_allclose(mapPoints(result.inverse, np.array(MAPPED_POINTS)), POINTS, atol=0.5)
    assert (result.template.GetName(), result.subject.GetName()) == ("Example template", "Example subject")
    for volume in (result.volume, result.jacobian, result.displacement, result.mismatch):
        assert np.ptp(getVoxels(volume)) > 0
    rows, report = getTableRows(result.table), result.report
    assert rows["Similarity"] == [f"{report.similarity_before:.3f}", f"{report.similarity_after:.3f}"]
    assert rows["Dice, White matter"][1] == f"{report.labels[1].dice_after:.3f}"
    assert report.landmark_error_before_mm == pytest.approx(3 * np.sqrt(3))
    assert result.settings == {}
    assert ModelNodes.readModel(result.model).networks[0].layer2.subspace_count > 0


def test_the_result_is_deleted_with_its_details_folder(result):
    volume, detailNodes = result.volume, result.detailNodes
    Logic().removeResult(result)
    assert [node for node in (volume, *detailNodes) if slicer.mrmlScene.IsNodePresent(node)] == [volume]
