import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.io.points import read_points
from isareg.io.transforms import read_transform
from samples import (
    apply_transform,
    create_noise_image,
    create_oblique_image,
    get_voxels,
    write_dicom_series,
    write_file,
)


@pytest.fixture(scope="module")
def points(study):
    return read_points(study / "template_points.csv").positions


def test_plain_simpleitk_reproduces_the_output_from_the_saved_transform(study, result, tmp_path):
    result.save(output=tmp_path / "a.nii.gz", transform=tmp_path / "a.h5")
    template, subject = (sitk.ReadImage(study / name) for name in ("template.nii.gz", "subject.nii.gz"))
    expected = sitk.Resample(subject, template, sitk.ReadTransform(tmp_path / "a.h5"), sitk.sitkLinear)
    output = sitk.ReadImage(tmp_path / "a.nii.gz")
    assert output.GetPixelID() == subject.GetPixelID()
    np.testing.assert_allclose(Grid.from_image(output).matrix, Grid.from_image(template).matrix, atol=1e-4)
    np.testing.assert_allclose(get_voxels(output), get_voxels(expected), atol=1)


def test_the_report_shows_a_good_registration(result):
    report = result.report
    assert report.similarity_after > report.similarity_before
    assert report.dice_after > max(report.dice_before, 0.8)
    assert report.landmark_error_after_mm < report.landmark_error_before_mm / 3
    assert report.inverse_error_mean_mm < 0.2
    assert (report.folded_share, report.doubtful) == (0, False)


@pytest.mark.parametrize("suffix", [".h5", ".nrrd", ".nii.gz"])
def test_every_form_of_the_transform_and_its_inverse_maps_alike(result, points, tmp_path, suffix):
    result.save(transform=tmp_path / f"forward{suffix}", inverse=tmp_path / f"inverse{suffix}")
    moved = apply_transform(result.transform, points)
    assert (
        np.abs(apply_transform(read_transform(tmp_path / f"forward{suffix}"), points) - moved).mean() < 0.05
    )
    assert np.abs(apply_transform(read_transform(tmp_path / f"inverse{suffix}"), moved) - points).mean() < 0.2


def test_the_maps_lie_on_the_template(result, points):
    def sample_image(image):
        return np.array([image.EvaluateAtPhysicalPoint(point) for point in points.tolist()])

    distances = np.linalg.norm(apply_transform(result.transform, points) - points, axis=1)
    assert np.abs(sample_image(result.displacement) - distances).mean() < 0.1
    assert result.report.jacobian_min <= sample_image(result.jacobian).mean() <= result.report.jacobian_max
    assert 0 <= sample_image(result.mismatch).mean() < 0.5


def test_matches_pair_template_points_with_their_subject_points(study, tmp_path):
    result = isareg.register(study / "template.nii.gz", study / "subject.nii.gz")  # "fast" has no key points
    fixed, moving = result.matches.transpose(1, 0, 2)
    assert len(fixed) > 100
    residuals = np.linalg.norm(apply_transform(result.transform, fixed) - moving, axis=1)
    assert residuals.mean() < 0.5 * np.linalg.norm(fixed - moving, axis=1).mean()
    result.save(matches=tmp_path / "a.csv")
    saved = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(saved, np.hstack([fixed, moving]), atol=1e-3)


def test_the_uncropped_output_holds_all_of_the_subject(study):
    template, subject = (sitk.ReadImage(study / name) for name in ("template.nii.gz", "subject.nii.gz"))
    depth = template.GetDepth()
    result = isareg.register(template[:, :, depth // 4 : -depth // 4], subject, stages=("rigid",))
    whole, cropped, uncropped = (get_voxels(i).sum() for i in (subject, result.registered, result.uncropped))
    assert cropped < 0.9 * whole
    assert uncropped == pytest.approx(whole, rel=0.01)


def test_a_dicom_directory_gives_the_answer_of_the_file_it_was_made_from(study, result, points, tmp_path):
    write_dicom_series(sitk.ReadImage(study / "subject.nii.gz"), tmp_path)
    again = isareg.register(study / "template.nii.gz", tmp_path, preset="fast")
    assert (
        np.abs(apply_transform(again.transform, points) - apply_transform(result.transform, points)).mean()
        < 0.5
    )


def test_a_saved_model_is_used_and_reproduces_its_result(study, result, points, tmp_path):
    pair = study / "template.nii.gz", study / "subject.nii.gz"
    model = isareg.train([sitk.SmoothingRecursiveGaussian(create_noise_image((30, 30, 30)), 2)])
    original = isareg.register(*pair, model=model, preset="fast")
    original.save(model=tmp_path / "a.npz")
    repeated = isareg.register(*pair, model=tmp_path / "a.npz", preset="fast")
    np.testing.assert_array_equal(repeated.model.networks[0].layer1.filters, model.networks[0].layer1.filters)
    actual, expected, without_model = (
        apply_transform(r.transform, points) for r in (repeated, original, result)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert np.abs(actual - without_model).mean() > 0.01


def test_a_label_map_subject_is_never_blended(study, result):
    labels = sitk.Cast(sitk.ReadImage(study / "subject_labels.nii.gz"), sitk.sitkFloat32) * 40
    actual = isareg.register(study / "template_labels.nii.gz", labels, stages=("rigid",), preset="fast")
    for image in (actual.registered, actual.uncropped):
        assert set(np.unique(get_voxels(image))) == {0, 40, 80}
    assert [r.brief_report.decisions["interpolation"] for r in (actual, result)] == ["nearest", "linear"]


def test_outputs_keep_both_forms_of_a_nifti_template(study, tmp_path):
    template = nibabel.load(study / "template.nii.gz")
    sform = template.get_qform() @ [[1, 0.1, 0, 5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    template.set_sform(sform, "mni")
    template.to_filename(path := tmp_path / "template.nii.gz")
    outputs = {name: tmp_path / f"{name}.nii.gz" for name in ("output", "jacobian", "displacement")}
    isareg.register(path, study / "subject.nii.gz", stages=("rigid",), preset="fast").save(**outputs)
    for output in map(nibabel.load, outputs.values()):
        np.testing.assert_allclose(output.get_sform(), sform, atol=1e-3)
        np.testing.assert_allclose(output.get_qform(), template.get_qform(), atol=1e-3)


def test_a_linear_result_deletes_the_ants_warps_of_an_earlier_one(study, result, tmp_path):
    result.save(ants=tmp_path / "a_")
    result.save(ants=tmp_path / "b_")
    linear = isareg.register(
        study / "template.nii.gz", study / "subject.nii.gz", stages=("rigid",), preset="fast"
    )
    linear.save(ants=tmp_path / "a_")
    assert [path.name for path in tmp_path.glob("a_*")] == ["a_0GenericAffine.mat"]
    assert len(list(tmp_path.glob("b_*"))) == 3


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"smothness": 2}, "Unknown argument 'smothness'"),
        ({"smoothness": "2"}, "smoothness must be a number, not str"),
        ({"stages": "rigid"}, "stages must be a tuple"),
        ({"preset": None}, "Unknown preset None"),
        ({"options": {"preset": "fast"}}, "options must be an isareg.Options, not dict"),
        ({"on_level": True}, "on_level must be a function, not bool"),
        ({"subject": 3}, "subject must be a path.*not int"),
        ({"initial": np.eye(4)}, "not ndarray"),
        ({"model": 3}, "not int"),
    ],
)
def test_a_wrong_argument_is_rejected_by_name(study, keywords, cause):
    with pytest.raises(IsaregError, match=cause):
        isareg.register(study / "template.nii.gz", **{"subject": study / "subject.nii.gz"} | keywords)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"warp": "a.h5"}, "Unknown output 'warp'"), ({"ants": True}, "ants must be a path")],
)
def test_a_wrong_output_is_rejected_by_name(result, keywords, cause):
    with pytest.raises(IsaregError, match=cause):
        result.save(**keywords)


def test_unrelated_volumes_are_reported_as_a_probable_failure(study):
    template = sitk.ReadImage(study / "template.nii.gz")
    noise = Grid.from_image(template).to_image(np.random.default_rng(0).random(template.GetSize()[::-1]))
    result = isareg.register(template, noise, initial=sitk.Transform(), stages=("affine",))
    assert "probably failed" in result.brief_report.summary()


@pytest.mark.parametrize(("after", "doubtful"), [(0.7, True), (0.79, False)])
def test_a_result_that_is_worse_than_its_start_is_doubtful(monkeypatch, result, after, doubtful):
    monkeypatch.setattr(type(result.alignment), "compute_similarities", lambda _: (0.8, after))
    assert replace(result).brief_report.doubtful == doubtful


def test_saving_never_overwrites_an_input(study, result):
    with pytest.raises(IsaregError, match="this is an input"):
        result.save(output=study / "subject_labels.nii.gz")


def test_a_blank_volume_is_rejected_by_name(study, tmp_path):
    blank = write_file(create_oblique_image(np.full((20, 20, 20), 7, np.int16)), tmp_path / "blank.nrrd")
    with pytest.raises(IsaregError, match=r"blank\.nrrd"):
        isareg.register(study / "template.nii.gz", blank)


def test_both_sides_need_the_same_number_of_contrasts(study):
    with pytest.raises(IsaregError, match="2 contrasts but the subject has 1"):
        isareg.register([study / "template.nii.gz"] * 2, study / "subject.nii.gz")


def test_only_registering_loads_heavy_packages():
    script = """if True:
        import sys, isareg.cli
        isareg.cli.build_parser()
        assert not {"numpy", "SimpleITK", "torch"} & set(sys.modules)
        isareg.register, isareg.apply, isareg.evaluate, isareg.features
        assert not {"torch", "scipy", "vtk", "slicer"} & set(sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
