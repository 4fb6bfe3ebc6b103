import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from ISARegistrationLib.Logic import Logic
from samples import (
    apply_transform,
    create_block_labels,
    create_sinusoidal_transform,
    get_voxels,
    sample_interior_points,
)
from scenes import addKnownResult, addLinear, addPoints, addSegmentation, addVolume, getTableRows

SUBJECT = create_block_labels()
TRANSFORM = create_sinusoidal_transform(SUBJECT)
TEMPLATE = sitk.Resample(SUBJECT, TRANSFORM, sitk.sitkNearestNeighbor)


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    return addKnownResult(addVolume(TEMPLATE), addVolume(SUBJECT), TRANSFORM, tmp_path)


def test_the_table_has_the_figures_of_isareg_evaluate(result):
    points = sample_interior_points(TEMPLATE, 5)
    targets = apply_transform(TRANSFORM, points) + 0.5
    shifted = sitk.Resample(SUBJECT, sitk.TranslationTransform(3, (1, 1, 0)), sitk.sitkNearestNeighbor)
    labels = tuple(addVolume(image, kind="LabelMapVolume") for image in (TEMPLATE, shifted))

    Logic().evaluate(result, labels, (addPoints(points, "a"), addPoints(targets, "b")), wait=True)

    expected = isareg.evaluate(
        TEMPLATE,
        TRANSFORM,
        template_labels=TEMPLATE,
        subject_labels=shifted,
        template_landmarks=points,
        subject_landmarks=targets,
    )
    rows = getTableRows(result.table)
    scored = [row for row in expected.rows() if row.before]
    assert len(scored) >= 7
    assert all(rows[measure] == figures for measure, *figures in scored)
    assert rows["Similarity"] == ["0.100", "0.900"]


def test_segments_are_paired_by_name_whatever_their_order_and_overlap(result):
    fixed, moving = get_voxels(TEMPLATE), get_voxels(SUBJECT)
    template = addSegmentation(result.template, left=fixed == 3, right=fixed == 700, both=fixed > 0)
    subject = addSegmentation(result.subject, right=moving == 700, both=moving > 0)

    Logic().evaluate(result, (template, subject), wait=True)

    rows = getTableRows(result.table)
    assert [rows[f"Dice, {name}"][1] for name in ("left", "right", "both")] == ["0.000", "1.000", "1.000"]
    assert len(result.report.labels) == 3


def test_segment_names_match_whatever_their_case_and_spaces(result):
    template = addSegmentation(result.template, **{"Left kidney": get_voxels(TEMPLATE) == 3})
    subject = addSegmentation(result.subject, **{"left  Kidney ": get_voxels(SUBJECT) == 3})
    assert Logic().evaluate(result, (template, subject), wait=True).result.dice_after == 1


def test_two_segments_of_one_name_are_rejected(result):
    template = addSegmentation(
        result.template, "atlas", rib=get_voxels(TEMPLATE) == 3, Rib=get_voxels(TEMPLATE) > 3
    )
    subject = addSegmentation(result.subject, rib=get_voxels(SUBJECT) == 3)
    with pytest.raises(isareg.IsaregError, match="atlas cannot be paired: the segments rib, Rib"):
        Logic().evaluate(result, (template, subject), wait=True)


def test_the_report_holds_the_users_label_values(result):
    labels = tuple(addVolume(image, kind="LabelMapVolume") for image in (TEMPLATE, SUBJECT))
    assert [score.label for score in Logic().evaluate(result, labels, wait=True).result.labels] == [3, 700]


@pytest.mark.parametrize("isNamed", [False, True])
def test_landmarks_are_paired_before_unplaced_and_skipped_ones_are_dropped(result, isNamed):
    points = sample_interior_points(TEMPLATE, 5)
    order = [4, 2, 0, 1, 3] if isNamed else range(5)
    template, subject = addPoints(points, "a"), addPoints(apply_transform(TRANSFORM, points)[order], "b")
    for index, templateIndex in enumerate(order):
        template.SetNthControlPointLabel(index, f"Point {index}" if isNamed else "")
        subject.SetNthControlPointLabel(index, f" point {templateIndex}" if isNamed else "")
    template.UnsetNthControlPointPosition(0)
    subject.SetNthControlPointPositionMissing(3)
    report = Logic().evaluate(result, landmarks=(template, subject), wait=True).result
    assert report.landmark_error_after_mm < 0.001
    assert "not scored" in " ".join(report.notes)


def test_a_manual_transform_above_the_result_is_scored(result):
    points = sample_interior_points(TEMPLATE, 5)
    landmarks = (
        addPoints(points + np.array([0, 0, 20]), "a"),
        addPoints(apply_transform(TRANSFORM, points), "b"),
    )
    assert Logic().evaluate(result, landmarks=landmarks, wait=True).result.landmark_error_after_mm > 15
    result.transform.SetAndObserveTransformNodeID(addLinear((0, 0, 20)).GetID())
    assert Logic().evaluate(result, landmarks=landmarks, wait=True).result.landmark_error_after_mm < 0.001


def test_segmentations_without_a_common_name_are_refused(result):
    template = addSegmentation(result.template, "ours", liver=get_voxels(TEMPLATE) > 0)
    subject = addSegmentation(result.subject, "theirs", spleen=get_voxels(SUBJECT) > 0)
    with pytest.raises(isareg.IsaregError, match="ours and theirs have no label in common"):
        Logic().evaluate(result, (template, subject), wait=True)


def test_labels_that_the_result_already_moves_are_not_moved_twice(result):
    labels = tuple(addVolume(image, "atlas", "LabelMapVolume") for image in (TEMPLATE, SUBJECT))
    labels[1].SetAndObserveTransformNodeID(result.transform.GetID())
    with pytest.raises(isareg.IsaregError, match="already under this result's transform"):
        Logic().evaluate(result, labels)
