import json
import os
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import Options, Report
from isareg.cli import build_parser
from isareg.cli.arguments import format_options, parse_options
from isareg.events import Failed, Finished, Preview, Progress, Started
from samples import assert_same_volume, run_command

OUTPUTS = {
    "--output": "output.nrrd",
    "--transform": "transform.h5",
    "--inverse": "inverse.h5",
    "--report": "report.json",
    "--jacobian": "jacobian.nrrd",
    "--displacement": "displacement.nrrd",
    "--mismatch": "mismatch.nrrd",
    "--matches": "matches.csv",
    "--save-model": "model.npz",
}


def list_scoring_arguments(study):
    return [
        f"--{side}-{flag}={study / side}_{suffix}"
        for side in ("template", "subject")
        for flag, suffix in (("labels", "labels.nii.gz"), ("landmarks", "points.csv"))
    ]


@pytest.fixture(scope="module")
def job(study, tmp_path_factory):
    directory, previews = tmp_path_factory.mktemp("outputs"), tmp_path_factory.mktemp("previews")
    for name in ("level-9.h5", "level-notes.h5"):
        (previews / name).write_text("from an earlier run")
    outputs = [f"{flag}={directory / name}" for flag, name in OUTPUTS.items()]
    pair = study / "template.nii.gz", study / "subject.nii.gz"
    return directory, run_command(
        "register", *pair, "--preset=fast", "--previews", previews, *outputs, *list_scoring_arguments(study)
    )


def test_it_writes_what_was_asked_for_and_the_same_as_python(job, result):
    directory, events = job
    assert {path.name for path in directory.iterdir()} == set(OUTPUTS.values())
    assert_same_volume(sitk.ReadImage(directory / "output.nrrd"), result.registered)
    assert Report.from_dict(events[-1].result) == Report.from_json((directory / "report.json").read_text())


def test_events_run_from_the_start_through_previews_to_the_end(job):
    _, events = job
    assert (type(events[0]), events[0].pid, type(events[-1])) == (Started, os.getpid(), Finished)
    fractions = [event.fraction for event in events if isinstance(event, Progress)]
    assert fractions == sorted(fractions)
    previews = [sitk.ReadTransform(event.path) for event in events if isinstance(event, Preview)]
    assert len(previews) > 1
    assert [preview.IsLinear() for preview in previews] == [True] + [False] * (len(previews) - 1)


def test_only_the_previews_of_an_earlier_run_are_deleted(job):
    paths = [Path(event.path) for event in job[1] if isinstance(event, Preview)]
    assert set(paths[0].parent.iterdir()) == {*paths, paths[0].with_name("level-notes.h5")}


def test_an_input_among_the_previews_is_not_deleted(study, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3), initial := tmp_path / "level-7.h5")
    pair = study / "template.nii.gz", study / "subject.nii.gz"
    assert (
        "this is an input"
        in run_command("register", *pair, "--initial", initial, "--previews", tmp_path)[-1].message
    )
    assert initial.exists()


def test_the_summary_names_the_interpolation(job):
    assert "output.nrrd (image, linear interpolation)" in job[1][-1].summary


def test_evaluate_gives_the_metrics_of_the_report(job, study, tmp_path):
    directory, _ = job
    transforms = (f"{flag}={directory / OUTPUTS[flag]}" for flag in ("--transform", "--inverse"))
    outputs = (f"{flag}={tmp_path / OUTPUTS[flag]}" for flag in ("--report", "--jacobian", "--displacement"))
    run_command("evaluate", study / "template.nii.gz", *transforms, *outputs, *list_scoring_arguments(study))
    registered, evaluated = (
        json.loads((parent / "report.json").read_text()) for parent in (directory, tmp_path)
    )
    differing = {key for key in registered if registered[key] != evaluated[key]}
    assert differing == {"similarity_before", "similarity_after", "seconds", "device", "decisions"}
    for name in ("jacobian.nrrd", "displacement.nrrd"):
        assert_same_volume(sitk.ReadImage(tmp_path / name), sitk.ReadImage(directory / name))


def test_apply_gives_the_output_and_maps_points_to_the_template(job, study, tmp_path):
    directory, _ = job
    transform = f"--transform={directory / 'transform.h5'}"
    reference = f"--reference={study / 'template.nii.gz'}"
    run_command("apply", study / "subject.nii.gz", transform, reference, "--output", tmp_path / "a.nrrd")
    assert_same_volume(sitk.ReadImage(tmp_path / "a.nrrd"), sitk.ReadImage(directory / "output.nrrd"))
    run_command("apply", study / "subject_points.csv", transform, "--output", tmp_path / "a.csv")
    start, moved, expected = (
        np.loadtxt(path, delimiter=",", skiprows=1)
        for path in (study / "subject_points.csv", tmp_path / "a.csv", study / "template_points.csv")
    )
    assert np.abs(moved - expected).mean() < np.abs(start - expected).mean() / 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("register template.nii.gz subject.nii.gz --output absent/a.nii", "absent/a.nii: cannot be written"),
        (
            "register template.nii.gz subject.nii.gz --output subject.nii.gz",
            "subject.nii.gz: this is an input",
        ),
        ("register template.nii.gz subject.nii.gz --previews absent", "directory does not exist"),
        ("register template.nii.gz subject.nii.gz --stages rigid,bendy", "Unknown stage 'bendy'"),
        ("register template.nii.gz subject.nii.gz --smoothness nan", "Smoothness must be"),
        (
            "register template.nii.gz subject.nii.gz --model healthy.nii.gz",
            "healthy.nii.gz: not an isareg model",
        ),
        ("register template.nii.gz absent.nii", "absent.nii: no such file"),
        ("apply subject.nii.gz --transform a.h5 --output a.nii", "Give the template as --reference"),
        ("apply subject_points.csv --transform a.h5 --output a.fcsv", "must end in .csv"),
    ],
)
def test_an_invalid_argument_is_named_before_any_work(study, monkeypatch, command, cause):
    monkeypatch.chdir(study)
    *before, last = run_command(*command.split())
    assert last == Failed(last.message, details="")
    assert cause in last.message
    assert not any(event.fraction for event in before if isinstance(event, Progress))


def test_a_nifti_output_of_a_sheared_template_is_rejected_before_any_work(study, tmp_path):
    template = sitk.ReadImage(study / "template.nii.gz")
    template.SetDirection((1, 0.2, 0, 0, 1, 0, 0, 0, 1))
    sitk.WriteImage(template, path := tmp_path / "sheared.nrrd")
    *before, last = run_command("register", path, study / "subject.nii.gz", "--output", tmp_path / "a.nii")
    assert "a.nii: cannot be written" in last.message
    assert "right angles" in last.message
    assert not any(isinstance(event, Progress) for event in before)


def test_options_survive_the_command_line():
    options = Options("accurate", ("rigid", "deformable"), 2.5, "cpu")
    assert (
        parse_options(build_parser().parse_args(["register", "a", "b", *format_options(options)])) == options
    )
