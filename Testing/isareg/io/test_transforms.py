import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.io import savemat

from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.io.transforms import read_transform
from isareg.spatial.composition import compute_displacement_field
from samples import (
    apply_transform,
    create_block_labels,
    create_noise_image,
    create_sinusoidal_transform,
    sample_interior_points,
    write_file,
)

RIGID = sitk.Euler3DTransform((11.5, -22, 33), 2, 1, 0.5, (300, 7, -5))
AFFINE = sitk.AffineTransform((1.1, 0.2, 0, 0, 0.9, 0.1, 0.3, 0, 1), (10, 20, 30), (41, 52, 63))
TEXT_HEADER = "#Insight Transform File V1.0\n#Transform 0\nTransform: "
VOXEL_TO_RAS = np.array([[0, -2, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 20], [0, 0, 0, 1]])
RAS_POSITIONS = nibabel.affines.apply_affine(VOXEL_TO_RAS, np.moveaxis(np.indices((6, 7, 8)), 0, -1))


def write_nifti_field(path, vectors, intent_code=1007, intent_name="", intent_p1=0, endianness="<"):
    image = nibabel.Nifti1Image(vectors, VOXEL_TO_RAS, nibabel.Nifti1Header(endianness=endianness))
    image.header.set_intent(intent_code, name=intent_name, allow_unknown=True)
    image.header["intent_p1"] = intent_p1
    nibabel.save(image, path)
    return path


def test_first_transform_of_a_chain_is_applied_first(tmp_path):
    translation = write_file(sitk.TranslationTransform(3, (1, 0, 0)), tmp_path / "translation.tfm")
    chain = read_transform([translation, sitk.ScaleTransform(3, (10, 10, 10))])
    assert chain.TransformPoint((0, 0, 0)) == (10, 0, 0)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".h5", ".tfm"])
def test_displacement_field_is_read_from_every_format(tmp_path, suffix):
    image = create_noise_image()
    expected, points = create_sinusoidal_transform(image), sample_interior_points(image)
    field = compute_displacement_field(expected, Grid.from_image(image))
    path = write_file(expected if suffix in (".h5", ".tfm") else field, tmp_path / f"a{suffix}")
    np.testing.assert_allclose(
        apply_transform(read_transform(path), points), apply_transform(expected, points), atol=1e-3
    )


@pytest.mark.parametrize("suffix", [".H5", ".TFM", ".MAT"])
def test_upper_case_extension_is_read(tmp_path, suffix):
    path = write_file(RIGID, tmp_path / f"a{suffix.lower()}").rename(tmp_path / f"b{suffix}")
    assert read_transform(path).GetParameters() == pytest.approx(RIGID.GetParameters())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_typed_text_file_needs_no_final_newline(tmp_path, newline):
    body = "AffineTransform_double_3_3\nParameters: 1 0 0 0 1 0 0 0 1 1e1 2 3\nFixedParameters: 0 0 0"
    (tmp_path / "a.txt").write_text(TEXT_HEADER + body, newline=newline)
    assert read_transform(tmp_path / "a.txt").TransformPoint((0, 0, 0)) == (10, 2, 3)


@pytest.mark.parametrize(
    ("name", "transform", "complete_prefix_count"),
    [
        ("affine.tfm", AFFINE, 0),
        ("affine.mat", AFFINE, 0),
        ("rigid.mat", RIGID, 0),
        # The prefix that ends after the first transform is a valid file.
        ("composite.tfm", sitk.CompositeTransform([AFFINE, AFFINE]), 1),
    ],
)
def test_file_truncated_at_any_byte_is_rejected(tmp_path, name, transform, complete_prefix_count):
    content = write_file(transform, tmp_path / name).read_bytes()
    rejected_count = 0
    for length in range(len(content)):
        (tmp_path / name).write_bytes(content[:length])
        try:
            read_transform(tmp_path / name)
        except IsaregError:
            rejected_count += 1
    assert rejected_count == len(content) - complete_prefix_count


def test_truncated_hdf5_file_is_rejected(tmp_path):
    path = write_file(create_sinusoidal_transform(create_noise_image()), tmp_path / "a.h5")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(IsaregError, match=r"a\.h5: .*damaged"):
        read_transform(path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("flirt.mat", "1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "FSL FLIRT, NiftyReg"),
        ("afni.aff12.1D", "# 3dAllineate\n1 0 0 5 0 1 0 0 0 0 1 0\n", "AFNI"),
        ("elastix.txt", '(Transform "EulerTransform")\n', "elastix"),
        ("talairach.xfm", "MNI Transform File\nTransform_Type = Linear;\n", "MINC"),
        ("a.lta", "type = 1\nnxforms = 1\n", "FreeSurfer"),
        ("a.txt", "notes\n", "no 'Transform:' line"),
        (
            "a.tfm",
            f"{TEXT_HEADER}TranslationTransform_double_3_3\nParameters: 1 2 3 4\nFixedParameters:\n",
            "lists 4 parameters|damaged",
        ),
        (
            "a.tfm",
            f"{TEXT_HEADER}TranslationTransform_double_3_3\nParameters: 1 2 nan\nFixedParameters:\n",
            "'nan', not a finite number",
        ),
    ],
)
def test_text_that_is_no_itk_transform_is_rejected_by_name(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(IsaregError, match=cause):
        read_transform(tmp_path / name)


def test_spm_parameter_file_is_rejected_by_name(tmp_path):
    savemat(tmp_path / "a_sn.mat", {"Affine": np.eye(4)})
    with pytest.raises(IsaregError, match="SPM"):
        read_transform(tmp_path / "a_sn.mat")


def test_source_of_another_kind_is_rejected(tmp_path):
    colours = sitk.Compose([create_noise_image(dtype=np.uint8)] * 3)
    for source, cause in (
        (write_file(create_noise_image(), tmp_path / "a.nii"), r"a\.nii: not a transform"),
        (write_file(colours, tmp_path / "a.nrrd"), "colour image"),
        (tmp_path, "not a regular file"),
        (np.eye(4), "not ndarray"),
        (create_noise_image(), "not Image"),
    ):
        with pytest.raises(IsaregError, match=cause):
            read_transform(source)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (sitk.AffineTransform((1, 2, 3, 4, 5, 6, 7, 8, 9), (0, 0, 0)), "singular"),
        (sitk.CompositeTransform([RIGID, sitk.ScaleTransform(3, (0, 0, 0))]), "singular"),
        (sitk.AffineTransform((1, 1, 1, 1), (0, 0)), "singular"),
        (sitk.TranslationTransform(3, (0, np.nan, 0)), "non-finite"),
        (sitk.TranslationTransform(2, (np.inf, 0)), "non-finite"),
    ],
)
def test_singular_or_non_finite_transform_is_rejected(tmp_path, transform, cause):
    for source in (transform, write_file(transform, tmp_path / "a.h5")):
        with pytest.raises(IsaregError, match=cause):
            read_transform(source)


def test_change_of_unit_is_not_singular():
    assert read_transform(sitk.ScaleTransform(3, (1e-3,) * 3)).TransformPoint((1000, 0, 0)) == (1, 0, 0)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_field_with_one_non_finite_value_is_rejected(tmp_path, suffix, value):
    vectors = np.ones((4, 5, 6, 3), np.float32)
    vectors[2, 3, 1, 2] = value
    with pytest.raises(IsaregError, match="non-finite"):
        read_transform(write_file(sitk.GetImageFromArray(vectors, True), tmp_path / f"a{suffix}"))


@pytest.mark.parametrize("endianness", "<>")
@pytest.mark.parametrize(
    ("intent", "has_positions"),
    [
        ((1007, "NREG_TRANS", 0), True),
        ((1007, "NREG_TRANS", 1), False),
        ((1007, "Mapping"), True),
        ((1006,), False),
    ],
    ids=["NiftyReg deformation", "NiftyReg displacement", "SPM", "NIfTI displacement"],
)
def test_ras_field_is_converted(tmp_path, intent, has_positions, endianness):
    targets = RAS_POSITIONS * (1.1, 0.9, 1) + (4, -7, 2)
    vectors = (targets if has_positions else targets - RAS_POSITIONS)[..., None, :]
    transform = read_transform(
        write_nifti_field(tmp_path / "a.nii.gz", vectors, *intent, endianness=endianness)
    )
    source, expected = (points[2, 3, 4] * (-1, -1, 1) for points in (RAS_POSITIONS, targets))
    assert transform.TransformPoint(source) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("extra_shape", "intent", "cause"),
    [
        ((3,), (2006,), "FNIRT"),
        ((3,), (2007,), "FNIRT"),
        ((3,), (0,), "FSL and MRtrix"),
        ((1, 3), (0,), "AFNI"),
        ((1, 3), (1007, "NREG_TRANS", 2), "NiftyReg control point grid"),
    ],
)
def test_field_of_another_convention_is_rejected_by_name(tmp_path, extra_shape, intent, cause):
    with pytest.raises(IsaregError, match=cause):
        read_transform(write_nifti_field(tmp_path / "a.nii", np.ones((6, 7, 8, *extra_shape)), *intent))


def test_nrrd_field_in_ras_space_is_rejected(tmp_path):
    path = write_file(
        compute_displacement_field(RIGID, Grid.from_image(create_block_labels())), tmp_path / "a.nrrd"
    )
    path.write_bytes(path.read_bytes().replace(b"left-posterior-superior", b"right-anterior-superior"))
    with pytest.raises(IsaregError, match="its space is right-anterior-superior"):
        read_transform(path)
