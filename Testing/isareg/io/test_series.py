"""4D files are read and written one frame at a time, and keep their timing."""

import gzip
import shutil
import zlib

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread

import isareg
from dicoms import create_item, write_enhanced_ct
from isareg import IsaregError
from isareg.data.series import Timing
from isareg.io import compression, nrrd
from isareg.io.series import open_series
from samples import (
    assert_same_volume,
    create_block_labels,
    create_noise_image,
    create_sinusoidal_transform,
    get_voxels,
    run_command,
    write_dicom_series,
    write_file,
)

FRAMES = [create_noise_image(seed=seed) for seed in range(3)]
VOXELS = np.array([get_voxels(frame) for frame in FRAMES])


def assert_same_frames(path, expected=FRAMES):
    series = open_series(path)
    assert series.frame_count == len(expected)
    for actual, frame in zip(series.read_frames(), expected, strict=True):
        assert_same_volume(actual, frame)
    return series.timing


def run_apply(source, output, transform=None, reference=FRAMES[0]):
    """Returns the last event of `isareg apply`."""
    transform_path = write_file(transform or sitk.AffineTransform(3), output.with_name("transform.h5"))
    reference_path = write_file(reference, output.with_name("reference.nrrd"))
    options = ("--transform", transform_path, "--reference", reference_path, "--output", output)
    return run_command("apply", source, *options)[-1]


def write_sequence(path, axis, index_lines, encoding="raw"):
    """Writes FRAMES as Slicer does, in RAS space, with the frames along `axis`: 0 before 5.10, then 3."""
    axes = (np.reshape(FRAMES[0].GetDirection(), (3, 3)) * FRAMES[0].GetSpacing()).T * [-1, -1, 1]
    per_axis = {
        "sizes": ([*map(str, FRAMES[0].GetSize())], "3"),
        "space directions": ([f"({x}, {y}, {z})" for x, y, z in axes], "none"),
        "kinds": (["domain"] * 3, "list"),
        "labels": (['""'] * 3, '"delay"'),
        "units": (['""'] * 3, '"ms"'),
    }
    lines = [
        "NRRD0005",
        "# a comment: ignored",
        "type: short",
        "dimension: 4",
        "space: right-anterior-superior",
    ]
    lines += [
        f"{key}: {' '.join([*rest[:axis], own, *rest[axis:]])}" for key, (rest, own) in per_axis.items()
    ]
    lines += ["endian: big", f"encoding: {encoding}", "space origin: (40,-25,110)", *index_lines, "", ""]
    data = (VOXELS if axis else np.moveaxis(VOXELS, 0, -1)).astype(">i2").tobytes()
    path.write_bytes("\n".join(lines).encode() + (gzip.compress(data) if encoding == "gzip" else data))
    return path


def write_dicom_frames(directory, tags_by_frame):
    """Writes FRAMES as one series, whose file names are not in the order of the frames."""
    for index, (frame, tags) in enumerate(zip(FRAMES, tags_by_frame, strict=True)):
        all_tags = {"0020|000e": "2.25.7", "0008|0060": "MR", "0018|0050": "2.5"} | tags
        write_dicom_series(frame, directory, series=(2, 9, 1)[index], extra_tags=all_tags)
    return directory


@pytest.mark.parametrize("input_name", ["a.nii", "a.NII.GZ", "a.hdr", "a.nrrd", "a.nhdr", "a.mha"])
@pytest.mark.parametrize("output_name", ["b.nii.gz", "b.nrrd"])
def test_apply_transforms_every_frame_and_keeps_the_timing(input_name, output_name, tmp_path):
    sitk.WriteImage(sitk.JoinSeries(FRAMES, 0, 2.5), tmp_path / input_name.lower(), useCompression=True)
    source = (tmp_path / input_name.lower()).rename(tmp_path / input_name)
    reference = create_noise_image((8, 9, 10))
    transform = create_sinusoidal_transform(reference)
    event = run_apply(source, tmp_path / output_name, transform, reference)
    assert event.summary.endswith("(3 frames, image, linear interpolation)")
    for output in (sitk.ReadImage(tmp_path / output_name), isareg.apply(source, transform, reference)):
        assert (output.GetSpacing()[3], output.GetPixelID()) == (2.5, sitk.sitkInt16)
        for index, frame in enumerate(FRAMES):
            expected = get_voxels(isareg.apply(frame, transform, reference))
            np.testing.assert_allclose(get_voxels(output[..., index]), expected, atol=1)
        assert_same_volume(output[..., 0] * 0, reference * 0)


def test_nifti_timing_keeps_its_unit_and_offset(tmp_path):
    image = nib.Nifti1Image(VOXELS.T.astype(">i2"), np.eye(4), nib.Nifti1Header(endianness=">"), dtype="i2")
    image.header.set_zooms((1, 1, 1, 800))
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_slope_inter(0.5, 1)
    image.header["toffset"] = 400
    nib.save(image, source := tmp_path / "a.nii.gz")
    for name in ("b.nii", "b.nrrd", "b.seq.nrrd"):
        run_apply(source, tmp_path / name, reference=sitk.ReadImage(source)[..., 0])
    output = nib.load(tmp_path / "b.nii")
    assert (output.header.get_zooms()[3], output.header["toffset"]) == (800, 400)
    assert output.header.get_xyzt_units() == ("mm", "msec")
    np.testing.assert_allclose(output.get_fdata(), nib.load(source).get_fdata())
    assert open_series(tmp_path / "b.nrrd").timing == Timing(0.4, 0.8, "s")
    assert open_series(tmp_path / "b.seq.nrrd").timing == Timing(400, 800, "ms", ("400", "1200", "2000"))


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize("encoding", ["raw", "gzip"])
@pytest.mark.parametrize("values", ["0 10 45.5", "rest stress%201 late"])
def test_a_slicer_sequence_keeps_its_index_values(axis, encoding, values, tmp_path, monkeypatch):
    monkeypatch.setattr(nrrd, "_TRANSPOSE_BUFFER_BYTES", 1000)
    source = write_sequence(tmp_path / "a.seq.nrrd", axis, [f"axis {axis} index values:={values}"], encoding)
    timing = assert_same_frames(source)
    run_apply(source, tmp_path / "b.nrrd")
    assert assert_same_frames(tmp_path / "b.nrrd") == timing
    assert (timing.index_name, timing.unit) == ("delay", "ms")
    assert sitk.ReadImage(tmp_path / "b.nrrd")["axis 3 index values"] == values
    assert "not evenly timed" in run_apply(source, tmp_path / "b.nii").message


def test_evenly_timed_index_values_become_a_nifti_interval(tmp_path):
    lines = ["MultiVolume.FrameLabels:=100,150,200", "MultiVolume.FrameIdentifyingDICOMTagUnits:=ms"]
    run_apply(write_sequence(tmp_path / "a.nrrd", 0, lines), tmp_path / "b.nii")
    assert assert_same_frames(tmp_path / "b.nii") == Timing(100, 50, "ms")


def test_an_oversized_frame_is_rejected_from_the_header(tmp_path):
    source = write_sequence(tmp_path / "a.nrrd", 3, ["sizes: 9000 9000 9000 3"])
    with pytest.raises(IsaregError, match="over the limit"):
        open_series(source)


def test_diffusion_gradients_are_not_silently_dropped(tmp_path):
    source = write_sequence(tmp_path / "a.nrrd", 0, ["DWMRI_b-value:=1000"])
    assert "diffusion-weighted" in run_apply(source, tmp_path / "b.nrrd").message


@pytest.mark.parametrize(
    ("tags_by_frame", "expected"),
    [
        ([{"0018|1060": delay} for delay in ("0", "40", "80")], Timing(0, 0.04, "s")),
        (
            [{"0008|0032": time, "0018|0080": "2000"} for time in ("115958.0025", "120000", "120001.9975")],
            Timing(0, 2, "s"),
        ),
        ([{"0020|0100": n, "0018|0080": "1500", "0018|0020": "EP\\GR"} for n in "123"], Timing(0, 1.5, "s")),
        ([{"0020|0013": n, "0018|0080": "4", "0018|0020": "GR"} for n in ("8", "9", "10")], Timing()),
        (
            [
                {"0008|0022": day, "0008|0032": time}
                for day, time in zip(
                    ("20200101", "20200102", "20200102"), ("235950", "000000", "000100"), strict=True
                )
            ],
            Timing(unit="s", index_values=("0", "10", "70"), is_uniform=False),
        ),
    ],
    ids=["cine", "time stamps", "echo-planar", "no timing", "uneven, past midnight"],
)
def test_dicom_frames_are_ordered_and_timed(tags_by_frame, expected, tmp_path):
    source = write_dicom_frames(tmp_path / "dicom", tags_by_frame)
    assert assert_same_frames(source) == expected
    run_apply(next(source.iterdir()), tmp_path / "b.nrrd")
    assert assert_same_frames(tmp_path / "b.nrrd") == expected


def test_dicom_frames_of_different_scaling_share_one_type(tmp_path):
    source = write_dicom_frames(tmp_path / "dicom", [{"0020|0100": n} for n in "123"])
    for path in source.glob("1-*"):
        dataset = dcmread(path)
        dataset.RescaleSlope, dataset.RescaleIntercept, dataset.SOPClassUID = (
            0.25,
            0,
            "1.2.840.10008.5.1.4.1.1.2",
        )
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        dataset.save_as(path)
    run_apply(source, tmp_path / "b.nii")
    np.testing.assert_allclose(nib.load(tmp_path / "b.nii").get_fdata(), VOXELS.T * [1, 1, 0.25], atol=0.01)


@pytest.mark.parametrize("file_count", [1, 3])
def test_enhanced_dicom_frames_are_split_by_position(file_count, tmp_path):
    for number, voxels in enumerate(np.split(VOXELS, file_count)):
        # The slices are stored position by position.
        heights = np.repeat(np.arange(10.0) * 2, len(voxels))
        path = write_enhanced_ct(
            tmp_path / f"{9 - number}.dcm", np.concatenate(voxels.swapaxes(0, 1)), heights
        )
        dataset = dcmread(path)
        for index, group in enumerate(dataset.PerFrameFunctionalGroupsSequence):
            seconds = 10 + 3 * (number + index % len(voxels))
            group.FrameContentSequence = [create_item(FrameAcquisitionDateTime=f"202001011200{seconds}")]
        dataset.save_as(path)
    series = open_series(tmp_path)
    np.testing.assert_array_equal([get_voxels(frame) for frame in series.read_frames()], VOXELS)
    assert (series.timing, series.read_frame(2).GetSpacing()) == (Timing(0, 3, "s"), (1, 1, 2))


def test_echoes_and_copies_are_not_taken_for_time_frames(tmp_path):
    echoes = write_dicom_frames(tmp_path / "echoes", [{"0018|0081": time} for time in ("5", "10", "15")])
    for path in write_dicom_series(FRAMES[0], tmp_path / "copies"):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    for source in (echoes, tmp_path / "copies"):
        with pytest.raises(IsaregError, match="images at each position"):
            open_series(source)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
@pytest.mark.parametrize("lost_bytes", [4, 2000])
def test_a_truncated_series_leaves_no_output(name, lost_bytes, tmp_path):
    sitk.WriteImage(sitk.JoinSeries(FRAMES), source := tmp_path / name, useCompression=True)
    source.write_bytes(source.read_bytes()[:-lost_bytes])
    assert run_apply(source, tmp_path / "b.nii.gz").message.startswith(
        f"{source}: its voxels cannot all be read"
    )
    assert {path.name for path in tmp_path.iterdir()} == {name, "reference.nrrd", "transform.h5"}


def test_a_series_holds_labels_only_if_every_frame_does(tmp_path):
    labels = create_block_labels(FRAMES[0].GetSize()[::-1], np.int16)
    for second, expected in ((labels, "label map, nearest"), (FRAMES[1], "image, linear")):
        source = write_file(sitk.JoinSeries([labels * 0, second]), tmp_path / "a.nii")
        assert run_apply(source, tmp_path / "b.nii").summary == (
            f"Saved {tmp_path / 'b.nii'} (2 frames, {expected} interpolation)"
        )


def test_blocks_that_are_compressed_in_parallel_form_one_gzip_member(tmp_path):
    data = np.random.default_rng(0).integers(0, 50, compression.BLOCK_BYTES * 3 // 2, np.int16)
    compression.write_chunks([b"header", b"", data.data], tmp_path / "a.gz")
    decompressor = zlib.decompressobj(wbits=31)
    assert decompressor.decompress((tmp_path / "a.gz").read_bytes()) == b"header" + data.tobytes()
    assert (decompressor.eof, decompressor.unused_data) == (True, b"")
