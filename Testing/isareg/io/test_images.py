import gzip
import os
import struct
import tempfile

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError
from isareg.io.images import read_scan, read_volume
from isareg.io.paths import list_input_files
from samples import assert_same_volume, create_noise_image, create_oblique_image, get_voxels, write_file


def get_error_message(path):
    with pytest.raises(IsaregError) as error_info:
        read_volume(path)
    message = str(error_info.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message.removeprefix(str(path))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("convert_case", [str.lower, str.upper, str.title])
def test_every_format_reads_the_same_under_a_non_ascii_path(tmp_path, suffix, convert_case):
    if suffix == ".hdr" and convert_case is not str.lower:
        suffix = ".nii.gz"
    directory = tmp_path / 'José\'s "scans" 脳'
    directory.mkdir()
    path = write_file(create_noise_image(), directory / f"é 脳{suffix}").rename(
        directory / f"é 脳{convert_case(suffix)}"
    )
    assert_same_volume(read_volume(path), create_noise_image())


def test_a_compressed_nifti_is_not_confused_with_an_uncompressed_one_of_the_same_stem(tmp_path, monkeypatch):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    write_file(create_noise_image(seed=1), tmp_path / "a.nii")
    assert_same_volume(
        read_volume(write_file(create_noise_image(seed=2), tmp_path / "a.nii.gz")), create_noise_image(seed=2)
    )
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_fourth_axis_of_length_one_is_dropped(tmp_path, suffix):
    assert_same_volume(
        read_volume(write_file(sitk.JoinSeries([create_noise_image()]), tmp_path / f"a{suffix}")),
        create_noise_image(),
    )


def test_a_vector_of_one_value_is_a_scalar():
    assert_same_volume(read_volume(sitk.Compose([create_noise_image()])), create_noise_image())


def test_a_nrrd_made_from_a_nifti_ignores_the_nifti_metadata(tmp_path):
    image = sitk.ReadImage(write_file(create_noise_image(), tmp_path / "a.nii"))
    sitk.WriteImage(image, tmp_path / "a.nrrd", useCompression=True)
    assert_same_volume(read_volume(tmp_path / "a.nrrd"), create_noise_image())


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".vtk"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.6, 0.98])
def test_a_truncated_file_is_rejected(tmp_path, suffix, kept_fraction):
    path = write_file(create_noise_image(), tmp_path / f"a{suffix}")
    assert np.array_equal(get_voxels(read_volume(path)), get_voxels(create_noise_image()))
    os.truncate(path, int(path.stat().st_size * kept_fraction))
    assert "damaged" in get_error_message(path)


@pytest.mark.parametrize(("header", "voxels"), [("a.hdr", "a.img"), ("a.nhdr", "a.raw"), ("a.mhd", "a.raw")])
def test_a_truncated_or_missing_data_file_is_rejected(tmp_path, header, voxels):
    write_file(create_noise_image(), tmp_path / header)
    os.truncate(tmp_path / voxels, 1000)
    assert "truncated" in get_error_message(tmp_path / header)
    (tmp_path / voxels).unlink()
    assert "missing" in get_error_message(tmp_path / header)


def test_a_missing_file_and_a_text_file_are_rejected(tmp_path):
    assert "no such file" in get_error_message(tmp_path / "a.nii")
    (tmp_path / "a.nii").write_text("not an image " * 100)
    assert "not a volume" in get_error_message(tmp_path / "a.nii")


@pytest.mark.parametrize(
    ("image", "advice"),
    [
        (sitk.Compose([create_noise_image(dtype=np.uint8)] * 3), "Vector to Scalar Volume"),
        (sitk.JoinSeries([create_noise_image()] * 5), "time series of 5 volumes. Save one frame"),
        (sitk.Image(4, 4, 4, sitk.sitkComplexFloat32), "magnitude"),
    ],
)
@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_a_volume_that_is_not_scalar_is_rejected_with_advice(tmp_path, image, advice, suffix):
    assert advice in get_error_message(write_file(image, tmp_path / f"a{suffix}"))


def test_a_volume_over_the_limit_is_rejected_from_its_header(tmp_path):
    path = write_file(create_noise_image(), tmp_path / "a.nii")
    with path.open("r+b") as file:
        file.seek(42)
        file.write(struct.pack("<3h", 3000, 3000, 3000))
    assert "3000 x 3000 x 3000 voxels is over the limit" in get_error_message(path)


def test_an_empty_mask_is_rejected_by_its_own_name(tmp_path):
    mask = write_file(create_oblique_image(np.zeros((3, 3, 3), np.uint8)), tmp_path / "mask.nrrd")
    with pytest.raises(IsaregError, match=r"mask\.nrrd: every voxel is 0"):
        read_scan(create_noise_image(), mask)


def test_an_array_is_rejected_as_it_has_no_geometry():
    with pytest.raises(IsaregError, match="The template is an array without geometry"):
        read_scan(get_voxels(create_noise_image()), role="template")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_compressed_copy_that_ends_in_zeros_is_rejected(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(create_noise_image((20, 20, 20)), path, useCompression=True)
    assert_same_volume(read_volume(path), create_noise_image((20, 20, 20)))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3].ljust(len(content), b"\0"))
    assert "damaged" in get_error_message(path)


@pytest.mark.parametrize(("original_name", "new_name"), [("a.nii", "b.nii.gz"), ("a.nii.gz", "b.nii")])
def test_a_nifti_is_read_whether_or_not_it_is_compressed_as_named(tmp_path, original_name, new_name):
    assert_same_volume(
        read_volume(write_file(create_noise_image(), tmp_path / original_name).rename(tmp_path / new_name)),
        create_noise_image(),
    )


def test_a_compressed_header_and_data_pair_is_read(tmp_path):
    assert_same_volume(
        read_volume(write_file(create_noise_image(), tmp_path / "a.hdr.gz")), create_noise_image()
    )


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.nii.gz", "NIfTI-2"), ("a.mgz", "mri_convert"), ("DICOMDIR", "slices"), ("a.zip", "Unpack")],
)
def test_a_format_that_itk_lacks_is_not_called_damaged(tmp_path, name, advice):
    (tmp_path / name).write_bytes(gzip.compress(struct.pack("<i", 540) + b"n+2\0".ljust(540, b"\0")))
    assert advice in get_error_message(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.ply", b"ply\nformat ascii 1.0\nelement vertex 0\nend_header\n", "mesh"),
        ("a.vtk", b"# vtk DataFile Version 3.0\nsurface\nASCII\nDATASET POLYDATA\nPOINTS 0 float\n", "mesh"),
        ("a.tck", b"mrtrix tracks\nEND\n", "tractogram"),
        ("a.tfm", b"#Insight Transform File V1.0\n", "transform"),
    ],
)
def test_a_file_that_is_not_a_volume_is_named_by_its_type(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in get_error_message(tmp_path / name)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_nan_is_background_in_a_mask(tmp_path, suffix):
    voxels = np.full((3, 4, 5), np.nan, np.float32)
    voxels[1] = 1
    mask = read_scan(
        create_noise_image(), write_file(create_oblique_image(voxels), tmp_path / f"a{suffix}")
    ).mask
    np.testing.assert_array_equal(get_voxels(mask), voxels == 1)


@pytest.mark.parametrize(
    ("header", "text", "expected"),
    [
        ("a.nhdr", "NRRD0004\r\ndata file: my data.nii\r\n", ["my data.nii"]),
        ("a.nrrd", "NRRD0004\ndatafile: ./s01.nii\n", ["s01.nii"]),
        ("a.nhdr", "NRRD0004\ndata file: LIST\ns01.nii\ns02.nii\n", ["s01.nii", "s02.nii"]),
        ("a.mhd", "NDims = 3\nElementDataFile = s%02d.nii 1 2 1\n", ["s01.nii", "s02.nii"]),
        ("a.mha", "NDims = 3\nElementDataFile = LOCAL\n", []),
        ("a.hdr", "", ["a.img.gz"]),
    ],
)
def test_the_data_files_of_a_header_are_listed(tmp_path, header, text, expected):
    for name in ("my data.nii", "s01.nii", "s02.nii", "a.img.gz"):
        (tmp_path / name).touch()
    (tmp_path / header).write_bytes(text.encode())
    first, *others = list_input_files(tmp_path / header)
    assert (first, sorted(others)) == (tmp_path / header, [tmp_path / name for name in expected])
