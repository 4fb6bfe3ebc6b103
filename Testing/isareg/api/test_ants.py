import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.io.points import read_points
from isareg.io.transforms import read_transform
from samples import apply_transform, get_voxels


@pytest.fixture(scope="module")
def ants():
    return pytest.importorskip("ants", reason="comparing with ANTs itself needs `pip install antspyx`")


@pytest.fixture(scope="module")
def files(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ants")
    result.save(ants=directory / "Out_")
    return [
        str(directory / f"Out_{end}") for end in ("0GenericAffine.mat", "1Warp.nii.gz", "1InverseWarp.nii.gz")
    ]


def resample_with_ants(ants, labels, reference, transforms, invert=None):
    images = (ants.image_read(str(path)) for path in (reference, labels))
    return ants.apply_transforms(*images, transforms, "nearestNeighbor", whichtoinvert=invert).numpy().T


def test_ants_files_compose_to_the_transform_and_its_inverse(study, result, files):
    affine, warp, inverse_warp = files
    points = read_points(study / "template_points.csv").positions
    inverse = read_transform([sitk.ReadTransform(affine).GetInverse(), inverse_warp])
    np.testing.assert_allclose(
        apply_transform(read_transform([warp, affine]), points),
        apply_transform(result.transform, points),
        atol=1e-3,
    )
    np.testing.assert_allclose(
        apply_transform(inverse, points), apply_transform(result.inverse, points), atol=1e-3
    )


def test_ants_resamples_labels_identically_in_both_directions(ants, study, result, files, tmp_path):
    affine, warp, inverse_warp = files
    template, subject = study / "template_labels.nii.gz", study / "subject_labels.nii.gz"
    result.save(transform=tmp_path / "field.nii.gz")
    expected = get_voxels(isareg.apply(subject, result.transform, template))
    for transforms in ([warp, affine], [str(tmp_path / "field.nii.gz")]):
        assert np.mean(resample_with_ants(ants, subject, template, transforms) != expected) < 1e-4
    reversed_labels = resample_with_ants(ants, template, subject, [affine, inverse_warp], [True, False])
    assert np.mean(reversed_labels != get_voxels(isareg.apply(template, result.inverse, subject))) < 1e-4


@pytest.mark.parametrize("composite", [False, True])
def test_ants_result_is_applied_and_used_as_initial_transform(ants, study, tmp_path, composite):
    template, subject, labels = (
        study / f"{name}.nii.gz" for name in ("template", "subject", "subject_labels")
    )
    images = (ants.image_read(str(path)) for path in (template, subject))
    ants_result = ants.registration(
        *images, "SyN", outprefix=f"{tmp_path}/", write_composite_transform=composite
    )
    transforms = ants_result["fwdtransforms"]
    expected = resample_with_ants(ants, labels, template, transforms)
    assert np.mean(expected != get_voxels(isareg.apply(labels, transforms, template))) < 1e-4
    landmarks = {f"{side}_landmarks": study / f"{side}_points.csv" for side in ("template", "subject")}
    refined = isareg.register(template, subject, initial=transforms, stages=("deformable",), **landmarks)
    assert refined.report.landmark_error_after_mm < refined.report.landmark_error_before_mm / 4
