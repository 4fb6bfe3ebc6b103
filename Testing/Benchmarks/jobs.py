"""Measures volume change, `compose` and arrays in memory, on a small and a large volume with a known warp.

python Testing/Benchmarks/jobs.py DATA [--suites hippocampus brains] [--preset NAME]

The subject is the suite's first image, with its own labels. The template is that image and those labels
under a smooth warp. A region's error is its volume from the Jacobian against that of the subject's label.
The template's labels are sampled up to four times finer than its voxels, to leave out counting errors.
"""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pages import create_parser, format_table, publish_table
from processes import measure_isareg

import isareg
from isareg.api.ground_truth import read_label_map
from isareg.data.grid import Grid
from isareg.io.transforms import read_transform
from isareg.metrics.volumes import measure_volume_changes
from isareg.spatial.resampling import coarsen_grid, resample_image
from isareg.spatial.slabs import crop_grid, find_bounding_box

SUITES = ("hippocampus", "brains")
MAX_FINE_VOXELS = 15_000_000
COMMANDS = {
    "`evaluate --log-jacobian --volume-change`": (
        "evaluate template.nrrd --transform transform.h5 --template-labels labels.nrrd "
        "--log-jacobian log.nrrd --volume-change change.csv"
    ),
    "`compose --invert`": "compose transform.h5 --invert --output inverse.h5",
    "`compose` of both, as one field": (
        "compose transform.h5 inverse.h5 --reference template.nrrd --output field.nrrd"
    ),
}


def create_known_warp(grid):
    """Stretches each axis by up to 20 %, with the smallest extent as the wavelength."""
    nodes = grid.with_spacing(2 * grid.spacing).pad(2)
    points = nodes.to_points(np.moveaxis(np.indices(nodes.shape), 0, -1)) - grid.centre
    wave_number = 2 * np.pi / grid.extent.min()
    return sitk.DisplacementFieldTransform(nodes.to_image(0.2 / wave_number * np.sin(wave_number * points)))


def describe_volume_errors(changes):
    errors = np.abs(
        [100 * (change.jacobian_volume_mm3 / change.subject_volume_mm3 - 1) for change in changes]
    )
    within = f"{np.sum(errors < 1)} of {len(errors)} within 1 %"
    return f"median {np.median(errors):.1f} %, at most {errors.max():.1f} %, {within}"


def measure_command(command, directory):
    def get_cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_seconds = get_cpu_seconds()
    _, gigabytes = measure_isareg(command.split(), directory)
    return f"{get_cpu_seconds() - start_seconds:.1f} CPU s, {gigabytes:.1f} GB"


def measure_arrays(subject, transform):
    """Times `isareg.apply` in this process, for a SimpleITK image and for its voxels in an ArrayImage."""
    lps_matrix = Grid.from_image(subject).matrix[:, [2, 1, 0, 3]]
    array = isareg.ArrayImage(sitk.GetArrayFromImage(subject).T, np.diag([-1, -1, 1, 1]) @ lps_matrix)
    cells = {}
    isareg.apply(subject, transform, subject)  # imports modules
    for name, image in (("a SimpleITK image", subject), ("a NumPy array", array)):
        start_seconds = time.process_time()
        isareg.apply(image, transform, image)
        cells[f"`isareg.apply` of {name}"] = f"{time.process_time() - start_seconds:.2f} CPU s"
    return cells


def measure_jobs(path, preset, directory):
    subject = sitk.ReadImage(path)
    subject_labels = read_label_map(path.with_name(path.name.replace(".nii", "_labels.nii")), "labels")
    grid = Grid.from_image(subject)
    warp = create_known_warp(grid)
    template, labels = (
        resample_image(subject, grid, warp),
        resample_image(subject_labels, grid, warp, "nearest", 0),
    )
    sitk.WriteImage(template, directory / "template.nrrd")
    sitk.WriteImage(labels, directory / "labels.nrrd")
    isareg.register(template, subject, preset=preset, device="cpu").save(transform=directory / "transform.h5")
    transform = read_transform(directory / "transform.h5")
    cells = {"Voxels": "×".join(map(str, subject.GetSize()))}
    box, _ = crop_grid(grid, find_bounding_box(sitk.GetArrayViewFromImage(labels)))
    fine_grid = coarsen_grid(box.with_spacing(box.spacing / 4), MAX_FINE_VOXELS)
    fine_labels = resample_image(subject_labels, fine_grid, warp, "nearest", 0)
    for name, candidate, regions in (
        ("no transform", sitk.AffineTransform(3), fine_labels),
        ("the known warp", warp, fine_labels),
        ("the registration", transform, fine_labels),
        ("the known warp, with labels on the template's own voxels", warp, labels),
    ):
        changes = measure_volume_changes(candidate, regions, subject_labels)
        cells[f"Volume error of {name}"] = describe_volume_errors(changes)
    cells |= {name: measure_command(command, directory) for name, command in COMMANDS.items()}
    return cells | measure_arrays(subject, transform)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--preset", default=isareg.Options.preset)
    args, columns = parser.parse_args(), []
    for suite in args.suites:
        path = min(path for path in (args.data / suite).glob("*.nii.gz") if "_labels" not in path.name)
        with tempfile.TemporaryDirectory() as directory:
            columns.append(measure_jobs(path, args.preset, Path(directory)))
        print(suite, columns[-1], flush=True)
    rows = [[name, *(cells[name] for cells in columns)] for name in columns[0]]
    publish_table("jobs", format_table(["", *args.suites], rows), args.output / "benchmarks.md")


if __name__ == "__main__":
    main()
