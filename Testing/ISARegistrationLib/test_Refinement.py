"""The check and correct loop, through the logic and the real engine."""

import re

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.report import GUIDE_MARK
from ISARegistrationLib import Example
from ISARegistrationLib.Display.ErrorRegions import ErrorRegions
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry, Nodes, Ownership, Transforms
from ISARegistrationLib.Scene.GuidePoints import GuidePoints, PairStatus
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Guides import Guides
from scenes import (
    RAS,
    addKnownResult,
    addLinear,
    addPoints,
    addSegmentation,
    addVolume,
    getNodeIds,
    getTableRows,
    getVoxels,
    mapPoints,
)

ERROR_CENTRE, ERROR_MM = np.array([[30.0, 20, 10]]), np.array([0.0, 12, 0])
DISTANT_POINTS = np.array([[-35.0, -40, -10], [-40, 30, 0]])


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    """A result for two equal volumes, which is wrong by ERROR_MM around ERROR_CENTRE."""
    template = Example.load(size=48)[0][0]
    image = Geometry.getWorldImage(template)
    grid = Grid.from_image(image)
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    weights = np.exp(-np.square(points - ERROR_CENTRE).sum(-1, keepdims=True) / (2 * 16**2))
    warp = sitk.DisplacementFieldTransform(grid.to_image(weights * ERROR_MM))
    return addKnownResult(template, addVolume(image, "subject"), warp, tmp_path)


def computeErrors(result, points):
    return np.linalg.norm(mapPoints(result.transform, points) - points, axis=1)


def test_the_worst_region_is_found_and_its_proposed_guide_corrects_it_until_undone(result):
    logic = Logic()
    logic.addExtraOutputs(result, ["uncertainty"], wait=True)
    regions = ErrorRegions(result)
    assert np.linalg.norm(regions.regions[0].point - ERROR_CENTRE) < 20

    lists = addPoints(ERROR_CENTRE, "guide"), addPoints([], "partner")
    logic.proposePartners(result.template, result.subject, lists, result, wait=True)
    points = GuidePoints(*lists)
    (pair,) = points.getPairs()
    assert pair.status is PairStatus.PROPOSED
    assert np.linalg.norm(pair.subjectPoint - ERROR_CENTRE) < 0.75 * computeErrors(result, ERROR_CENTRE)[0]
    with pytest.raises(IsaregError, match="proposed partner of guide-1"):
        logic.refine(result, Guides(lists))
    points.subjectList.SetNthControlPointPosition(pair.subjectIndex, ERROR_CENTRE[0] * RAS)

    nodeIds = getNodeIds()
    refined = logic.refine(result, Guides(lists), wait=True, extraOutputs=()).result
    assert computeErrors(refined, ERROR_CENTRE)[0] < 1
    assert computeErrors(refined, DISTANT_POINTS).max() < 1
    assert refined.settings == {"Refined from": "known", "Guide points": "1"}
    assert computeErrors(result, ERROR_CENTRE)[0] > 11

    assert logic.undoRefinement(refined).transform is result.transform
    assert getNodeIds() == nodeIds


def test_scores_on_the_guides_are_marked_in_the_table_and_the_page_after_reopening(scene, result, tmp_path):
    grid = Geometry.getWorldGrid(result.template)
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    near, far = (
        np.linalg.norm(points - p, axis=-1) < r for p, r in ((ERROR_CENTRE, 14), (DISTANT_POINTS[0], 18))
    )
    overlapping = [
        addSegmentation(v, near=near, far=far, both=near | far) for v in (result.template, result.subject)
    ]
    guides = Guides((addPoints(DISTANT_POINTS[:1]), addPoints(DISTANT_POINTS[:1])), overlapping, ["Near"])
    assert (
        Logic().refine(result, guides, wait=True, extraOutputs=()).result.settings["Guide segments"] == "near"
    )
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    Transforms.restoreInterpolation()
    (refined,) = (result for result in Result.getAll() if result.previousTransform)

    copies = [addSegmentation(v, kidney=near, spleen=far) for v in (refined.template, refined.subject)]
    landmarks = addPoints(DISTANT_POINTS, "a"), addPoints(DISTANT_POINTS, "b")
    report = Logic().evaluate(refined, copies, landmarks, wait=True).result
    rows = getTableRows(refined.table)
    assert float(rows[f"Dice, kidney{GUIDE_MARK}"][1]) > 0.85
    assert {"Dice, spleen", f"Landmark error (mm){GUIDE_MARK}", "Folded voxels"} <= rows.keys()
    assert [score.is_guide for score in report.landmarks] == [True, False]

    page = (
        Logic()
        .saveQualityPage(refined, tmp_path / "a.html", copies, landmarks, wait=True)
        .result.read_text("utf-8")
    )
    markedRows = [line for line in page.splitlines() if GUIDE_MARK in line and "<bdi>" in line]
    assert [re.search("<bdi>(.*?)<", row)[1] for row in markedRows] == ["kidney", "a-1"]
    assert "Refined from" in page
    assert f"{report.similarity_after:.3f}" in page


def test_refine_starts_from_the_result_under_its_manual_transform(result):
    result.transform.SetAndObserveTransformNodeID(addLinear((0, 0, 9)).GetID())
    seen = Geometry.transformPoints(result.getTransformFromWorld(), np.vstack([ERROR_CENTRE, DISTANT_POINTS]))
    guides = Guides((addPoints(ERROR_CENTRE), addPoints(seen[:1] + 2)))
    refined = Logic().refine(result, guides, wait=True, extraOutputs=()).result
    np.testing.assert_allclose(mapPoints(refined.transform, DISTANT_POINTS), seen[1:], atol=2.5)


def test_guides_steer_a_registration_from_the_start(result):
    """The partners are 9 mm from where the images alone would put them."""
    turn = addLinear((20, 0, 0), 170)
    result.subject.SetAndObserveTransformNodeID(turn.GetID())
    points = np.vstack([ERROR_CENTRE, DISTANT_POINTS])
    partners = Geometry.transformPoints(turn.GetTransformToParent(), points) + 5
    guides = Guides((addPoints(points), addPoints(partners)))
    settings = {"guides": guides, "preset": "fast", "extraOutputs": ()}
    guided = Logic().register(result.template, result.subject, wait=True, **settings).result
    assert np.linalg.norm(mapPoints(guided.transform, points) - partners, axis=1).max() < 2
    assert guided.settings["Guide points"] == "3"


def test_the_inverse_and_the_maps_are_added_on_request_and_renewed_when_stale(result):
    logic, nodeIds = Logic(), getNodeIds()
    logic.addExtraOutputs(result, ["inverse", "displacement", "mismatch"], wait=True)
    points = np.vstack([ERROR_CENTRE, DISTANT_POINTS])
    np.testing.assert_allclose(
        mapPoints(result.inverse, mapPoints(result.transform, points)), points, atol=0.3
    )
    assert getVoxels(result.displacement).max() == pytest.approx(12, abs=0.5)
    assert np.ptp(getVoxels(result.mismatch)) > 0.2
    assert logic.addExtraOutputs(result, ["inverse", "displacement"], wait=True).worker is None

    stale, manual = result.displacement, addLinear((0, -30, 0))
    result.transform.SetAndObserveTransformNodeID(manual.GetID())
    logic.addExtraOutputs(result, ["displacement"], wait=True)
    assert getVoxels(result.displacement).max() > 17
    assert not Nodes.isPresent(stale)
    assert {result.inverse, result.displacement} <= set(Ownership.getByproducts())
    Nodes.removeNodes(manual)
    logic.removeResult(result)
    assert getNodeIds() < nodeIds


def test_overwriting_a_transform_drops_its_old_inverse_and_maps(result):
    logic = Logic()
    inverse = logic.addExtraOutputs(result, ["inverse", "jacobian"], wait=True).result.inverse
    settings = {"outputTransform": result.transform, "stages": ("rigid",), "extraOutputs": ()}
    logic.register(result.template, result.subject, wait=True, **settings)
    assert (result.inverse, result.jacobian, result.report.folded_share) == (None, None, None)
    assert not Nodes.isPresent(inverse)
    assert logic.evaluate(result, wait=True).result.jacobian_max == pytest.approx(1, abs=1e-3)
