import csv
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError, Subject
from isareg.cohort.segmentation.label_table import LabelTable
from isareg.data.grid import Grid
from isareg.events import Progress
from isareg.metrics.volumes import get_segment_names
from samples import get_voxels, run_command, write_file

FAST_OPTIONS = {"stages": ("rigid",), "preset": "fast"}


def compute_agreement(labels, expected):
    actual, expected = get_voxels(labels), get_voxels(expected)
    return np.mean((actual == expected)[(actual > 0) | (expected > 0)])


def add_segments(labels, names_by_value):
    for number, (value, name) in enumerate(names_by_value.items()):
        fields = {
            "ID": f"Segment_{value}",
            "Name": name,
            "LabelValue": value,
            "Color": f"0.{value} 0 1",
            "Layer": 0,
        }
        for key, text in fields.items():
            labels.SetMetaData(f"Segment{number}_{key}", str(text))
    return labels


def get_atlas(scans, name):
    return scans / f"{name}.nii", scans / f"{name}_labels.nii"


def test_the_command_matches_segments_by_name_and_excludes_a_bad_atlas(scans, tmp_path):
    first, second = (sitk.ReadImage(scans / f"s{number}_labels.nii") for number in (0, 1))
    write_file(add_segments(first, {1: "grey", 2: "=white"}), tmp_path / "a.seg.nrrd")
    swapped = sitk.ChangeLabel(second, changeMap={1: 2, 2: 1})
    write_file(add_segments(swapped, {1: "=White", 2: "grey"}), tmp_path / "b.seg.nrrd")
    (tmp_path / "broken.nii").write_text("not a volume")
    files = {"output": "out.seg.nrrd", "confidence": "confidence.nii.gz", "volumes": "volumes.csv"}
    *events, finished = run_command(
        *("segment", scans / "template.nii", "--preset=fast", "--stages=rigid"),
        *("--atlas", scans / "s0.nii", tmp_path / "a.seg.nrrd"),
        *("--atlas", tmp_path / "broken.nii", tmp_path / "a.seg.nrrd"),
        *("--atlas", scans / "s1.nii", tmp_path / "b.seg.nrrd"),
        *(f"--{flag}={tmp_path / name}" for flag, name in files.items()),
    )
    assert (finished.status, finished.result["atlases"], finished.result["excluded"]) == (
        3,
        ["s0", "s1"],
        ["broken"],
    )
    assert "broken.nii: not a volume" in finished.summary
    fractions = [event.fraction for event in events if isinstance(event, Progress)]
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)

    labels, expected = map(sitk.ReadImage, (finished.result["output"], scans / "template_labels.nii"))
    np.testing.assert_allclose(Grid.from_image(labels).matrix, Grid.from_image(expected).matrix, atol=1e-4)
    assert compute_agreement(labels, expected) > 0.85
    assert get_segment_names(labels) == {1: "grey", 2: "=white"}
    assert labels.GetMetaData("Segment1_Color") == "0.2 0 1"
    confidence, is_correct = (
        get_voxels(sitk.ReadImage(finished.result["confidence"])),
        get_voxels(labels) == get_voxels(expected),
    )
    assert 1 / 3 <= confidence.min() < confidence[~is_correct].mean() < confidence[is_correct].mean() - 0.1
    assert confidence.max() == 1
    _, row = csv.DictReader((tmp_path / "volumes.csv").read_text("utf-8-sig").splitlines())
    assert row["name"] == "'=white"
    assert float(row["volume_mm3"]) == pytest.approx(np.sum(get_voxels(labels) == 2) * 8 * 8 * 10, rel=1e-4)


def test_a_cancelled_run_resumes_and_edited_labels_need_no_registration(scans, tmp_path, monkeypatch):
    def cancel(stage, _fraction):
        if stage == "Fusing labels":
            raise KeyboardInterrupt

    volume, labels = get_atlas(scans, "s0")
    arguments = {"output": tmp_path / "out.nii", "work_dir": tmp_path / "work", **FAST_OPTIONS}
    with pytest.raises(KeyboardInterrupt):
        isareg.segment(scans / "template.nii", [(volume, labels)], on_progress=cancel, **arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["work"]
    assert not list(tmp_path.rglob("*.npy"))

    monkeypatch.delattr("isareg.core.pipeline.Registrar.align")
    edited = sitk.Cast(sitk.ReadImage(labels), sitk.sitkFloat32) * 35_000
    result = isareg.segment(nibabel.load(scans / "template.nii"), Subject(volume, labels=edited), **arguments)
    assert np.unique(result.labels.get_fdata()).tolist() == [0, 35_000, 70_000]
    np.testing.assert_array_equal(result.labels.get_fdata(), nibabel.load(tmp_path / "out.nii").get_fdata())


def test_the_axis_order_of_the_image_does_not_change_its_labels(scans):
    image, atlases = sitk.ReadImage(scans / "template.nii"), [get_atlas(scans, "s0")]
    expected = isareg.segment(image, atlases, **FAST_OPTIONS).labels
    labels = isareg.segment(sitk.DICOMOrient(image, "SAR"), atlases, **FAST_OPTIONS).labels
    assert compute_agreement(sitk.DICOMOrient(labels, "LPS"), expected) > 0.995


def test_an_unrelated_atlas_is_excluded_unless_it_is_the_only_one(brain, scans, tmp_path):
    options = {"stages": ("deformable",), "preset": "fast", "work_dir": tmp_path}  # no search for a pose
    noise = Grid.from_image(brain).to_image(np.random.default_rng(0).random(brain.GetSize()[::-1]))
    unrelated = Subject(noise, "noise", labels=brain > 300)
    result = isareg.segment(brain, [unrelated, get_atlas(scans, "template")], **options)
    assert (result.atlases, result.warnings) == (("template",), ())
    assert "probably failed" in dict(result.excluded)["noise"]
    assert "doubtful" in isareg.segment(brain, unrelated, **options).warnings[0]


def test_a_single_slice_stays_two_dimensional_and_incomplete_labels_are_named(brain):
    plane = sitk.Expand(brain, [2, 2, 1])[:, :, 9]
    plane.SetDirection((1, 0, 0, 1))
    shifted = sitk.CyclicShift(plane, [2, 1])
    atlases = [(shifted, (shifted > 300) * 5)] * 2 + [(shifted, (shifted > 300) * 5 + (shifted > 750))]
    result = isareg.segment(plane, atlases, **FAST_OPTIONS)
    assert compute_agreement(result.labels, (plane > 300) * 5) > 0.95
    assert result.confidence.GetSize() == plane.GetSize()
    assert result.warnings == ("Some atlases lack these labels, and vote against them: 6.",)


def test_bad_arguments_are_rejected_before_any_registration(scans, tmp_path, monkeypatch):
    monkeypatch.delattr("isareg.cohort.segmentation.driver.batch")
    volume, labels = (shutil.copy(path, tmp_path) for path in get_atlas(scans, "s0"))
    integer_volume = sitk.Cast(sitk.ReadImage(volume), sitk.sitkInt16)
    for atlases, arguments, cause in (
        ([], {}, "at least one atlas"),
        ((volume, labels), {}, "s0 has no labels"),
        ([(volume, labels, labels)], {}, "must be a pair"),
        ([(volume, "absent.nii")], {}, "no such file"),
        ([(labels, integer_volume)], {}, "No atlas can be used. s0_labels: .* not labels"),
        ([(volume, labels)], {"output": labels}, "this is an input"),
        ([(volume, labels)], {"volumes": tmp_path / "a.txt"}, "must end in .csv"),
        ([(volume, labels)], {"scheduler": "unused"}, "working directory"),
    ):
        with pytest.raises(IsaregError, match=cause):
            isareg.segment(scans / "template.nii", atlases, **arguments)


def test_segments_correspond_by_name_and_other_labels_by_value():
    def create_labels(*values):
        return sitk.GetImageFromArray(np.array([[values]], np.int16))

    table = LabelTable()
    assert table.add_atlas(create_labels(1, -4)) == {-4: 0, 1: 1}
    assert table.add_atlas(add_segments(create_labels(1, 2, 3), {1: "liver", 2: "rib", 3: "rib"})) == {
        1: 1,
        2: 2,
        3: 3,
    }
    assert table.add_atlas(add_segments(create_labels(1, 4), {1: "spleen", 4: "Liver"})) == {1: 4, 4: 1}
    assert table.create_value_array().tolist() == [0, -4, 1, 2, 3, 5]
    table.set_segment_metadata(image := create_labels(0))
    assert get_segment_names(image) == {-4: "Label -4", 1: "liver", 2: "rib", 3: "rib", 5: "spleen"}
    assert len({image.GetMetaData(f"Segment{number}_ID") for number in range(5)}) == 5
