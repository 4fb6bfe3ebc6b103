import os
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from dicoms import create_dataset, encode_object, write_dataset, write_dose, write_enhanced_ct
from isareg import IsaregError
from isareg.io.images import read_volume
from isareg.spatial.labels import is_label_map
from samples import (
    assert_same_volume,
    create_noise_image,
    create_oblique_image,
    get_voxels,
    write_dicom_series,
    write_file,
)


def test_a_directory_reads_as_the_volume_it_was_made_from(tmp_path):
    directory = tmp_path / "série 脳"
    write_dicom_series(create_noise_image(), directory)
    (directory / "notes.txt").write_text("not a slice")
    assert_same_volume(read_volume(directory), create_noise_image())


def test_several_series_are_listed_and_one_file_chooses_among_them(tmp_path):
    write_dicom_series(create_noise_image(seed=1), tmp_path, 1, "T1")
    flair = write_dicom_series(create_noise_image(seed=2), tmp_path, 2, "FLAIR")
    with pytest.raises(IsaregError, match=r"2 DICOM series.*\(T1, 10 files\); 2-90.dcm \(FLAIR, 10 files\)"):
        read_volume(tmp_path)
    assert_same_volume(read_volume(flair[4]), create_noise_image(seed=2))


def test_a_directory_without_dicom_is_rejected(tmp_path):
    with pytest.raises(IsaregError, match="no DICOM series"):
        read_volume(tmp_path)


@pytest.mark.parametrize("missing_index", [1, 5])
def test_a_missing_slice_is_rejected(tmp_path, missing_index):
    write_dicom_series(create_noise_image(), tmp_path)[missing_index].unlink()
    with pytest.raises(IsaregError, match="unevenly spaced"):
        read_volume(tmp_path)


def get_error_message(path):
    with pytest.raises(IsaregError) as error_info:
        read_volume(path)
    return str(error_info.value)


def truncate_file(file, before):
    """Truncates `file` at `before`: a byte string in it, or a length."""
    content = file.read_bytes()
    file.write_bytes(content[: content.index(before) if isinstance(before, bytes) else before])


@pytest.mark.parametrize("index", [0, 2, 3])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_slice_that_is_truncated_anywhere_is_rejected_by_name(tmp_path, index, compressed):
    files = write_dicom_series(create_noise_image((4, 6, 6)), tmp_path, compressed=compressed)
    content = files[index].read_bytes()
    pixels = content.index(b"\xe0\x7f\x10\0")
    # The last 4 bytes of a compressed file are the zero length of a delimiter, and hold no data.
    lengths = (
        0,
        60,
        132,
        *range(150, len(content) - 4, 97),
        pixels,
        pixels + 8,
        pixels + 12,
        len(content) - 10,
    )
    # A copy on Windows has its full length from the start.
    padded = [content[:n].ljust(len(content), b"\0") for n in range(0, pixels, 13)]
    for damaged in (*(content[:n] for n in lengths), *padded):
        files[index].write_bytes(damaged)
        for source in (tmp_path, files[1], files[index]):
            message = get_error_message(source)
            assert message.startswith(f"{files[index]}: ")
            assert "damaged" in message


@pytest.mark.parametrize("naming", ["IM{:04}", "{}", "1.2.840.99.{}", "slice{}_s1.IMA"])
def test_an_empty_end_slice_is_identified_by_its_name(tmp_path, naming):
    files = [
        f.rename(tmp_path / naming.format(n))
        for n, f in enumerate(write_dicom_series(create_noise_image(), tmp_path), 1)
    ]
    truncate_file(files[-1], 0)
    assert get_error_message(tmp_path).startswith(f"{files[-1]}: ")


def test_unrelated_files_in_a_dicom_directory_are_ignored(tmp_path):
    files = write_dicom_series(create_noise_image(), tmp_path)
    content = files[0].read_bytes()
    unrelated_files = {
        ".DS_Store": b"\0\0\0\1Bud1",
        f"._{files[0].name}": b"\0\5\x16\7",
        "Thumbs.db": b"\xd0\xcf\x11\xe0" * 99,
        "README": b"",
        "visit2.txt": b"",
        "Icon\r" if os.name == "posix" else "Icon": b"",
        "DICOMDIR": encode_object("1.2.840.10008.1.3.10"),
        "1-1.dcm": encode_object("1.2.840.10008.5.1.4.1.1.88.11", SeriesInstanceUID="2.25.77"),
        # Some scanners put a presentation state in the series that it is about.
        "1-2.dcm": encode_object("1.2.840.10008.5.1.4.1.1.11.1", SeriesInstanceUID="2.25.11"),
        f"{files[0].name}.part": content[:-50],
    }
    for name, data in unrelated_files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "1-3.dcm").mkdir()
    for source in (tmp_path, files[3]):
        assert_same_volume(read_volume(source), create_noise_image())


@pytest.mark.parametrize("before", [0, 140, b"2.25.12", -50])
@pytest.mark.parametrize("consecutive_names", [False, True])
def test_a_damaged_file_stops_only_its_own_series(tmp_path, before, consecutive_names):
    files = write_dicom_series(create_noise_image(), tmp_path, 1) + write_dicom_series(
        create_noise_image(seed=2), tmp_path, 2
    )
    if consecutive_names:
        files = [file.rename(tmp_path / f"IM{n}") for n, file in enumerate(files)]
    truncate_file(files[-1], before)
    assert_same_volume(read_volume(files[0]), create_noise_image())
    assert get_error_message(files[12]).startswith(f"{files[-1]}: ")


def test_an_empty_file_between_two_series_may_be_of_either(tmp_path):
    files = write_dicom_series(create_noise_image(), tmp_path, 1) + write_dicom_series(
        create_noise_image(seed=2), tmp_path, 2
    )
    files = [file.rename(tmp_path / f"IM{n + 1:03}") for n, file in enumerate(files)]
    truncate_file(files[9], 0)
    for source in (files[0], files[-1]):
        assert get_error_message(source).startswith(f"{files[9]}: ")


def test_a_perpendicular_reference_image_is_excluded_but_a_localizer_is_rejected(tmp_path):
    perpendicular = create_oblique_image(get_voxels(create_noise_image((1, 9, 9))), angles=(1.5, 0, 0))
    write_dicom_series(perpendicular, tmp_path)[0].rename(tmp_path / "0.dcm")
    files = write_dicom_series(create_noise_image(), tmp_path)
    assert_same_volume(read_volume(tmp_path), create_noise_image())
    for file in files[1:]:
        file.unlink()
    assert "differ in direction" in get_error_message(tmp_path)


def test_slices_without_positions_are_stacked_by_their_numbers(tmp_path):
    for k, plane in enumerate(get_voxels(create_noise_image())):
        (file,) = write_dicom_series(
            create_oblique_image(plane[None]), tmp_path, extra_tags={"0020|0013": str(k + 5)}
        )
        # Replace the position by another tag of the same group.
        content = file.read_bytes().replace(b"\x20\0\x32\0", b"\x20\0\x33\0")
        file.rename(tmp_path / f"{99 - k}").write_bytes(content)
    np.testing.assert_array_equal(get_voxels(read_volume(tmp_path)), get_voxels(create_noise_image()))


def test_a_mosaic_is_rejected(tmp_path):
    (file,) = write_dicom_series(
        create_noise_image((1, 8, 8)), tmp_path, extra_tags={"0008|0008": "ORIGINAL\\PRIMARY\\M\\ND\\MOSAIC"}
    )
    assert "mosaic" in get_error_message(file)


def test_a_negative_spacing_between_slices_does_not_mirror_the_volume(tmp_path):
    write_dicom_series(create_noise_image(), tmp_path, extra_tags={"0008|0060": "MR", "0018|0088": "-2.5"})
    assert_same_volume(read_volume(tmp_path), create_noise_image())


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3]])
@pytest.mark.parametrize("undefined_length", [False, True])
def test_the_frames_of_an_enhanced_file_are_placed_by_their_positions(tmp_path, order, undefined_length):
    voxels = get_voxels(create_noise_image((4, 6, 8)))
    file = write_enhanced_ct(
        tmp_path / "a.dcm", voxels[order], [5 + 2 * k for k in order], undefined_length=undefined_length
    )
    for source in (file, tmp_path):
        reoriented = sitk.DICOMOrient(read_volume(source))
        assert_same_volume(reoriented, create_oblique_image(voxels, (1, 1, 2), (0, 0, 0), (3, 4, 5)))
    truncate_file(file, -20)
    for source in (file, tmp_path):
        assert get_error_message(source).startswith(f"{file}: this DICOM file is truncated")


def test_an_enhanced_file_that_is_not_one_plain_volume_is_rejected(tmp_path):
    voxels = get_voxels(create_noise_image((4, 6, 8)))
    assert "time series" in get_error_message(write_enhanced_ct(tmp_path / "a.dcm", voxels, [0, 2, 0, 2]))
    assert "own scaling" in get_error_message(
        write_enhanced_ct(tmp_path / "a.dcm", voxels, [0, 2, 4, 6], [1, 1, 2, 1])
    )


def test_slices_from_a_tilted_gantry_are_placed_by_their_positions(tmp_path):
    voxels = np.zeros((8, 12, 12), np.int16)
    voxels[6, 5, 4] = 1000
    write_dicom_series(
        create_oblique_image(voxels, (1, 1, 2), (0, 0, 0), (0, 0, 0)), tmp_path, shear=(0, 1, 0)
    )
    image = read_volume(tmp_path)
    brightest = np.argwhere(get_voxels(image) == 1000)[0][::-1]
    assert image.TransformIndexToPhysicalPoint(brightest.tolist()) == pytest.approx((4, 5 + 6, 12))


@pytest.mark.parametrize(
    "heights",
    [[10, 12, 14, 16], [16, 14, 12, 10], [10, 12, 13, 17], [10, 12.5, 14, 19]],
    ids=["ascending", "descending", "uneven", "incommensurate"],
)
@pytest.mark.parametrize("absolute_offsets", [False, True])
def test_a_dose_is_read_in_gray_at_its_frame_positions(tmp_path, heights, absolute_offsets):
    heights = np.array(heights, float)
    gray = np.broadcast_to(3 * heights[:, None, None], (4, 5, 6))
    offsets = heights if absolute_offsets else heights - heights[0]
    dose = read_volume(write_dose(tmp_path / "dose.dcm", gray, heights[0], offsets))
    for z in (10, 11.3, 13, 16):
        assert dose.EvaluateAtPhysicalPoint((-3, 10, z)) == pytest.approx(3 * z, abs=0.01)
    assert (dose.GetOrigin()[:2], dose.GetSpacing()[:2]) == ((-5, 7), (2, 3))
    assert not is_label_map(dose)


def test_the_doses_of_one_series_are_listed_separately(tmp_path):
    for beam in (1, 2):
        write_dose(tmp_path / f"beam{beam}.dcm", np.full((3, 4, 4), beam), 0, [0, 2, 4])
    assert "beam1.dcm (RTDOSE" in get_error_message(tmp_path)
    np.testing.assert_allclose(get_voxels(read_volume(tmp_path / "beam2.dcm")), 2)


def test_a_modality_lookup_table_is_applied(tmp_path):
    stored = np.arange(12, dtype=np.uint16).reshape(1, 3, 4)
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [12, 0, 16])
    table.add_new("LUTData", "US", [value**2 for value in range(12)])
    dataset = create_dataset(pydicom.uid.ComputedRadiographyImageStorage, stored, ModalityLUTSequence=[table])
    image = read_volume(write_dataset(dataset, tmp_path / "a.dcm"))
    np.testing.assert_array_equal(get_voxels(image), stored**2)


def test_slices_with_their_own_scaling_keep_their_values(tmp_path):
    files = write_dicom_series(create_noise_image(), tmp_path)
    dataset = pydicom.dcmread(files[3])
    dataset.RescaleSlope = 0.25
    dataset.save_as(files[3])
    expected = get_voxels(create_noise_image()).astype(float)
    expected[3] /= 4
    np.testing.assert_array_equal(get_voxels(read_volume(tmp_path)), expected)


@pytest.mark.parametrize("syntax", ["ImplicitVRLittleEndian", "DeflatedExplicitVRLittleEndian"])
def test_other_transfer_syntaxes_are_read(tmp_path, syntax):
    for file in write_dicom_series(create_noise_image(), tmp_path):
        dataset = pydicom.dcmread(file)
        dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
        dataset.save_as(file)
    assert_same_volume(read_volume(tmp_path), create_noise_image())


@pytest.mark.parametrize(
    ("sop_class", "attributes", "expected"),
    [
        ("RTStructureSetStorage", {"Modality": "RTSTRUCT"}, "RTSTRUCT"),
        ("SpatialRegistrationStorage", {"Modality": "REG"}, "spatial registration"),
        ("MRSpectroscopyStorage", {"Modality": "MR"}, "MR Spectroscopy"),
        (
            "SegmentationStorage",
            {
                "voxels": np.ones((4, 4, 4), np.uint8),
                "SegmentSequence": [pydicom.Dataset(), pydicom.Dataset()],
            },
            "segmentation (SEG) of 2 segments",
        ),
        (
            "XRayAngiographicImageStorage",
            {"voxels": np.ones((5, 4, 4), np.uint8), "FrameIncrementPointer": 0x0018_1063, "FrameTime": 33},
            "time series of 5 frames",
        ),
    ],
)
def test_an_unsupported_object_is_named(tmp_path, sop_class, attributes, expected):
    file = write_dataset(create_dataset(getattr(pydicom.uid, sop_class), **attributes), tmp_path / "a.dcm")
    for source in (file, tmp_path):
        assert expected in get_error_message(source)


@pytest.mark.parametrize(
    ("image_type", "expected"), [("ORIGINAL\\PRIMARY", False), ("DERIVED\\SECONDARY", True)]
)
def test_only_a_derived_series_can_be_a_label_map(tmp_path, image_type, expected):
    write_dicom_series(
        sitk.Cast(create_noise_image() > 60, sitk.sitkInt16), tmp_path, extra_tags={"0008|0008": image_type}
    )
    assert is_label_map(read_volume(tmp_path)) == expected


def test_reading_a_nifti_imports_neither_pydicom_nor_scipy(tmp_path):
    script = (
        "import sys; from isareg.io.images import read_volume; read_volume(sys.argv[1]); "
        "print([name for name in ('pydicom', 'scipy') if name in sys.modules])"
    )
    path = write_file(create_noise_image(), tmp_path / "a.nii.gz")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script, path], env=environment).strip() == b"[]"
