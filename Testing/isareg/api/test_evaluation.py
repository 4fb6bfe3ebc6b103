import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError, Report, evaluate
from isareg.data.grid import Grid
from isareg.metrics.jacobian import compute_jacobian_determinant
from isareg.spatial.composition import compute_displacement_field
from samples import (
    apply_transform,
    create_block_labels,
    create_noise_image,
    create_oblique_image,
    create_sinusoidal_transform,
    get_voxels,
    run_command,
    sample_interior_points,
    write_file,
)

IDENTITY = sitk.Transform()
DIAGONAL_MM = np.linalg.norm([40 * 0.8, 30 * 1.3, 20 * 2.5])


def translate_image(image, voxel_count):
    """Return `image` translated by `voxel_count` along its first axis, and that translation."""
    translated = sitk.Image(image)
    translated.SetOrigin(image.TransformIndexToPhysicalPoint((voxel_count, 0, 0)))
    return translated, sitk.TranslationTransform(3, np.subtract(translated.GetOrigin(), image.GetOrigin()))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_dice_and_hausdorff_distance_are_those_of_a_known_shift(dtype):
    labels = create_block_labels(dtype=dtype)
    translated, transform = translate_image(labels, 2)
    report = evaluate(labels, transform, template_labels=labels, subject_labels=translated)
    assert [score.label for score in report.labels] == [3, 700]
    for score in report.labels:
        assert (score.dice_before, score.dice_after) == pytest.approx((0.8, 1))
        assert (score.hd95_before_mm, score.hd95_after_mm) == pytest.approx((2 * 0.8, 0))
    assert not report.doubtful


def test_two_label_maps_are_compared_without_a_template_or_a_transform(tmp_path):
    labels = create_block_labels()
    translated, _ = translate_image(labels, 2)
    translated[1, 1, 1] = 9
    cropped = write_file(labels[10:30, 9:21, 6:14], tmp_path / "a.nrrd")
    other = write_file(translated, tmp_path / "b.nrrd")
    finished = run_command("evaluate", "--template-labels", cropped, "--subject-labels", other)[-1]
    report = Report.from_dict(finished.result)
    assert [(score.dice_before, score.dice_after) for score in report.labels] == [(None, 0.8)] * 2
    assert report.labels[0].hausdorff_after_mm == pytest.approx(2 * 0.8)
    assert report.labels[0].template_volume_mm3 == pytest.approx(960 * 0.8 * 1.3 * 2.5)
    assert report.notes == ("Labels of the subject alone, not scored: 9.",)
    assert report.jacobian_min is None
    assert "->" not in finished.summary


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"template": create_block_labels()}, "Nothing to evaluate"),
        ({"template_labels": create_block_labels()}, "Nothing to evaluate"),
        ({"transform": IDENTITY}, "Give the template too"),
        ({"template": create_block_labels(), "log_jacobian": "a.nrrd"}, "log jacobian needs a transform"),
        ({"template": "a.nrrd", "transform": IDENTITY, "volume_change": "a.csv"}, "template's labels"),
        ({"template": "a.nrrd", "transform": IDENTITY, "exclude_affine": True}, "only to the log Jacobian"),
        ({"template": "a.nrrd", "transform": IDENTITY, "page": "a.html"}, "Unknown output 'page'"),
    ],
)
def test_incomplete_request_is_rejected(arguments, cause):
    with pytest.raises(IsaregError, match=cause):
        evaluate(**arguments)


def test_each_landmark_is_reported_by_name_with_the_maximum(tmp_path):
    report = evaluate_landmarks(tmp_path, "AC,0,0,0|PC,0,25,0", "PC,0,25,3|AC,0,0,1")
    assert [(score.name, score.error_after_mm) for score in report.landmarks] == [("AC", 1), ("PC", 3)]
    assert report.to_dict()["landmark_error_max_after_mm"] == 3


def test_warped_label_far_from_the_template_labels_counts_in_dice():
    template_labels, subject_labels = create_block_labels((60, 90, 120)), create_block_labels((60, 90, 120))
    subject_labels[100:110, 70:82, 45:53] = 3
    transform = create_sinusoidal_transform(template_labels, size=1, angle=0.02)
    report = evaluate(
        template_labels, transform, template_labels=template_labels, subject_labels=subject_labels
    )
    first = get_voxels(template_labels) == 3
    second = get_voxels(sitk.Resample(subject_labels, transform, sitk.sitkNearestNeighbor)) == 3
    assert second[40:].sum() > 500
    assert report.labels[0].dice_after == pytest.approx(
        2 * (first & second).sum() / (first.sum() + second.sum())
    )


def test_cropped_label_map_does_not_inflate_dice():
    translated, _ = translate_image(create_block_labels(), 2)
    report = evaluate(
        create_block_labels(),
        IDENTITY,
        template_labels=create_block_labels()[10:30, 9:21, 6:14],
        subject_labels=translated,
    )
    assert report.dice_after == pytest.approx(0.8)


def test_absent_label_scores_zero_dice_and_the_maximum_distance():
    report = evaluate(
        create_block_labels(),
        IDENTITY,
        template_labels=create_block_labels(),
        subject_labels=(create_block_labels() == 3) * 3,
    )
    assert [(score.dice_after, score.hd95_after_mm) for score in report.labels] == [
        (1, 0),
        (0, pytest.approx(DIAGONAL_MM)),
    ]
    assert report.notes[0].endswith(": 700.")


def test_label_that_vanishes_raises_the_mean_hausdorff_distance():
    labels = create_block_labels()
    _, transform = translate_image(labels, 21)
    report = evaluate(labels, transform, template_labels=labels, subject_labels=labels)
    assert [score.hd95_before_mm for score in report.labels] == [0, 0]
    assert report.labels[0].hd95_after_mm == pytest.approx(DIAGONAL_MM)
    row = next(row for row in report.rows() if row.measure.startswith("Mean 95%"))
    assert float(row.after) == pytest.approx((DIAGONAL_MM + report.labels[1].hd95_after_mm) / 2, abs=0.1)


def test_thin_label_of_a_finer_label_map_is_scored():
    labels = create_block_labels()
    labels[4:5, 3:9, 3:9] = 12
    report = evaluate(
        sitk.BinShrink(labels, [4, 2, 2]), IDENTITY, template_labels=labels, subject_labels=labels
    )
    assert [(score.label, score.dice_after) for score in report.labels] == [(3, 1), (12, 1), (700, 1)]


def test_label_outside_the_template_is_named():
    labels = create_block_labels()
    report = evaluate(labels[:20], IDENTITY, template_labels=labels, subject_labels=labels)
    assert [score.label for score in report.labels] == [3]
    assert report.notes == ("Labels of the template not scored, as they lie outside it: 700.",)


@pytest.mark.parametrize(
    ("dtype", "values", "error"),
    [(np.int16, [-5, 9], 0), (np.uint32, [16_777_217, 614_454_277], 0), (np.float32, [17, 2035], -0.01)],
)
def test_report_holds_the_label_values_of_the_input(dtype, values, error):
    blocks = get_voxels(create_block_labels())
    labels = create_oblique_image((np.select([blocks == 3, blocks == 700], values) + error).astype(dtype))
    report = evaluate(create_block_labels(), IDENTITY, template_labels=labels, subject_labels=labels)
    assert [(score.label, score.dice_after) for score in report.labels] == [(value, 1) for value in values]


def test_transform_that_worsens_the_metrics_is_doubtful():
    _, transform = translate_image(create_block_labels(), 3)
    points = sample_interior_points(create_block_labels())
    assert evaluate(
        create_block_labels(),
        transform,
        template_labels=create_block_labels(),
        subject_labels=create_block_labels(),
    ).doubtful
    assert evaluate(
        create_block_labels(), transform, template_landmarks=points, subject_landmarks=points
    ).doubtful


@pytest.mark.parametrize("shape", [(20, 30, 40), (9, 360, 360)], ids=["one slab", "several slabs"])
def test_the_jacobian_is_right_on_an_oblique_anisotropic_grid(shape):
    grid = Grid.from_image(create_oblique_image(np.zeros(shape, np.uint8)))
    points = grid.to_points(np.moveaxis(np.indices(shape), 0, -1))
    warp = sitk.DisplacementFieldTransform(grid.to_image(10 * np.sin(np.roll(points, 1, axis=-1) / 20)))
    stretched = sitk.CompositeTransform([sitk.ScaleTransform(3, (2, 1, 0.75)), warp])
    expected = 1.5 * (1 + np.prod(0.5 * np.cos(points / 20), axis=-1))
    inner = (slice(1, -1),) * 3
    np.testing.assert_allclose(
        compute_jacobian_determinant(stretched, grid)[inner], expected[inner], atol=3e-3
    )


def test_a_single_slice_has_a_jacobian():
    image = sitk.GetImageFromArray(get_voxels(create_noise_image())[:1])
    assert evaluate(image, sitk.ScaleTransform(3, (2, 3, 1))).jacobian_max == pytest.approx(6)


def test_folding_is_measured_and_doubtful():
    smooth, folded = (
        evaluate(create_block_labels(), create_sinusoidal_transform(create_block_labels(), size))
        for size in (2, 12)
    )
    assert (smooth.folded_share, smooth.doubtful) == (0, False)
    assert folded.folded_share > 0.05
    assert folded.jacobian_min < 0
    assert folded.doubtful


def test_inverse_error_is_the_round_trip_distance():
    forward, inverse = (sitk.TranslationTransform(3, offset) for offset in ((5, 0, 0), (-5, 0.3, 0.4)))
    report = evaluate(create_block_labels(), forward, inverse=inverse)
    assert (report.inverse_error_mean_mm, report.inverse_error_max_mm) == pytest.approx((0.5, 0.5))


def test_landmarks_pair_by_order():
    transform, points = (
        create_sinusoidal_transform(create_block_labels()),
        sample_interior_points(create_block_labels()),
    )
    targets = apply_transform(transform, points)
    report = evaluate(create_block_labels(), transform, template_landmarks=points, subject_landmarks=targets)
    assert report.landmark_error_before_mm == pytest.approx(np.linalg.norm(points - targets, axis=1).mean())
    assert report.landmark_error_after_mm < 1e-6


def evaluate_landmarks(directory, template_rows, subject_rows, header="label,l,p,s,defined"):
    """Score the identity on two point tables, whose rows are separated by "|"."""
    for name, rows in (("template.csv", template_rows), ("subject.csv", subject_rows)):
        (directory / name).write_text("\n".join([header, *rows.split("|")]), "utf-8")
    return evaluate(
        create_noise_image(),
        IDENTITY,
        template_landmarks=directory / "template.csv",
        subject_landmarks=directory / "subject.csv",
    )


@pytest.mark.parametrize(
    ("template_rows", "subject_rows", "note"),
    [
        ("AC,0,0,0|PC,0,25,0", "PC,0,25,1|AC,0,0,1", ""),
        ("Left Eye,0,0,0|É,0,25,0", "e\u0301,0,25,1|left\u00a0 eye\u200b,0,0,1", ""),
        ("AC,0,0,0|PC,0,25,0|Tip,9,9,9", "Apex,7,7,7|PC,0,25,1|AC,0,0,1", "unpaired: Apex."),
        ("AC,0,0,0|PC,0,25,0", "PC,0,25,1", "unpaired: AC."),
        ("A,0,0,0,0|B,0,25,0|C,5,0,0", "A,8,8,8|B,0,0,0,0|C,5,0,1", "unpaired: A, B."),
        ("F-1,0,0,0,0|F-2,0,25,0|F-3,5,0,0", "G-1,8,8,8|G-2,0,0,0,0|G-3,5,0,1", "paired by order"),
        ("1,0,0,0|1,0,25,0", "1,0,0,1|1,0,25,1", ""),
    ],
    ids=["order", "case and spaces", "partial match", "subset", "unplaced", "no shared name", "one name"],
)
def test_landmarks_are_paired_before_any_is_dropped(tmp_path, template_rows, subject_rows, note):
    report = evaluate_landmarks(tmp_path, template_rows, subject_rows)
    assert report.landmark_error_after_mm == pytest.approx(1)
    assert note in " ".join(report.notes) if note else not report.notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("A,0,0,0|a,1,1,1|B,2,2,2", "B,2,2,2|A,0,0,0|A,1,1,1"), "2 landmarks named 'A'"),
        (("A,0,0,0|B,0,0,0,0", "A,0,0,0,0|B,0,0,0"), "No landmark is placed in both"),
        (("1,2", "1,2", "x,y"), "no z column, but the template is 3D"),
    ],
)
def test_landmarks_that_cannot_be_paired_are_rejected(tmp_path, arguments, cause):
    with pytest.raises(IsaregError, match=cause):
        evaluate_landmarks(tmp_path, *arguments)


def test_metrics_state_where_a_field_is_undefined():
    image = create_noise_image()
    forward = sitk.TranslationTransform(3, (2, 0, 0))
    field = compute_displacement_field(forward.GetInverse(), Grid.from_image(image[:7]))
    inverse = sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    report = evaluate(image, forward, inverse=inverse)
    assert report.inverse_error_max_mm < 1e-6
    assert "outside the inverse's domain" in report.notes[0]
    assert "50.0% of the template lies outside" in evaluate(image, inverse).warnings[-1]
    points = Grid.from_image(image).corners
    with pytest.raises(IsaregError, match="4 of the template's landmarks lie outside"):
        evaluate(image, inverse, template_landmarks=points, subject_landmarks=points)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"subject_labels": create_block_labels()}, "labels for both"),
        ({"subject_landmarks": [(0, 0, 0)]}, "landmarks for both"),
        ({"template_landmarks": [(0, 0, 0)], "subject_landmarks": [(0, 0, 0)] * 2}, "come in pairs"),
        (
            {"template_labels": create_block_labels(), "subject_labels": create_block_labels() / 7},
            "not whole numbers",
        ),
        (
            {
                "template_labels": translate_image(create_block_labels(), 99)[0],
                "subject_labels": create_block_labels(),
            },
            "no label lies inside",
        ),
    ],
)
def test_invalid_ground_truth_is_rejected(arguments, cause):
    with pytest.raises(IsaregError, match=cause):
        evaluate(create_block_labels(), IDENTITY, **arguments)
