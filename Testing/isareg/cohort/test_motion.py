"""`isareg motion` recovers known motion."""

import tracemalloc
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from isareg import IsaregError
from isareg.cohort.motion import alignment, correct_motion
from isareg.cohort.motion.runner import FrameJob, FrameMotion, add_checkpoints, align_frame
from isareg.data.grid import Grid, transform_points
from isareg.data.mapping import Field, Mapping
from isareg.demo.pair import get_brain_path
from isareg.events import Progress
from isareg.spatial.composition import map_points
from samples import create_oblique_image, create_sinusoidal_transform, get_voxels, run_command, write_file

# Translations in millimetres, then rotations in radians.
PARAMETERS = np.array(
    [
        [0] * 6,
        [0.3, -0.2, 0.4, 0.004, 0, -0.003],
        [-2, 3, 1.5, -0.04, 0.03, 0.05],
        [9, -7, 5, 0.15, -0.1, 0.3],
    ]
)


@pytest.fixture(scope="module")
def brain():
    """An oblique brain at 2 mm."""
    image = sitk.BinShrink(sitk.ReadImage(get_brain_path(), sitk.sitkFloat32), [2] * 3)
    voxels = get_voxels(sitk.RescaleIntensity(sitk.SmoothingRecursiveGaussian(image, 1.5), 0, 1000))
    return create_oblique_image(voxels, (2, 2, 2), (0.2, -0.1, 0.3))


@pytest.fixture(scope="module")
def grid(brain):
    """A slab of thick slices that cuts the brain off at both ends."""
    return Grid.from_image(brain).get_sublattice((20, 0, 0), (2.5, 2, 2), (18, 58, 49))


def create_matrix(parameters, centre):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", parameters[3:]).as_matrix()
    matrix[:3, 3] = centre + parameters[:3] - matrix[:3, :3] @ centre
    return matrix


@pytest.fixture(scope="module")
def frames(brain, grid):
    """The moving head as the scanner's fixed `grid` samples it, with noise."""
    noise = np.random.default_rng(0).normal(0, 10, (len(PARAMETERS), *grid.shape))
    frames = []
    for parameters, frame_noise in zip(PARAMETERS, noise, strict=True):
        moved = Grid.from_image(brain).apply_matrix(create_matrix(parameters, grid.centre))
        sampled = sitk.Resample(moved.to_image(get_voxels(brain)), grid.to_image(frame_noise))
        frames.append(grid.to_image(np.abs(get_voxels(sampled) + frame_noise).astype(np.int16)))
    return frames


def compute_errors(matrices, grid, reference_index=0):
    """For each frame, the mean distance in millimetres from the known motion, near the grid's centre."""
    points = (grid.corners + grid.centre) / 2
    known = np.array([create_matrix(parameters, grid.centre) for parameters in PARAMETERS])
    expected = known @ np.linalg.inv(known[reference_index])
    differences = [transform_points(a - b, points) for a, b in zip(matrices, expected, strict=False)]
    return np.linalg.norm(differences, axis=2).mean(axis=1)


def test_the_command_writes_the_series_the_parameters_and_a_plot(frames, grid, tmp_path):
    image = nib.load(write_file(sitk.JoinSeries(frames, 0, 2.5), tmp_path / "plain.nii"))
    image.header.set_dim_info(slice=2)
    image.header["slice_code"], image.header["slice_duration"] = 3, 0.125
    nib.save(image, source := tmp_path / "a.nii.gz")
    options = ("--output", tmp_path / "b.nii.gz", "--parameters", tmp_path / "b.tsv")
    *events, finished = run_command("motion", source, *options, "--transforms", tmp_path / "transforms")
    assert [event.fraction for event in events if isinstance(event, Progress)] == [0, 0.25, 0.5, 0.75, 1]
    assert (finished.result["frames"], finished.result["doubtful_frames"]) == (4, [])

    table = np.genfromtxt(tmp_path / "b.tsv", delimiter="\t", names=True)
    assert " ".join(table.dtype.names) == "trans_x trans_y trans_z rot_x rot_y rot_z framewise_displacement"
    values, scale = np.array(table.tolist()), np.repeat([1, 50], 3)
    np.testing.assert_allclose(values[:, :6] * scale, PARAMETERS * scale, atol=0.1)
    np.testing.assert_allclose(values[:, 6], [0, *np.abs(np.diff(PARAMETERS, axis=0)) @ scale], atol=0.3)
    assert len(ElementTree.parse(tmp_path / "b.svg").findall(".//{*}polyline")) == 7
    transform = sitk.ReadTransform(str(tmp_path / "transforms/frame-0003.h5"))
    np.testing.assert_allclose(
        transform.TransformPoint(grid.centre), grid.centre + PARAMETERS[3, :3], atol=0.1
    )

    output = nib.load(tmp_path / "b.nii.gz")
    for field in ("dim", "datatype", "xyzt_units", "dim_info", "slice_code", "slice_duration", "srow_x"):
        np.testing.assert_array_equal(output.header[field], image.header[field])
    assert output.header.get_zooms() == image.header.get_zooms()
    np.testing.assert_array_equal(output.dataobj[..., 0], image.dataobj[..., 0])
    before, after = (np.std(series.dataobj[:, :, 7:11], axis=3).mean() for series in (image, output))
    assert after < before / 3


@pytest.mark.parametrize("reference", [0, 2, "mean"])
def test_motion_is_recovered_relative_to_the_reference(reference, frames, grid):
    result = correct_motion(sitk.JoinSeries(frames), reference=reference)
    assert compute_errors(result.matrices, grid, 2 if reference == "mean" else reference).max() < 0.2
    assert result.corrected.GetSize() == (*frames[0].GetSize(), 4)


def test_shading_enhancement_and_nan_do_not_bias_the_motion(frames, grid):
    voxels = np.array([get_voxels(frame) for frame in frames[:3]], np.float32)
    voxels[1] = 2000 - voxels[1] * np.linspace(0.6, 1.4, grid.shape[2])
    voxels[2, 6:12, 20:32, 12:22] *= 2.5
    voxels[2, 3, 30, 30] = np.nan
    result = correct_motion(sitk.JoinSeries([grid.to_image(frame) for frame in voxels]))
    assert compute_errors(result.matrices, grid).max() < 0.2
    assert not result.doubtful_frames


def test_a_single_slice_moves_within_its_plane(frames):
    plane = sitk.Cast(frames[0][:, :, 9:10], sitk.sitkFloat32)
    grid = Grid.from_image(plane)
    normal = grid.matrix[:3, 0] / grid.spacing[0]
    motion = sitk.VersorRigid3DTransform(normal, 0.05, 0.4 * grid.matrix[:3, 1], grid.centre)
    result = correct_motion(sitk.JoinSeries([plane, sitk.Resample(plane, motion.GetInverse())]))
    actual = transform_points(result.matrices[1], grid.corners)
    np.testing.assert_allclose(actual, map_points(motion, grid.corners), atol=0.2)


def test_frames_that_cannot_be_registered_are_named(frames, grid, tmp_path):
    noise = grid.to_image(np.random.default_rng(0).integers(0, 1000, grid.shape, np.int16))
    source = write_file(sitk.JoinSeries([frames[0], frames[0] * 0, frames[1], noise]), tmp_path / "a.nrrd")
    finished = run_command("motion", source, "--output", tmp_path / "b.nrrd", "--plot", tmp_path / "b.svg")[
        -1
    ]
    assert "probably failed to register: 1, 3." in finished.summary
    assert "doubtful" in (tmp_path / "b.svg").read_text()


def test_deformable_stages_follow_a_warp(frames, tmp_path):
    fixed = sitk.BinShrink(frames[0], (2, 2, 1))
    warped = sitk.Resample(fixed, create_sinusoidal_transform(sitk.Image(fixed), size=3, angle=0))
    series = nib.load(write_file(sitk.JoinSeries([fixed, warped]), tmp_path / "a.nii"))
    residuals = []
    for stages in (("rigid",), ("rigid", "deformable")):
        corrected = correct_motion(series, stages=stages, preset="fast", transforms=tmp_path).corrected
        residuals.append(np.abs(np.diff(corrected.get_fdata()[:, :, 2:-2])).mean())
    assert residuals[1] < 0.95 * residuals[0]
    assert not sitk.ReadTransform(str(tmp_path / "frame-0001.h5")).IsLinear()


def test_memory_does_not_grow_with_the_frame_count(frames, tmp_path):
    frame = sitk.Cast(frames[0][::2, ::2, ::2], sitk.sitkFloat64)
    peaks = []
    for frame_count in (4, 4, 44):  # the first run imports modules
        source = write_file(sitk.JoinSeries([frame] * frame_count), tmp_path / "a.nii.gz")
        tracemalloc.start()
        correct_motion(source, tmp_path / "b.nii.gz", jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20 * get_voxels(frame).nbytes


def test_an_exception_in_the_callback_cancels_and_leaves_no_file(frames, tmp_path):
    def cancel(_stage, fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        correct_motion(
            sitk.JoinSeries(frames), tmp_path / "a.nii.gz", transforms=tmp_path, on_progress=cancel
        )
    assert not list(tmp_path.iterdir())


def test_a_work_directory_resumes_and_never_serves_other_inputs(frames, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(alignment, "align_frame", lambda *args: calls.append(args) or align_frame(*args))

    def count_registrations(*indices, **arguments):
        calls.clear()
        series = sitk.JoinSeries([frames[index] for index in indices])
        return correct_motion(series, work_dir=tmp_path / "work", **arguments).matrices, len(calls)

    expected, _ = count_registrations(0, 1)
    matrices, count = count_registrations(0, 2, 1)
    assert count == 1
    np.testing.assert_array_equal(matrices[2], expected[1])
    assert count_registrations(2, 1)[1] == 1
    for path in (tmp_path / "work").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert [count_registrations(0, 1)[1] for _ in range(2)] == [1, 0]


def test_a_checkpoint_restores_a_field_and_the_verdict(frames, grid, tmp_path):
    vectors = np.random.default_rng(0).random((*grid.shape, 3), np.float32)
    results = [FrameMotion(Mapping(np.diag([2.0, 1, 1, 1]), Field(vectors, grid)), True)]
    align = add_checkpoints(lambda _frame: results.pop(), FrameJob(None, None, None, "key", "1"), tmp_path)
    expected, actual = (align(frames[0]) for _ in range(2))
    assert actual.is_doubtful
    points = (grid.corners + grid.centre) / 2
    np.testing.assert_array_equal(*(map_points(m.mapping.to_transform(), points) for m in (actual, expected)))


def test_a_cluster_gives_the_local_result(frames, tmp_path):
    distributed = pytest.importorskip("distributed")
    series = sitk.JoinSeries(frames[:3])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **options) as local:
        actual = correct_motion(series, scheduler=local.scheduler_address)
        assert local.scheduler.task_prefixes["align_frame"].state_counts["memory"] == 2
    np.testing.assert_allclose(actual.matrices, correct_motion(series).matrices, atol=1e-9)


def test_the_default_plot_replaces_only_an_earlier_plot(frames, tmp_path):
    series = sitk.JoinSeries(frames[:2])
    for _ in range(2):
        correct_motion(series, parameters=tmp_path / "a.tsv")
    (tmp_path / "a.svg").write_text("<svg/>")
    with pytest.raises(IsaregError, match="the plot would replace this file"):
        correct_motion(series, parameters=tmp_path / "a.tsv")
    assert (tmp_path / "a.svg").read_text() == "<svg/>"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": 3}, "frame index from 0 to 2, not 3"),
        ({"reference": "median"}, "must be 'mean' or a frame index"),
        ({"reference": 2}, "frame 2 is constant"),
        ({"output": "a.nii"}, "this is an input"),
        ({"output": "b.mha"}, "must end in"),
        ({"parameters": "b.csv"}, "must end in .tsv"),
        ({"transforms": "."}, "transforms of a longer series"),
        ({"jobs": 0}, "jobs must be a positive integer"),
        ({"series": "volume.nii"}, "one volume, not a 4D series"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(sitk.JoinSeries([*frames[:2], frames[0] * 0]), "a.nii")
    write_file(frames[0], "volume.nii")
    (tmp_path / "frame-0003.h5").touch()
    with pytest.raises(IsaregError, match=message):
        correct_motion(**{"series": "a.nii"} | arguments)
