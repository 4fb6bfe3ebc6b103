"""Times each command as a whole process, on volumes from tiny to very large, and writes the table.

    python Testing/Benchmarks/commands.py DATA [--against CHECKOUT]

With --against, it only compares `register --output` and `evaluate` on the largest volumes with those of
another checkout, and prints the ratios.
"""

import compileall
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pages import create_parser, format_row, format_table, publish_table
from processes import measure_isareg, measure_process
from suites import create_labelled_case, get_labels_path, list_brains, list_hippocampi

import isareg
from isareg.data.grid import Grid

LARGEST_SHAPE = (600, 512, 512)
COMPARED_COMMANDS = ("with `--output`", "`evaluate`, with labels")


def create_largest(data_directory, work_directory):
    """The two clinical T1 visits in 16 bits, with their intensity classes for labels."""
    paths = [work_directory / "first.nii", work_directory / "second.nii"]
    for visit, path in enumerate(paths, 1):
        image = sitk.ReadImage(data_directory / f"clinical/study{visit}_T1.nii.gz", sitk.sitkFloat32)
        grid = Grid.from_image(image).with_spacing(Grid.from_image(image).extent / LARGEST_SHAPE)
        fine = sitk.Resample(image, grid.to_image(np.zeros(grid.shape, np.uint8)))
        sitk.WriteImage(sitk.Cast(fine, sitk.sitkInt16), path)
        sitk.WriteImage(sitk.OtsuMultipleThresholds(fine, 3), get_labels_path(path))
    return [create_labelled_case(*paths)]


def list_commands(case):
    """In this order, as the later ones read the transform."""
    pair, transform = [case.template, case.subject], ["--transform", "transform.h5"]
    labels = ["--template-labels", case.template_labels, "--subject-labels", case.subject_labels]
    forward = [*transform, "--reference", case.template, "--output", "applied.nrrd"]
    backward = [*transform, "--reverse", "--reference", case.subject, "--output", "applied.nrrd"]
    return {
        "`--help`": ["--help"],
        "`register --transform`": ["register", *pair, *transform],
        "with `--output`": ["register", *pair, *transform, "--output", "registered.nrrd"],
        "with `--inverse`": ["register", *pair, *transform, "--inverse", "inverse.h5"],
        "`apply`": ["apply", case.subject, *forward],
        "`apply --reverse`, on labels": ["apply", case.template_labels, *backward],
        "`evaluate`, with labels": ["evaluate", case.template, *transform, *labels],
        "`features`, of both": ["features", *pair, "--output-dir", "maps"],
    }


def measure_commands(case):
    cells = {}
    with tempfile.TemporaryDirectory() as name:
        for label, arguments in list_commands(case).items():
            cells[label] = "{:.1f} s, {:.1f} GB".format(*measure_isareg(arguments, name))
            print(label, cells[label], flush=True)
        for file in ("transform", "inverse"):
            cells[f"The {file}'s file"] = f"{(Path(name) / f'{file}.h5').stat().st_size / 1e6:.0f} MB"
    return cells


def compare_checkouts(case, other_checkout):
    """Print the seconds and gigabytes of COMPARED_COMMANDS in `other_checkout` and here, with the ratios."""
    import_paths = other_checkout.resolve(strict=True) / "ISARegistration", Path(isareg.__file__).parents[1]
    for path in import_paths:
        if not (path / "isareg").is_dir():
            raise SystemExit(f"{path} does not contain the isareg package.")
        compileall.compile_dir(path / "isareg", quiet=2)  # as an installation does
    measure_process([sys.executable, "-c", "import SimpleITK, torch"], None)  # fills the disk cache
    with tempfile.TemporaryDirectory() as directory:
        for label in COMPARED_COMMANDS:
            command = [sys.executable, "-m", "isareg", *list_commands(case)[label]]
            costs = [
                measure_process(["env", f"PYTHONPATH={path}", *command], directory) for path in import_paths
            ]
            cells = (
                f"{other:.1f} -> {own:.1f} {unit}, {own / other:.2f}×"
                for other, own, unit in zip(*costs, ("s", "GB"), strict=True)
            )
            print(format_row([label, *cells]), flush=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="the root of another checkout")
    args = parser.parse_args()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)

    with tempfile.TemporaryDirectory() as work_directory:
        if args.against:
            compare_checkouts(create_largest(args.data, Path(work_directory))[0], args.against)
            return
        cases = [
            suite(args.data, Path(work_directory))[0]
            for suite in (list_hippocampi, list_brains, create_largest)
        ]
        sizes = ["×".join(map(str, sitk.ReadImage(case.template_labels).GetSize())) for case in cases]
        columns = list(map(measure_commands, cases))
    rows = [[label, *(cells[label] for cells in columns)] for label in columns[0]]
    publish_table("commands", format_table(["Voxels", *sizes], rows), args.output / "benchmarks.md")


if __name__ == "__main__":
    main()
