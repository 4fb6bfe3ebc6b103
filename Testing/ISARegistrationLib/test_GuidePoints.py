"""Pairing, proposals and the selection of guides. These tests do not run the engine."""

import numpy as np
import pytest
import slicer

from ISARegistrationLib.Panel.GuideEditor import GuideEditor
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Scene.GuidePoints import GuidePoints, PairStatus
from samples import create_block_labels, create_sinusoidal_transform, get_voxels
from scenes import RAS, addKnownResult, addLinear, addPoints, addSegmentation, addVolume, mapPoints

IMAGE = create_block_labels()
POINTS = np.array([[10.0, 20, 5], [-30, 0, 8], [5, -25, -12]])


@pytest.fixture
def editor(scene):
    parameters = Parameters(scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode", "parameters"))
    parameters.template, parameters.subject = addVolume(IMAGE, "template"), addVolume(IMAGE, "subject")
    parameters.selectGuidesOfPair()
    parameters.addMissingGuideLists()
    return GuideEditor(parameters)


def addProposedPair(editor, point):
    editor.points.templateList.AddControlPoint(point * RAS)
    editor.points.proposePartner(editor.getPairs()[-1], point + 1)
    return editor.getPairs()[-1]


def getStatuses(points):
    return [pair.status for pair in points.getPairs()]


def test_a_proposal_guides_only_once_it_is_accepted_or_moved(editor):
    first, second = (addProposedPair(editor, point) for point in POINTS[:2])
    assert editor.parameters.createGuides().isEmpty
    assert "proposed partner of G1" in editor.parameters.createGuidedRequest().getValidationError()
    editor.points.acceptPartner(first.subjectIndex)
    editor.points.subjectList.SetNthControlPointPosition(second.subjectIndex, 1, 2, 3)
    editor.updateLists()
    assert [pair.subjectPoint for pair in editor.points.getAcceptedPairs()] == [(11, 21, 6), (-1, -2, 3)]
    assert editor.points.subjectList.GetNthControlPointSelected(second.subjectIndex)
    assert editor.parameters.createGuidedRequest().getValidationError() == ""


def test_guides_and_proposals_survive_saving(scene, editor, tmp_path):
    editor.points.acceptPartner(addProposedPair(editor, POINTS[0]).subjectIndex)
    addProposedPair(editor, POINTS[1] / 7)
    editor.parameters.guideSegments = ["leber ä", 3]
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    parameters = Parameters(slicer.util.getNode("parameters"))
    parameters.selectGuidesOfPair()
    points = GuideEditor(parameters).points
    assert getStatuses(points) == [PairStatus.ACCEPTED, PairStatus.PROPOSED]
    assert parameters.guideSegments == ["leber ä", 3]
    points.templateList.AddControlPoint(POINTS[2])
    assert [pair.name for pair in points.getPairs()] == ["G1", "G2", "G3"]


def test_the_partner_of_a_deleted_point_is_not_paired_with_a_new_one(editor):
    editor.points.acceptPartner(addProposedPair(editor, POINTS[0]).subjectIndex)
    editor.points.templateList.RemoveNthControlPoint(0)
    editor.updateLists()
    editor.points.templateList.AddControlPoint(POINTS[1])
    assert getStatuses(editor.points) == [PairStatus.UNMATCHED]
    assert "Place the partner of G2" in editor.points.getValidationError()


@pytest.mark.usefixtures("scene")
def test_the_users_lists_are_paired_by_name_or_else_by_order():
    points = GuidePoints(addPoints(POINTS, "a"), addPoints(POINTS[::-1], "b"))
    assert [pair.subjectIndex for pair in points.getPairs()] == [0, 1, 2]
    points.templateList.AddControlPoint(0, 0, 0)
    assert "differ in length" in points.getValidationError()
    points.proposePartner(points.getPairs()[-1], np.zeros(3))
    assert [pair.subjectIndex for pair in points.getPairs()] == [0, 1, 2, 3]
    points.removePair(points.getPairs()[-1])
    for index in range(2):
        points.subjectList.SetNthControlPointLabel(index, f" A-{3 - index}")
    assert [pair.subjectIndex for pair in points.getPairs()] == [None, 1, 0]
    assert points.getValidationError() == ""
    points.subjectList.SetNthControlPointLabel(2, "a-3")
    assert "distinct names" in points.getValidationError()


def test_the_guides_of_one_pair_do_not_steer_another(editor):
    parameters, subject = editor.parameters, editor.parameters.subject
    editor.points.acceptPartner(addProposedPair(editor, POINTS[0]).subjectIndex)
    guides = parameters.createGuides()
    parameters.subject = addVolume(IMAGE)
    assert parameters.createGuidedRequest().guides.isEmpty
    parameters.selectGuidesOfPair()
    assert editor.points is None
    parameters.subject = subject
    parameters.selectGuidesOfPair()
    assert parameters.createGuidedRequest().guides == guides
    parameters.guidesSteerRegister = False
    assert parameters.createGuidedRequest().guides.isEmpty


def test_each_position_asks_for_one_proposal(editor):
    editor.points.templateList.AddControlPoint(POINTS[0])
    assert [editor.claimPendingProposals() for _ in range(2)] == [True, False]
    editor.points.templateList.SetNthControlPointPosition(0, POINTS[1])
    assert editor.claimPendingProposals()


def test_a_pairs_line_has_its_distance_from_the_result_as_seen(editor, tmp_path):
    parameters = editor.parameters
    assert editor.getRefinementError() == "Register a pair first."
    result = addKnownResult(
        parameters.template, parameters.subject, create_sinusoidal_transform(IMAGE), tmp_path
    )
    parameters.result = result.transform
    assert editor.getRefinementError() == "Add a pair of points, or tick a segment."
    point = np.array([[500.0, 0, 0]])
    editor.points.templateList.AddControlPoint(point[0] * RAS)
    editor.points.proposePartner(editor.getPairs()[0], mapPoints(result.transform, point)[0] + (0, 3, 4))
    assert editor.formatPairs() == ["G1: proposed, the result is 5 mm off"]
    result.transform.SetAndObserveTransformNodeID(addLinear((0, 0, 50)).GetID())
    assert editor.formatPairs() != ["G1: proposed, the result is 5 mm off"]


def test_only_ticked_segments_that_both_sides_have_guide(editor):
    parameters, voxels = editor.parameters, get_voxels(IMAGE)
    parameters.templateGuideLabels = addSegmentation(
        parameters.template, Liver=voxels == 3, Spleen=voxels == 700
    )
    parameters.subjectGuideLabels = addSegmentation(parameters.subject, liver=voxels == 3)
    assert editor.getSegmentChoices() == ({"liver": "Liver"}, "")
    assert parameters.createGuides().isEmpty
    parameters.guideSegments = ["liver"]
    assert not parameters.createGuides().isEmpty
    parameters.subjectGuideLabels.GetSegmentation().GetSegment("liver").SetName("kidney")
    assert editor.getSegmentChoices() == ({}, "They have no label in common.")
    assert parameters.createGuides().isEmpty
