"""Images of other packages give the same results as their files, and come back as the same kind."""

import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError
from isareg.io.arrays import ArrayImage
from isareg.io.images import read_volume, write_volume
from isareg.spatial.labels import is_label_map
from samples import (
    assert_same_volume,
    create_noise_image,
    create_oblique_image,
    create_sinusoidal_transform,
    get_voxels,
    write_file,
)

KINDS = ["nibabel", "ants", "numpy-affine", "torch-affine", "numpy-itk", "torch-itk"]


def load_as(kind, path):
    """The file `path` as a user of the package `kind` would hold it."""
    if kind == "nibabel":
        return nib.load(path)
    if kind == "ants":
        return pytest.importorskip("ants").image_read(str(path))
    convert = pytest.importorskip("torch").tensor if kind.startswith("torch") else np.array
    if kind.endswith("affine"):
        return ArrayImage(convert(np.asarray(nib.load(path).dataobj)), convert(nib.load(path).affine))
    image = sitk.ReadImage(path)
    frame = image[..., 0] if image.GetDimension() == 4 else image
    geometry = {"spacing": frame.GetSpacing(), "origin": frame.GetOrigin(), "direction": frame.GetDirection()}
    return ArrayImage(convert(get_voxels(image)), **geometry)


def save_and_read(image, example, path):
    """Checks that `image` is of the kind of `example`, and converts it without the code under test."""
    assert type(image) is type(example)
    if isinstance(image, nib.Nifti1Image):
        nib.save(image, path)
    elif not isinstance(image, ArrayImage):
        image.to_file(str(path))
    else:
        assert type(image.voxels) is type(example.voxels)
        assert (image.affine is None) == (example.affine is None)
        voxels = np.asarray(image.voxels)
        if image.affine is None:
            frames = [sitk.GetImageFromArray(frame) for frame in voxels.reshape(-1, *voxels.shape[-3:])]
            for frame in frames:
                frame.SetSpacing(image.spacing)
                frame.SetOrigin(image.origin)
                frame.SetDirection(image.direction)
            return sitk.JoinSeries(frames) if voxels.ndim == 4 else frames[0]
        nib.save(nib.Nifti1Image(voxels, image.affine), path)
    return sitk.ReadImage(path)


def assert_close_volume(actual, expected, tolerance):
    assert_same_volume(sitk.Cast(actual, sitk.sitkUInt8) * 0, sitk.Cast(expected, sitk.sitkUInt8) * 0)
    np.testing.assert_allclose(get_voxels(actual), get_voxels(expected), atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_apply_equals_that_of_the_file(kind, tmp_path):
    volume = write_file(create_noise_image(dtype=np.float32) - 50, tmp_path / "volume.nii.gz")
    grid = create_oblique_image(np.zeros((9, 11, 13), np.float32), (1, 1.2, 2), (0.2, -0.4, 1))
    reference, transform = write_file(grid, tmp_path / "reference.nii"), create_sinusoidal_transform(grid)
    source = load_as(kind, volume)
    assert_same_volume(read_volume(source), read_volume(volume))
    expected = isareg.apply(volume, transform, reference)
    assert get_voxels(expected).std() > 10
    for arguments in ((source, transform, reference), (volume, transform, load_as(kind, reference))):
        assert_close_volume(
            save_and_read(isareg.apply(*arguments), source, tmp_path / "a.nii"), expected, 0.01
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_series_equals_that_of_the_file(kind, tmp_path):
    frames = [create_noise_image(dtype=np.float32, seed=seed) for seed in range(3)]
    path, shift = write_file(sitk.JoinSeries(frames, 0, 2.5), tmp_path / "a.nii"), (0.3, 0.2, -0.4)
    source, transform = load_as(kind, path), sitk.TranslationTransform(3, shift)
    actual = save_and_read(isareg.apply(source, transform, source), source, tmp_path / "b.nii")
    for index, frame in enumerate(frames):
        assert_close_volume(actual[..., index], isareg.apply(frame, transform, frame), 0.01)
    assert actual.GetSpacing()[3] == (1 if isinstance(source, ArrayImage) else 2.5)


@pytest.mark.parametrize("kind", ["nibabel", "ants", "torch-affine"])
def test_register_returns_the_kind_of_its_inputs(kind, study, tmp_path):
    paths = [
        write_file(sitk.BinShrink(sitk.ReadImage(study / name, sitk.sitkFloat32), [2] * 3), tmp_path / name)
        for name in ("template.nii.gz", "subject.nii.gz")
    ]
    template, subject = (load_as(kind, path) for path in paths)
    result = isareg.register(template, subject, preset="fast", stages=("rigid",))
    expected = isareg.register(*paths, preset="fast", stages=("rigid",)).registered
    assert_close_volume(save_and_read(result.registered, subject, tmp_path / "a.nii"), expected, 5)
    assert type(result.jacobian) is type(subject)
    result.save(output=tmp_path / "b.nii")
    assert_close_volume(sitk.ReadImage(tmp_path / "b.nii"), expected, 5)


def test_a_nibabel_image_whose_forms_differ_equals_its_file(tmp_path):
    image = nib.Nifti1Image(get_voxels(create_noise_image()), None)
    image.set_qform(np.diag([1, 2, 3, 1]), 1)
    image.set_sform(nib.affines.from_matvec(np.diag([1, 2, 3]), [7, 0, 0]), 4)
    image.header.set_slope_inter(0.5, -3)
    nib.save(image, path := tmp_path / "a.nii")
    assert_same_volume(read_volume(nib.load(path)), read_volume(path))
    output = isareg.apply(nib.load(path), sitk.Transform(), nib.load(path))
    assert (output.get_data_dtype(), output.header["sform_code"]) == (np.float32, 4)
    np.testing.assert_allclose(output.affine, image.affine)
    np.testing.assert_allclose(output.get_qform(), image.get_qform())
    np.testing.assert_allclose(output.get_fdata(), nib.load(path).get_fdata(), atol=1e-4)
    write_volume(read_volume(output), tmp_path / "b.nii.gz", read_volume(nib.load(path)))
    np.testing.assert_allclose(nib.load(tmp_path / "b.nii.gz").affine, image.affine)


def test_an_affine_that_was_modified_in_place_is_used():
    image = nib.Nifti1Image(get_voxels(create_noise_image()), np.eye(4))
    image.affine[:3, 3] = 5, 6, 7
    assert read_volume(image).GetOrigin() == pytest.approx((-5, -6, 7))
    assert not image.header["srow_x"][3]


@pytest.mark.parametrize("image_type", [nib.Nifti1Image, nib.Nifti2Image, nib.MGHImage])
@pytest.mark.parametrize("shear", [0, 0.5])
def test_any_nibabel_format_keeps_its_affine(image_type, shear):
    affine = nib.affines.from_matvec([[0, 2, shear], [-1, 0, 0], [0, 0, 3]], [4, 5, 6])
    image = image_type(get_voxels(create_noise_image()), affine)
    output = isareg.apply(image, sitk.Transform(), image)
    np.testing.assert_allclose(output.affine, affine, atol=1e-5)
    np.testing.assert_array_equal(output.dataobj, image.dataobj)


def test_a_label_intent_in_memory_is_used_and_preserved():
    image = nib.Nifti1Image(get_voxels(create_noise_image()), np.eye(4))
    image.header.set_intent("label")
    assert is_label_map(read_volume(image))
    assert isareg.apply(image, sitk.Transform(), image).header.get_intent()[0] == "label"


@pytest.mark.parametrize("dtype", [bool, ">i2", np.float16, np.longlong])
def test_a_type_that_simpleitk_lacks_is_converted(dtype):
    voxels = get_voxels(create_noise_image()).astype(dtype)[::-1, ::2]
    np.testing.assert_array_equal(get_voxels(read_volume(ArrayImage(voxels, spacing=(1, 2, 3)))), voxels)


def test_a_tensor_with_a_gradient_is_accepted():
    torch = pytest.importorskip("torch")
    tensor = torch.ones(3, 4, 5, dtype=torch.bfloat16, requires_grad=True)
    assert read_volume(ArrayImage(tensor, torch.eye(4))).GetSize() == (3, 4, 5)
    with pytest.raises(IsaregError, match="The volume is an array without geometry"):
        read_volume(tensor)


def test_a_2d_array_gives_a_2d_array():
    image = ArrayImage(get_voxels(create_noise_image())[0], spacing=(2, 3), origin=(5, 6))
    output = isareg.apply(image, sitk.TranslationTransform(2, (2, 0)), image)
    assert (output.spacing, output.origin) == ((2, 3), (5, 6))
    np.testing.assert_array_equal(output.voxels[:, :-1], image.voxels[:, 1:])


@pytest.mark.parametrize(
    ("shape", "geometry", "message"),
    [
        ((4, 5, 6), {}, "needs either affine, or spacing"),
        ((4, 5, 6), {"affine": np.eye(4), "spacing": (1, 1, 1)}, "needs either affine, or spacing"),
        ((4, 5, 6), {"affine": np.eye(3)}, "affine must be 4 x 4 numbers"),
        ((4, 5, 6), {"affine": np.eye(4) + np.eye(4, k=-3)}, "Is it transposed"),
        ((4, 5, 6), {"spacing": (1, 1)}, "spacing must be 3 numbers"),
        ((4, 5, 6), {"spacing": (1, 0, 1)}, "zero spacing"),
        ((4, 5, 6), {"spacing": (1, 1, 1), "origin": (np.nan, 0, 0)}, "non-finite"),
        ((1, 4, 5, 6), {"affine": np.eye(4)}, "starts with a channel axis"),
        ((4, 5, 6, 2), {"affine": np.eye(4)}, "time series of 2 volumes"),
        ((4,), {"spacing": (1,)}, "it has 1 axes"),
        ((0, 5, 6), {"affine": np.eye(4)}, "no voxels"),
    ],
)
def test_an_invalid_array_image_is_rejected(shape, geometry, message):
    with pytest.raises(IsaregError, match=message):
        read_volume(ArrayImage(np.ones(shape), **geometry))


def test_no_other_package_is_imported():
    code = "import isareg.api.resampling, sys; assert not {'ants', 'nibabel', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(isareg.__file__).parents[1])
