"""Measures `isareg motion` on series with known rigid motion, beside ANTsPy's `motion_correction`.

python Testing/Benchmarks/motion.py DATA [copies] [small] [large] [--peer-python PYTHON] [--threads N]

copies: frame 0 of DATA/dicom/mr_ge_epi_4d (64 x 64 x 15), then 19 copies of it with known motion.
small: the 10 frames of that series, then a moved copy of each. The head turns by up to 53 degrees, also
    between the slices of frames 2 and 4, which therefore have no single rigid motion.
large: 40 moved, noisy copies of DATA/contrasts' T2 volume, at 2.2 mm (96 x 96 x 64).

Each tool registers all frames to frame 0. The error of a frame is the mean distance over the head between
the known motion and the one that the tool finds relative to the frame's unmoved original.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np


def create_random_motion(random, centre):
    """Up to 3 mm along and 3 degrees about each axis."""
    import SimpleITK as sitk

    return sitk.Euler3DTransform(centre, *np.radians(random.uniform(-3, 3, 3)), random.uniform(-3, 3, 3))


def create_small_series(data, random, original_count=10):
    """Returns the frames, and (original index, moved index, motion) for each moved frame."""
    import SimpleITK as sitk

    from isareg.data.grid import Grid
    from isareg.io.series import open_series
    from isareg.spatial.resampling import resample_image

    frames = list(open_series(data / "dicom/mr_ge_epi_4d").read_frames())[:original_count]
    grid, moved_frames = Grid.from_image(frames[0]), []
    for index in range(original_count, 20):
        original, motion = index % original_count, create_random_motion(random, grid.centre)
        frames.append(resample_image(frames[original], grid, sitk.Transform(motion.GetInverse()), "cubic", 0))
        moved_frames.append((original, index, motion))
    return frames, moved_frames


def create_large_series(data, random):
    import SimpleITK as sitk

    from isareg.data.grid import Grid
    from isareg.io.images import read_volume
    from isareg.spatial.resampling import resample_image

    source = read_volume(next(path for path in (data / "contrasts").iterdir() if "t2" in path.name.lower()))
    source = sitk.SmoothingRecursiveGaussian(sitk.Cast(source, sitk.sitkFloat32), 0.9)
    source = sitk.RescaleIntensity(source, 0, 2000)
    coarse, shape = Grid.from_image(source).with_spacing(2.2), np.array([64, 96, 96])
    grid = coarse.get_sublattice((coarse.shape - shape) / 2, 1, shape)
    motions = [sitk.Euler3DTransform(), *(create_random_motion(random, grid.centre) for _ in range(39))]
    frames = []
    for motion in motions:
        voxels = sitk.GetArrayFromImage(resample_image(source, grid, motion.GetInverse()))
        frames.append(grid.to_image(np.abs(voxels + random.normal(0, 20, shape)).astype(np.int16)))
    return frames, [(0, index, motion) for index, motion in enumerate(motions) if index]


def run_isareg(series, output):
    """Returns a function that does the timed work, and one that turns its result into matrices (4, 4)."""
    import isareg.core.motion  # noqa: F401 (imported outside the timed part)
    from isareg.cohort.motion import correct_motion

    return lambda: correct_motion(series, output), lambda result: result.matrices


def run_ants(series, output):
    import ants

    def correct_motion():
        image = ants.image_read(series)
        result = ants.motion_correction(image, ants.slice_image(image, 3, 0), outprefix=f"{output}-")
        ants.image_write(result["motion_corrected"], output)
        return result

    def read_matrix(paths):
        transform = ants.read_transform(paths[0])
        origin, *axes = (np.array(transform.apply_to_point(point)) for point in np.eye(4, 3, -1).tolist())
        return np.vstack([np.column_stack([*(axis - origin for axis in axes), origin]), [0, 0, 0, 1]])

    return correct_motion, lambda result: [read_matrix(paths) for paths in result["motion_parameters"]]


TOOLS = {"isareg": run_isareg, "ants": run_ants}


def run_worker(tool, series, output):
    """Runs in the tool's own process, and writes the matrices and the time without imports."""
    correct_motion, get_matrices = TOOLS[tool](series, output)
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = correct_motion()
    times = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    record = {"times": times, "matrices": np.array(get_matrices(result)).tolist()}
    Path(f"{output}.json").write_text(json.dumps(record))


def measure_tool(tool, python, series, thread_count):
    """Returns the matrices, and a description of the times."""
    output = series.with_name(f"{tool}.nii.gz")
    names = ("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "OMP_NUM_THREADS")
    environment = os.environ | dict.fromkeys(names, str(thread_count))
    start_time = time.perf_counter()
    process = subprocess.Popen([python, __file__, "--worker", tool, series, output], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    assert status == 0, tool
    record = json.loads(Path(f"{output}.json").read_text())
    warm_seconds, warm_cpu_seconds = record["times"]
    return np.array(record["matrices"]), (
        f"whole process {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} CPU s), "
        f"without imports {warm_seconds:.1f} s ({warm_cpu_seconds:.1f} CPU s)"
    )


def compute_errors(matrices, frame, moved_frames):
    import SimpleITK as sitk

    from isareg.data.grid import Grid, transform_points
    from isareg.spatial.composition import compute_affine_matrix

    voxels = sitk.GetArrayFromImage(frame)
    points = Grid.from_image(frame).to_points(np.argwhere(voxels > voxels.mean()))
    errors = []
    for original, moved, motion in moved_frames:
        expected = transform_points(compute_affine_matrix(motion) @ matrices[original], points)
        errors.append(np.linalg.norm(transform_points(matrices[moved], points) - expected, axis=1).mean())
    return np.array(errors)


def main():
    import SimpleITK as sitk

    cases = {
        "copies": partial(create_small_series, original_count=1),
        "small": create_small_series,
        "large": create_large_series,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", metavar="copies|small|large")
    parser.add_argument("--peer-python", help="A Python with antspyx. Without it only isareg runs.")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    pythons = {"isareg": sys.executable} | ({"ants": args.peer_python} if args.peer_python else {})
    for name in args.cases or cases:
        frames, moved_frames = cases[name](args.data, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as directory:
            sitk.WriteImage(sitk.JoinSeries(frames), series := Path(directory, "series.nii.gz"))
            for tool, python in pythons.items():
                matrices, times = measure_tool(tool, python, series, args.threads)
                errors = compute_errors(matrices, frames[0], moved_frames)
                accuracy = f"median error {np.median(errors):.3f} mm, at most {errors.max():.3f} mm"
                print(f"{name}, {tool}: {accuracy}; {times}")
                print(f"  by frame: {' '.join(f'{error:.2f}' for error in errors)}")


if __name__ == "__main__":
    run_worker(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main()
