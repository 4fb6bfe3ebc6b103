import base64
import csv
import html
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import Report, evaluate
from isareg.api.ground_truth import read_ground_truth
from isareg.api.page.figures import draw_figures
from isareg.api.page.rendering import render_page
from isareg.api.quality import ScoredPair
from isareg.data.annotations import GroundTruth
from samples import create_block_labels, create_sinusoidal_transform, get_voxels, run_command, write_file

LABELS = create_block_labels()
TRANSFORM = create_sinusoidal_transform(LABELS)
MARKUP = '<script>alert("é")</script> {{ 7 * 7 }}'


def get_table_rows(page):
    """The text of each table row of `page`, with single spaces."""
    rows = re.findall(r"<tr.*?</tr>", page, re.DOTALL)
    return [" ".join(html.unescape(re.sub(r"<.*?>", " ", row)).split()) for row in rows]


def test_page_shows_the_report_with_names_as_text_and_no_directory(tmp_path):
    labels = sitk.Image(LABELS)
    labels["Segment0_LabelValue"], labels["Segment0_Name"] = "3", MARKUP
    volume = write_file(labels, tmp_path / "a&b.seg.nrrd")
    for name, rows in (
        ("first.csv", "<b>,-30,40,130\nPC,-30,45,130"),
        ("second.csv", "<b>,0,0,0\nPC,-30,45,130"),
    ):
        (tmp_path / name).write_text(f"name,l,p,s\n{rows}")
    report = evaluate(
        volume,
        [
            write_file(TRANSFORM, tmp_path / "warp.h5"),
            f"[{write_file(sitk.Euler3DTransform(), tmp_path / 'a.mat')},1]",
        ],
        subject=volume,
        template_labels=volume,
        subject_labels=volume,
        template_landmarks=tmp_path / "first.csv",
        subject_landmarks=tmp_path / "second.csv",
        html_report=tmp_path / "page.html",
    )
    page = (tmp_path / "page.html").read_text("utf-8")
    rows, score, landmark = get_table_rows(page), report.labels[0], report.landmarks[0]
    structure_row = next(
        row for row in rows if row.startswith(f"{MARKUP} (3) 1.000 → {score.dice_after:.3f}")
    )
    for value in (score.mean_distance_after_mm, score.hausdorff_after_mm):
        assert f"→ {value:.3g} " in structure_row
    assert structure_row.endswith(
        f"{score.volume_change_percent:+z.1f} {score.jacobian_min:.2f} to {score.jacobian_max:.2f}"
    )
    assert f"<b> {landmark.error_before_mm:.3g} → {landmark.error_after_mm:.3g}" in rows
    assert f"Largest landmark error (mm) {landmark.error_before_mm:.3g} {landmark.error_after_mm:.3g}" in rows
    assert {"Template a&b.seg.nrrd", "Transform warp.h5, inverse of a.mat"} <= set(rows)
    assert "<script" not in page
    assert tmp_path.name not in page
    sources = re.findall(r'(?:src|href)="(.*?)"', page)
    assert len(sources) == 5
    for source in sources:
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_pictures_show_the_disagreement_before_and_none_after():
    subject = sitk.Image(LABELS)
    subject.SetOrigin(np.add(LABELS.GetOrigin(), (4, 0, 0)))
    truth = read_ground_truth(LABELS, LABELS, subject)
    pair = ScoredPair(LABELS, subject, sitk.TranslationTransform(3, (4, 0, 0)), truth, {})
    colored_fractions = {
        figure.title: np.mean(np.ptp(figure.pixels, axis=-1) > 2) for figure in draw_figures(pair)
    }
    assert colored_fractions["Before"] > 0.05
    assert colored_fractions["After"] < 0.001
    assert colored_fractions["Structures"] < 0.001


def test_jacobian_picture_is_red_where_the_subject_is_larger():
    template = sitk.Cast(LABELS > 0, sitk.sitkFloat32)
    field = sitk.TransformToDisplacementField(
        sitk.ScaleTransform(3, (2, 1, 1)), size=[9] * 3, outputOrigin=[-400] * 3, outputSpacing=[100] * 3
    )
    pair = ScoredPair(template, None, sitk.DisplacementFieldTransform(field), GroundTruth(), {})
    (figure,) = draw_figures(pair)
    assert figure.pixels[160, 160] == pytest.approx((178, 24, 43), abs=1)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, :, 8]], ids=["3D", "2D"])
def test_page_compares_two_label_maps(tmp_path, labels):
    evaluate(template_labels=labels, subject_labels=labels, html_report=tmp_path / "page.html")
    assert "Mean Dice 1.000" in get_table_rows((tmp_path / "page.html").read_text("utf-8"))


def test_page_of_a_constant_template_renders(tmp_path):
    evaluate(LABELS * 0, TRANSFORM, html_report=tmp_path / "page.html")
    assert "Template given in memory" in get_table_rows((tmp_path / "page.html").read_text("utf-8"))


def test_page_marks_scores_on_guides():
    report = evaluate(LABELS, TRANSFORM, template_labels=LABELS, subject_labels=LABELS)
    pair = ScoredPair(LABELS, None, None, GroundTruth(), {})
    assert "guides" not in render_page(pair, report)
    page = render_page(pair, replace(report, labels_are_guides=True))
    assert page.count(" [guides]</th>\n<td><small>") == len(report.labels) > 0
    assert "not an independent test" in page


def test_register_writes_the_page_and_the_volume_change(study, tmp_path):
    outputs = {"--html-report": "page.html", "--log-jacobian": "log.nii.gz", "--volume-change": "volumes.csv"}
    finished = run_command(
        "register",
        *(study / f"{name}.nii.gz" for name in ("template", "subject")),
        f"--initial=[{write_file(sitk.ScaleTransform(3, (0.98, 1, 1)), tmp_path / 'scale.tfm')},1]",
        f"--template-labels={study / 'template_labels.nii.gz'}",
        *("--preset=fast", "--stages=affine", "--exclude-affine"),
        *(f"{flag}={tmp_path / name}" for flag, name in outputs.items()),
    )[-1]
    report, page = Report.from_dict(finished.result), (tmp_path / "page.html").read_text("utf-8")
    assert {
        f"Similarity {report.similarity_before:.3f} {report.similarity_after:.3f}",
        "Initial transform inverse of scale.tfm",
        "Preset fast",
        "Stages affine",
    } <= set(get_table_rows(page))
    assert str(study) not in page
    assert report.jacobian_min != pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(get_voxels(sitk.ReadImage(tmp_path / "log.nii.gz")), 0, atol=1e-5)
    rows = list(csv.DictReader((tmp_path / "volumes.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["change_percent"]) for row in rows] == pytest.approx(
        [100 * (report.jacobian_min - 1)] * 2, abs=1e-3
    )
