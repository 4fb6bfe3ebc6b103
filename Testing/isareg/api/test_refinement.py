"""Guides through the public functions and commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError, Report
from isareg.data.grid import Grid, transform_points
from isareg.events import Failed, Finished
from isareg.io.delimited import format_table
from isareg.spatial.composition import map_points
from phantoms import compute_mean_distance, create_rigid_matrix, load_brain, move_image, sample_tissue_points
from samples import get_voxels, run_command, write_file

OFFSET = np.array([9.0, -6.0, 4.0])


@pytest.fixture(scope="module")
def pair(study):
    return [sitk.ReadImage(study / f"{side}.nii.gz") for side in ("template", "subject")]


@pytest.fixture(scope="module")
def centre(pair):
    return sample_tissue_points(pair[0]).mean(0, keepdims=True)


def as_guides(template, subject, kind="landmarks"):
    return {f"template_guide_{kind}": template, f"subject_guide_{kind}": subject}


def create_ball_labels(image, centres_by_value, radius=22):
    grid = Grid.from_image(image)
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    voxels = np.zeros(grid.shape, np.uint8)
    for value, ball_centre in centres_by_value.items():
        voxels[np.linalg.norm(points - ball_centre, axis=-1) < radius] = value
    return grid.to_image(voxels)


def test_the_command_follows_a_landmark_and_keeps_the_rest(study, pair, result, centre, tmp_path):
    result.save(transform=tmp_path / "initial.h5")
    points = np.vstack([centre, centre + np.array([0, 55, 0])])
    targets = map_points(result.transform, points) + np.outer([1, 0], OFFSET)
    arguments = []
    for side, positions in (("template", points), ("subject", targets)):
        for flag, rows in ((f"--{side}-guide-landmarks", positions[:1]), (f"--{side}-landmarks", positions)):
            (tmp_path / f"{flag[2:]}.csv").write_text(format_table("lps", rows))
            arguments += [flag, tmp_path / f"{flag[2:]}.csv"]
    last = run_command(
        "refine",
        *(study / f"{side}.nii.gz" for side in ("template", "subject")),
        f"--initial={tmp_path}/initial.h5",
        f"--transform={tmp_path}/refined.h5",
        f"--report={tmp_path}/report.json",
        f"--html-report={tmp_path}/report.html",
        f"--mismatch={tmp_path}/mismatch.nrrd",
        *arguments,
    )[-1]
    assert isinstance(last, Finished), last
    report = Report.from_dict(json.loads((tmp_path / "report.json").read_text()))
    assert [score.is_guide for score in report.landmarks] == [True, False]
    assert report.landmarks_are_guides
    assert (tmp_path / "report.html").read_text("utf-8").count("</bdi> [guides]") == 1
    assert report.landmark_error_max_after_mm < 0.2
    assert report.folded_share == 0
    assert not report.doubtful
    assert report.similarity_after == pytest.approx(result.report.similarity_after, abs=0.03)

    tissue = sample_tissue_points(pair[0])
    distant = tissue[np.linalg.norm(tissue - centre, axis=1) > 80]
    assert len(distant) > 20
    refined = sitk.ReadTransform(tmp_path / "refined.h5")
    np.testing.assert_allclose(map_points(refined, distant), map_points(result.transform, distant), atol=1e-4)


def test_a_guide_label_is_marked_even_if_renumbered_and_on_another_grid(pair, result, centre):
    centres = np.vstack([centre - [0, 35, 0], centre + np.array([0, 40, 0])])
    targets = map_points(result.transform, centres) + OFFSET
    scored = [
        create_ball_labels(i, {1: c[0], 2: c[1]}) for i, c in zip(pair, (centres, targets), strict=True)
    ]
    guides = [sitk.Expand(7 * (labels == 2), [2, 1, 1], sitk.sitkNearestNeighbor) for labels in scored]
    report = isareg.refine(
        *pair, result, template_labels=scored[0], subject_labels=scored[1], **as_guides(*guides, "labels")
    ).brief_report
    assert [score.is_guide for score in report.labels] == [False, True]
    assert report.labels[0].dice_after < 0.75
    assert report.labels[1].dice_after > 0.9
    assert not report.landmarks_are_guides


def test_segments_are_paired_by_name_and_unpaired_ones_are_noted(pair, result, centre, tmp_path):
    target = map_points(result.transform, centre) + OFFSET
    maps = (
        create_ball_labels(pair[0], {1: centre}),
        create_ball_labels(pair[1], {1: target + np.array([0, 50, 0]), 2: target}),
    )
    for labels, names in zip(maps, (["kidney"], ["liver", "Kidney"]), strict=True):
        for index, name in enumerate(names):
            labels.SetMetaData(f"Segment{index}_LabelValue", str(index + 1))
            labels.SetMetaData(f"Segment{index}_Name", name)
    paths = [write_file(labels, tmp_path / f"{index}.seg.nrrd") for index, labels in enumerate(maps)]
    refined = isareg.refine(*pair, result, **as_guides(*paths, "labels"))
    assert compute_mean_distance(map_points(refined.transform, centre), target) < 5
    assert refined.brief_report.notes == ("Guide labels not used, as only the subject has them: liver.",)


def test_landmarks_that_are_outside_or_contradictory_are_noted(pair, result, centre):
    points = np.vstack([centre, centre, centre + 1000])
    targets = map_points(result.transform, centre) + np.outer([1, -1, 0], OFFSET)
    report = isareg.refine(*pair, result, **as_guides(points, targets)).brief_report
    assert report.notes[0] == "Guide landmarks not used, as outside the template: number 3."
    assert "not met" in report.notes[1]
    assert "number 1 (" in report.notes[1]
    assert "number 2 (" in report.notes[1]


def test_a_refinement_needs_usable_guides_on_both_sides(pair, result, centre):
    balls = [create_ball_labels(pair[0], {value: centre}) for value in (1, 2)]
    for arguments, message in (
        ({}, "Give guide landmarks or guide labels"),
        ({"template_guide_landmarks": centre}, "guide landmarks for both"),
        ({"subject_guide_labels": balls[0]}, "guide labels for both"),
        (as_guides(centre, centre + 1000), "No guide can be used.*outside the subject"),
        (as_guides(*balls, "labels"), "No guide can be used.*only the template has them: 1"),
        ({"guides": centre}, "Unknown argument 'guides'"),
    ):
        with pytest.raises(IsaregError, match=message):
            isareg.refine(*pair, result, **arguments)


def test_an_output_never_replaces_a_guide(study):
    guides = [f"--{side}-guide-labels={study}/{side}_labels.nii.gz" for side in ("template", "subject")]
    volumes = study / "template.nii.gz", study / "subject.nii.gz"
    last = run_command("register", *volumes, *guides, "--output", study / "subject_labels.nii.gz")[-1]
    assert isinstance(last, Failed)
    assert "input" in last.message


def test_evaluate_takes_over_the_report_of_the_run(pair, result, tmp_path):
    points = sample_tissue_points(pair[0])[:2]
    scoring = {"template_landmarks": points, "subject_landmarks": map_points(result.transform, points)}
    run = isareg.evaluate(pair[0], result.transform, **scoring).mark_guides((), [1])
    (tmp_path / "run.json").write_text(replace(run, similarity_after=0.625, warnings=("Doubt.",)).to_json())
    report = isareg.evaluate(
        pair[0],
        result.transform,
        run_report=tmp_path / "run.json",
        settings={"Preset": "a<b"},
        html_report=tmp_path / "page.html",
        **scoring,
    )
    assert (report.similarity_after, report.warnings) == (0.625, ("Doubt.",))
    assert [score.is_guide for score in report.landmarks] == [False, True]
    assert "<th>Preset</th><td><bdi>a&lt;b" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(IsaregError, match="not a report"):
        isareg.evaluate(pair[0], result.transform, run_report=tmp_path / "page.html")


def test_a_2d_result_is_refined_repeatedly():
    image = load_brain(2)[:, :, 45]
    points, transform = np.array([[-20.0, 10], [25, 40]]), sitk.TranslationTransform(2, (1, 0))
    targets = points + np.array([[7, 3], [-4, 5]])
    for count in (1, 2):
        guides = as_guides(*(np.pad(side[:count], [(0, 0), (0, 1)]) for side in (points, targets)))
        refined = isareg.refine(image, image, transform, **guides)
        transform = refined.transform
    assert transform.GetDimension() == 2
    np.testing.assert_allclose([transform.TransformPoint(p) for p in points.tolist()], targets, atol=0.2)
    assert refined.report.folded_share == 0


@pytest.mark.parametrize(("kind", "decoy_side"), [("landmarks", 0), ("labels", 1)])
def test_guides_overrule_a_linear_stage_that_found_a_decoy(kind, decoy_side):
    """One volume holds the brain twice: as it is, and noisy and rotated. The guides mark the second."""
    brain = load_brain(6)
    voxels, grid = get_voxels(brain), Grid.from_image(brain)
    noisy = voxels + np.random.default_rng(0).normal(0, 40, voxels.shape) * (voxels > 100)
    double = grid.to_image(np.concatenate([voxels, noisy[:, ::-1, ::-1].astype(np.float32)], axis=2))
    flip = np.diag([1.0, -1, -1, 1])
    flip[1:3, 3] = grid.shape[1] - 1, 2 * grid.shape[2] - 1
    matrix = grid.matrix @ flip @ np.linalg.inv(grid.matrix)
    anchors = grid.centre + np.array([[30, 20, 0], [-25, 30, 10], [0, -40, -5]])
    images, guides = [brain, double], [anchors, transform_points(matrix, anchors)]
    if kind == "labels":
        guides = [create_ball_labels(i, dict(enumerate(g, 1))) for i, g in zip(images, guides, strict=True)]
    points = [tissue := sample_tissue_points(brain), transform_points(matrix, tissue)]
    if decoy_side == 0:
        images, guides, points = images[::-1], guides[::-1], points[::-1]
    options = {"stages": ("rigid",)}
    unguided = isareg.register(*images, **options)
    guided = isareg.register(*images, **options, **as_guides(*guides, kind))
    assert compute_mean_distance(map_points(unguided.transform, points[0]), points[1]) > 100
    assert compute_mean_distance(map_points(guided.transform, points[0]), points[1]) < 3
    assert guided.transform.IsLinear()
    assert guided.brief_report.decisions["pose"] == "guides"


def test_one_guide_keeps_the_rotation_that_the_images_find_and_is_met_at_the_end():
    brain, matrix = load_brain(6), create_rigid_matrix((0, 0, 100), (30, 0, 0))
    points = sample_tissue_points(brain)
    guide = points.mean(0, keepdims=True)
    target = transform_points(matrix, guide) + OFFSET / 2
    guided = isareg.register(brain, move_image(brain, matrix), preset="fast", **as_guides(guide, target))
    assert compute_mean_distance(map_points(guided.transform, guide), target) < 0.3
    assert compute_mean_distance(map_points(guided.transform, points), transform_points(matrix, points)) < 2
    assert guided.brief_report.decisions["pose"] != "guides"
