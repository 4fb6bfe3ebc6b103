"""What a batch may replace in its output directory, and directories written by released versions."""

import json
import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError, Subject
from isareg.cohort.outcomes import read_outcomes, read_template_path, write_index

STORED_BATCH = Path(__file__).parents[2] / "stored" / "batch-format-1"


@pytest.fixture
def run_batch(scans, tmp_path):
    def run(subjects, **arguments):
        arguments = {"stages": ("rigid",), "preset": "fast"} | arguments
        return isareg.batch(scans / "template.nii", subjects, tmp_path / "out", **arguments)

    return run


def test_a_batch_of_format_1_opens_whole(tmp_path):
    registered, failed = outcomes = read_outcomes(STORED_BATCH)
    assert read_template_path(STORED_BATCH) == "/study/template.nii.gz"
    assert (registered.name, registered.subject, registered.status) == ("P001", "/study/shifted.nii.gz", "ok")
    assert (failed.name, failed.status) == ("P002", "failed")
    assert failed.error == "/study/absent.nii.gz: no such file or folder."
    assert registered.report.dice_before == pytest.approx(0.69914, abs=1e-5)
    for path, expected in ((registered.transform, (23, 18, 21)), (registered.inverse, (17, 22, 19))):
        assert sitk.ReadTransform(path).TransformPoint((20, 20, 20)) == pytest.approx(expected, abs=0.1)
    assert {sitk.ReadImage(path).GetSize() for path in (registered.registered, registered.labels)} == {
        (20,) * 3
    }
    write_index(tmp_path, read_template_path(STORED_BATCH), outcomes)
    actual, expected = (json.loads((path / "batch.json").read_text()) for path in (tmp_path, STORED_BATCH))
    assert actual == expected


def test_a_batch_of_format_1_is_continued_for_its_own_subjects_only(run_batch, scans, tmp_path):
    index = shutil.copytree(STORED_BATCH, tmp_path / "out") / "batch.json"
    index.write_text(index.read_text().replace('"/study/shifted.nii.gz"', json.dumps(str(scans / "s0.nii"))))
    run_batch(Subject("absent.nii", "P003"))  # removes P001 from the index
    with pytest.raises(IsaregError, match="P001: it holds the result of"):
        run_batch(Subject(scans / "s1.nii", "P001"))
    (outcome,) = run_batch(Subject(scans / "s0.nii", "P001"))
    assert {path.name for path in outcome.directory.iterdir()} == {*outcome.files, "record.json"}
    assert outcome.status == "ok"


def test_files_that_no_batch_wrote_are_kept(run_batch, scans, tmp_path):
    (first,) = run_batch(scans / "s0.nii")
    user_files = [tmp_path / "out" / "s1" / "transform.h5", first.directory / "inverse.h5"]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    with pytest.raises(IsaregError, match="s1: this is in the way"):
        run_batch(scans / "s1.nii")
    assert run_batch(scans / "s0.nii", smoothness=2)[0].status == "ok"
    assert "inverse.h5: no batch wrote this file" in run_batch(scans / "s0.nii", inverse=True)[0].error
    assert [path.read_text() for path in user_files] == ["mine"] * 2


def test_another_programs_index_is_kept(run_batch, scans, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "batch.json").write_text('{"size": 8}')
    with pytest.raises(IsaregError, match="not a batch directory"):
        run_batch(scans / "s0.nii")
    assert (tmp_path / "out" / "batch.json").read_text() == '{"size": 8}'


def test_a_result_is_kept_from_another_subject_and_reused_for_a_moved_one(run_batch, scans, tmp_path):
    (first,) = run_batch(Subject(scans / "s0.nii", "P1"))
    expected_bytes = first.transform.read_bytes()
    for volume in (scans / "s1.nii", sitk.ReadImage(scans / "s1.nii")):
        with pytest.raises(IsaregError, match=r"holds the result of .*s0\.nii"):
            run_batch(Subject(volume, "P1"))
    assert run_batch(Subject(shutil.copy(scans / "s0.nii", tmp_path), "P1"))[0].reused
    assert first.transform.read_bytes() == expected_bytes


def test_the_earlier_result_of_a_failed_subject_is_marked_as_outdated(run_batch, scans, tmp_path):
    subject = Path(shutil.copy(scans / "s0.nii", tmp_path))
    (first,) = run_batch(subject)
    expected_bytes = first.transform.read_bytes()
    subject.write_text("damaged")
    for _ in range(2):
        assert run_batch(subject)[0].status == "failed"
        assert not [name for name in first.files if (first.directory / name).exists()]
        assert (first.directory / "outdated-transform.h5").read_bytes() == expected_bytes
    shutil.copy(scans / "s0.nii", tmp_path)
    assert run_batch(subject)[0].status == "ok"
    assert not list(first.directory.glob("outdated-*"))


def test_one_batch_at_a_time_holds_a_directory(run_batch, scans):
    def start_second_batch(_outcome):
        with pytest.raises(IsaregError, match="another batch is running"):
            run_batch(scans / "s1.nii")

    assert run_batch(scans / "s0.nii", on_outcome=start_second_batch)[0].status == "ok"
    assert run_batch(scans / "s0.nii")[0].reused
