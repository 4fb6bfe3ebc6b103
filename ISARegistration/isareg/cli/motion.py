"""Correct the motion in a 4D series: register every frame to one frame or to their mean."""

from __future__ import annotations

import argparse

from isareg.cli import arguments
from isareg.cli.apply import add_interpolation
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("series", metavar="SERIES", help="A 4D NIfTI or NRRD file, or a DICOM directory.")
    parser.add_argument(
        "--output",
        required=True,
        metavar="SERIES",
        help="The corrected series: .nii.gz, .nii, .nrrd, or .seq.nrrd for Slicer.",
    )
    parser.add_argument(
        "--parameters",
        metavar="FILE.tsv",
        help="Each frame's six rigid parameters and framewise displacement.",
    )
    parser.add_argument("--plot", metavar="FILE.svg", help="A plot of them. Default: beside --parameters.")
    parser.add_argument("--transforms", metavar="DIRECTORY", help="Each frame's transform, as frame-NNNN.h5.")
    parser.add_argument(
        "--reference",
        type=lambda text: int(text) if text.isdecimal() else text,
        default=0,
        metavar="INDEX|mean",
        help="The frame that stays fixed, counted from 0 (the default), or the mean of the aligned frames.",
    )
    add_interpolation(parser)
    parser.add_argument(
        "--work-dir",
        metavar="DIRECTORY",
        help="Keep each frame's result here, so that the command can resume.",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="Register on this Dask scheduler's workers.")
    arguments.add_jobs(parser)
    arguments.add_options(parser)
    parser.set_defaults(stages=("rigid",))


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.cohort.motion.driver import correct_motion, get_plot_path

    result = correct_motion(
        args.series,
        args.output,
        reference=args.reference,
        parameters=args.parameters,
        plot=args.plot,
        transforms=args.transforms,
        interpolation=args.interpolation,
        model=args.model,
        jobs=args.jobs,
        work_dir=args.work_dir,
        scheduler=args.scheduler,
        options=arguments.parse_options(args),
        on_progress=lambda stage, fraction: notify(Progress(stage, fraction)),
    )
    displacements = result.framewise_displacement[1:]
    mean, maximum = float(displacements.mean()), float(displacements.max())
    saved = (args.output, args.parameters, get_plot_path(args.parameters, args.plot), args.transforms)
    lines = [
        f"Framewise displacement: mean {mean:.2f} mm, maximum {maximum:.2f} mm",
        f"Saved {', '.join(str(path) for path in saved if path)}",
    ]
    if result.doubtful_frames:
        indices = ", ".join(map(str, result.doubtful_frames))
        lines.insert(0, f"Warning: these frames, counted from 0, probably failed to register: {indices}.")
    details = {
        "frames": len(result.parameters),
        "doubtful_frames": list(result.doubtful_frames),
        "mean_framewise_displacement_mm": mean,
        "max_framewise_displacement_mm": maximum,
    }
    return Finished("\n".join(lines), details)
