import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.eulerangles import euler2mat

from isareg import IsaregError, apply
from isareg.data.grid import Grid
from isareg.io.images import read_image, read_volume, write_volume
from isareg.spatial.resampling import resample_image
from samples import assert_same_volume, get_voxels

QFORM = nib.affines.from_matvec(euler2mat(0.3, -0.2, 0.5) * [-0.8, 1.3, 2.5], [40, -25, 10])
SFORM = nib.affines.from_matvec(euler2mat(0.1, 0, 0), [9, 0, -4]) @ QFORM
VOXELS = np.random.default_rng(0).integers(0, 120, (5, 6, 7))


def write_nifti(path, voxels, qform_code=1, sform_code=1, sform=QFORM, byte_order="<"):
    image = nib.Nifti1Image(voxels, None, nib.Nifti1Header(endianness=byte_order), dtype=voxels.dtype)
    image.set_qform(QFORM, qform_code)
    image.set_sform(sform, sform_code)
    nib.save(image, path)
    return path


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("scaling", [(1, 0), (0.37, -5), (0, 0), (np.nan, np.nan)])
@pytest.mark.parametrize("byte_order", "<>")
def test_finite_voxels_and_geometry_equal_those_of_itk(tmp_path, dtype, scaling, byte_order):
    path = write_nifti(tmp_path / "a.nii", VOXELS.astype(dtype), byte_order=byte_order)
    with path.open("r+b") as file:
        file.seek(112)  # scl_slope and scl_inter
        file.write(np.array(scaling, f"{byte_order}f4").tobytes())
    actual, expected = read_volume(path), sitk.ReadImage(path)
    assert actual.GetPixelID() == expected.GetPixelID()
    assert_same_volume(actual, expected)


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 7), (5, 6, 7, 1), (5, 6, 7, 1, 3)])
def test_non_finite_voxels_are_preserved(tmp_path, shape):
    voxels = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    voxels.flat[[4, 17]] = np.nan, -np.inf
    image = nib.Nifti1Image(voxels, np.eye(4))
    image.header.set_intent("vector" if len(shape) == 5 else "none")
    nib.save(image, tmp_path / "a.nii.gz")
    actual = get_voxels(read_image(tmp_path / "a.nii.gz", "volume"))
    expected = voxels[:, :, :, 0].transpose(2, 1, 0, 3) if len(shape) == 5 else voxels.squeeze().T
    np.testing.assert_array_equal(actual, expected)


def test_a_wrong_checksum_is_rejected(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", np.random.default_rng(0).normal(size=(30, 30, 30)))
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(IsaregError, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize("codes", [(1, 4), (1, 2), (1, 1), (0, 2), (1, 0)])
@pytest.mark.parametrize("shear", [0, 0.2])
@pytest.mark.parametrize(("padding", "suffix"), [(0, ".nii.gz"), (2, ".nii")])
def test_an_output_overlays_its_reference_by_both_forms(tmp_path, codes, shear, padding, suffix):
    sform = SFORM.copy()
    sform[0, 1] += shear * bool(codes[0])
    path = write_nifti(tmp_path / "template.nii.gz", VOXELS.astype("i2"), *codes, sform)
    template = read_volume(path)
    output = resample_image(template, Grid.from_image(template).pad([padding, 0, 2 * padding]))
    write_volume(output, tmp_path / f"output{suffix}", template)

    assert_same_volume(sitk.ReadImage(tmp_path / f"output{suffix}"), output)
    actual, expected = nib.load(tmp_path / f"output{suffix}"), nib.load(path)
    offset = nib.affines.from_matvec(np.eye(3), [2 * padding, 0, padding])
    assert (actual.header["qform_code"], actual.header["sform_code"]) == codes
    np.testing.assert_allclose(actual.get_qform() @ offset, expected.get_qform(), atol=1e-4)
    np.testing.assert_allclose(actual.get_sform() @ offset, expected.get_sform(), atol=1e-4)
    assert sorted(file.name for file in tmp_path.iterdir()) == [f"output{suffix}", "template.nii.gz"]


def test_the_original_header_is_not_stored_in_other_formats(tmp_path):
    write_volume(read_volume(write_nifti(tmp_path / "a.nii", VOXELS.astype("i2"))), tmp_path / "a.nrrd")
    assert b"isareg" not in (tmp_path / "a.nrrd").read_bytes()


@pytest.mark.parametrize(
    ("shape", "intent", "expected"),
    [((1, 6), 1005, "tensor"), ((3,), 2006, "FNIRT"), ((1, 3), 1006, "displacement field")],
)
def test_a_non_scalar_intent_is_named(tmp_path, shape, intent, expected):
    image = nib.Nifti1Image(np.ones((4, 4, 4, *shape), np.float32), np.eye(4))
    image.header["intent_code"] = intent
    nib.save(image, tmp_path / "a.nii.gz")
    with pytest.raises(IsaregError, match=f"it is an? [^.]*{expected}"):
        read_volume(tmp_path / "a.nii.gz")


def test_a_padded_output_stays_in_place_if_the_sform_contradicts_pixdim(tmp_path):
    path = write_nifti(tmp_path / "a.nii", VOXELS.astype("i2"), 0, 2, np.eye(4))
    template = read_volume(path)
    assert template.GetSpacing() == pytest.approx((0.8, 1.3, 2.5))
    output = resample_image(template, Grid.from_image(template).pad(3))
    write_volume(output, tmp_path / "b.nii.gz", template)
    assert_same_volume(sitk.ReadImage(tmp_path / "b.nii.gz"), output)


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 1)])
def test_a_single_slice_output_keeps_the_forms_of_its_reference(tmp_path, shape):
    image = nib.Nifti1Image(VOXELS[..., 0].reshape(shape).astype("i2"), None)
    image.set_qform(np.eye(4), 1)
    image.set_sform(nib.affines.from_matvec(np.eye(3), [6, -2, 9]), 4)
    nib.save(image, path := tmp_path / "a.nii")
    write_volume(apply(path, sitk.Transform(), path), tmp_path / "b.nii", read_volume(path))
    assert_same_volume(read_volume(tmp_path / "b.nii"), read_volume(path))
    np.testing.assert_array_equal(nib.load(tmp_path / "b.nii").affine, nib.load(path).affine)
