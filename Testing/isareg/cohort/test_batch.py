import csv
import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError, Subject
from isareg.cli import build_parser, execute
from isareg.cohort.outcomes import read_outcomes
from isareg.events import Preview, parse_event
from samples import apply_transform, get_voxels, run_command, sample_interior_points, write_file

FAST_OPTIONS = {"stages": ("rigid",), "preset": "fast"}


def test_a_batch_registers_scores_and_warps_labels_despite_a_bad_subject(scans, tmp_path):
    (tmp_path / "broken.nii").write_text("not a volume")
    (tmp_path / "a.csv").write_text(f"subject,labels\nbroken.nii,\n{scans}/s1.nii,{scans}/s1_labels.nii")
    arguments = [
        "batch",
        scans / "template.nii",
        tmp_path / "a.csv",
        "--output-dir",
        tmp_path / "out",
        "--inverse",
    ]
    arguments += ["--template-labels", scans / "template_labels.nii", "--format", "nrrd"]
    events = []
    assert execute(build_parser().parse_args(map(str, arguments)), events.append) == 3
    assert events[-1].result == {"subjects": 2, "failed": 1, "doubtful": 0, "reused": 0}

    broken, good = read_outcomes(tmp_path / "out")
    assert "broken.nii: not a volume" in broken.error
    assert good.report.dice_after > good.report.dice_before + 0.1
    assert good.report.folded_share == 0
    assert good.report.inverse_error_mean_mm < 1
    template, transform = sitk.ReadImage(scans / "template.nii"), sitk.ReadTransform(good.transform)
    for written, source, interpolator in (
        (good.registered, "s1", "Linear"),
        (good.labels, "s1_labels", "NearestNeighbor"),
    ):
        expected = sitk.Resample(
            sitk.ReadImage(scans / f"{source}.nii"), template, transform, getattr(sitk, f"sitk{interpolator}")
        )
        np.testing.assert_allclose(get_voxels(sitk.ReadImage(written)), get_voxels(expected), atol=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_file_name_that_is_not_unicode_fails_alone(scans, tmp_path):
    shutil.copy(scans / "s0.nii", tmp_path / "caf\udce9.nii")
    (outcome,) = isareg.batch(scans / "template.nii", tmp_path, tmp_path / "out")
    assert "Rename it" in outcome.error


def test_subjects_of_one_name_get_a_directory_each(scans, tmp_path):
    names = ["t1", "T1", "t1", "../t1", "nul", "..", "index.html"]
    outcomes = isareg.batch(scans / "template.nii", [Subject("absent.nii", name) for name in names], tmp_path)
    assert [outcome.directory.name for outcome in outcomes] == [
        "t1",
        "T1-2",
        "t1-3",
        "t1-4",
        "nul-2",
        "subject",
        "index_html",
    ]


def test_results_are_reused_only_for_the_same_content_and_settings(scans, tmp_path):
    template, subject = (sitk.ReadImage(scans / f"{name}.nii") for name in ("template", "s0"))
    moved = sitk.Image(subject)
    moved.SetOrigin(np.add(subject.GetOrigin(), 1))
    inputs = {
        "template": scans / "template.nii",
        "subjects": write_file(subject, tmp_path / "s.nii"),
        **FAST_OPTIONS,
    }

    def rerun(**changes):
        inputs.update(changes)
        (outcome,) = isareg.batch(output_dir=tmp_path / "out", **inputs)
        assert outcome.report
        return outcome

    first = rerun(inverse=True)
    assert rerun(template=template).reused
    write_file(moved, tmp_path / "s.nii")
    assert not rerun().reused
    first.transform.write_bytes(b"truncated")
    assert not rerun().reused
    for change in (
        {"smoothness": 2},
        {"template": template * 2},
        {"template_mask": template > 100},
        {"model": isareg.train(template)},
        {"model": isareg.train(subject)},
        {"subjects": Subject(tmp_path / "s.nii", mask=moved > 100)},
        {"inverse": False, "volume_format": "mha"},
    ):
        assert not rerun(**change).reused, change
    assert not first.inverse.exists()
    assert not first.registered.exists()


def test_optional_outputs_are_added_to_a_finished_batch_without_registering(scans, tmp_path, monkeypatch):
    template, labels = scans / "template.nii", scans / "template_labels.nii"
    subject = Subject(scans / "s1.nii", labels=scans / "s1_labels.nii")
    run_batch = partial(isareg.batch, template, subject, tmp_path, template_labels=labels, preset="fast")
    (first,) = run_batch()
    expected_bytes = first.transform.read_bytes()
    assert (first.inverse, first.log_jacobian, first.volume_change) == (None, None, None)

    monkeypatch.delattr("isareg.core.pipeline.Registrar.align")
    flags = ["--inverse", "--log-jacobian", "--volume-change", "--template-labels", labels, "--preset=fast"]
    (tmp_path / "a.csv").write_text(f"subject,labels\n{subject.volume},{subject.labels}")
    finished = run_command("batch", template, tmp_path / "a.csv", "--output-dir", tmp_path, *flags)[-1]
    assert finished.result == {"subjects": 1, "failed": 0, "doubtful": 0, "reused": 1}
    run_batch(log_jacobian=True, exclude_affine=True)
    (outcome,) = run_batch()
    assert outcome.reused
    assert outcome.transform.read_bytes() == expected_bytes
    assert outcome.report.dice_after == pytest.approx(first.report.dice_after)
    assert outcome.report.inverse_error_mean_mm < 1

    forward, inverse = map(sitk.ReadTransform, (outcome.transform, outcome.inverse))
    points = sample_interior_points(sitk.ReadImage(template))
    assert np.abs(apply_transform(inverse, apply_transform(forward, points)) - points).mean() < 0.5
    total, nonlinear = (
        get_voxels(sitk.ReadImage(path)) for path in (outcome.log_jacobian, outcome.nonlinear_log_jacobian)
    )
    affine_matrix = np.reshape(forward.GetNthTransform(0).GetMatrix(), (3, 3))
    np.testing.assert_allclose(total - nonlinear, np.log(np.linalg.det(affine_matrix)), atol=1e-4)
    row, _ = csv.DictReader(outcome.volume_change.read_text("utf-8-sig").splitlines())
    expected_percent = 100 * (np.exp(total[get_voxels(sitk.ReadImage(labels)) == 1]).mean() - 1)
    assert float(row["change_percent"]) == pytest.approx(expected_percent, abs=0.01)
    assert float(row["subject_volume_mm3"]) > 0


@pytest.mark.parametrize(
    ("option", "cause"), [("volume_change", "template's labels"), ("exclude_affine", "log Jacobian")]
)
def test_an_option_without_its_prerequisite_is_rejected(option, cause, scans, tmp_path):
    with pytest.raises(IsaregError, match=cause):
        isareg.batch(scans / "template.nii", scans / "s0.nii", tmp_path, **{option: True})


def test_a_killed_batch_resumes(scans, tmp_path):
    subjects = [scans / f"s{number}.nii" for number in range(4)]
    command = [sys.executable, "-m", "isareg", "batch", scans / "template.nii", *subjects]
    command += ["--output-dir", tmp_path, "--stages=rigid", "--preset=fast", "--progress=json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert any(isinstance(parse_event(line), Preview) for line in process.stdout)
        process.kill()
    finished = {outcome.name for outcome in read_outcomes(tmp_path)}
    outcomes = isareg.batch(scans / "template.nii", subjects, tmp_path, **FAST_OPTIONS)
    assert finished
    assert finished <= {outcome.name for outcome in outcomes if outcome.reused}
    assert all(outcome.report for outcome in outcomes)


def test_an_exception_in_a_callback_cancels_the_pending_subjects(scans, tmp_path):
    def cancel(_outcome):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        isareg.batch(
            scans / "template.nii", [scans / "s0.nii"] * 30, tmp_path, on_outcome=cancel, **FAST_OPTIONS
        )
    assert 0 < len(list(tmp_path.glob("*/record.json"))) < 10


def test_single_slices_stay_two_dimensional(brain, tmp_path):
    plane = sitk.Expand(brain, [2, 2, 1])[:, :, 9]
    plane.SetDirection((1, 0, 0, 1))  # what is left of oblique axes is sheared, which NIfTI cannot hold
    (outcome,) = isareg.batch(plane, sitk.CyclicShift(plane, [2, 1]), tmp_path, preset="fast", inverse=True)
    assert sitk.ReadImage(outcome.registered).GetSize() == plane.GetSize()
    assert {sitk.ReadTransform(path).GetDimension() for path in (outcome.transform, outcome.inverse)} == {2}
    assert outcome.report.inverse_error_mean_mm < 0.5


def test_inputs_are_protected_where_a_name_in_another_case_is_the_same_directory(
    scans, brain, tmp_path, monkeypatch
):
    """The link and the plain `resolve` imitate macOS. The index marks the directory as an earlier batch's."""
    (tmp_path / "T1").mkdir()
    if not (tmp_path / "t1").exists():
        (tmp_path / "t1").symlink_to("T1")
    (tmp_path / "batch.json").touch()
    inside = shutil.copy(scans / "s0.nii", tmp_path / "T1/t1.nii")
    monkeypatch.setattr(type(tmp_path), "resolve", type(tmp_path).absolute)
    with pytest.raises(IsaregError, match="among the inputs"):
        isareg.batch(brain, inside, tmp_path)


def test_a_batch_that_cannot_run_or_would_replace_other_files_is_rejected(scans, brain, tmp_path):
    (tmp_path / "t1").mkdir()
    inside = shutil.copy(scans / "s0.nii", tmp_path / "t1/t1.nii")
    (tmp_path / "index.html").write_text("mine")
    for template, subject, directory, cause in (
        (brain, inside, tmp_path, "among the inputs"),
        (brain, scans / "s0.nii", tmp_path, "index.html: this is in the way"),
        (brain, inside, tmp_path / "index.html", "this is a file"),
        (brain, inside, tmp_path / "a/b", "directory does not exist"),
        (brain * 0, inside, tmp_path / "out", "template is blank"),
    ):
        with pytest.raises(IsaregError, match=cause):
            isareg.batch(template, subject, directory)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index.html", "t1"]


def test_a_newer_batch_is_not_misread(tmp_path):
    (tmp_path / "batch.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(IsaregError, match="newer isareg"):
        read_outcomes(tmp_path)
