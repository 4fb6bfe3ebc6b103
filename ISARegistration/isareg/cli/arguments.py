"""Arguments that several commands share."""

from __future__ import annotations

import argparse
from dataclasses import fields
from typing import Any

from isareg.cohort import JOBS
from isareg.io.transform_arguments import parse_transform_argument
from isareg.options import CONTRASTS, DEVICES, PRESETS, REGULARIZATIONS, STAGES, Options

_HELP_BY_OPTION = {field.name: field.metadata["help"] for field in fields(Options)}


def add_device(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--device", choices=DEVICES, default=Options.device, help=_HELP_BY_OPTION["device"])


def add_model(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--model", metavar="FILE.npz", help="Use these features instead of learning them.")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("registration options")
    group.add_argument("--preset", choices=PRESETS, default=Options.preset, help=_HELP_BY_OPTION["preset"])
    group.add_argument(
        "--stages",
        type=lambda text: tuple(stage.strip() for stage in text.split(",")),
        default=Options.stages,
        metavar=",".join(STAGES),
        help=_HELP_BY_OPTION["stages"],
    )
    group.add_argument(
        "--smoothness",
        type=float,
        default=Options.smoothness,
        metavar="NUMBER",
        help=_HELP_BY_OPTION["smoothness"],
    )
    group.add_argument(
        "--contrast", choices=CONTRASTS, default=Options.contrast, help=_HELP_BY_OPTION["contrast"]
    )
    group.add_argument(
        "--regularization",
        choices=REGULARIZATIONS,
        default=Options.regularization,
        help=_HELP_BY_OPTION["regularization"],
    )
    add_device(group)
    add_model(group)


def parse_options(args: argparse.Namespace) -> Options:
    return Options(**{name: getattr(args, name) for name in _HELP_BY_OPTION})


def format_options(options: Options) -> list[str]:
    """Returns the command-line arguments from which `parse_options` restores `options`."""
    values = {name: getattr(options, name) for name in _HELP_BY_OPTION}
    return [f"--{name}={','.join(v) if isinstance(v, tuple) else v}" for name, v in values.items()]


def add_cohort(parser: argparse.ArgumentParser, name: str) -> None:
    """Adds the positional list `name` of volumes, directories and tables."""
    parser.add_argument(
        name,
        nargs="+",
        metavar=name.upper(),
        help="Volumes, directories of them, or CSV tables with a column 'subject' and optionally "
        "'name', 'mask', 'labels' and 'contrast2'.",
    )


def add_batch_outputs(parser: argparse._ActionsContainer, help_text: str, required: bool = False) -> None:
    parser.add_argument("--output-dir", required=required, metavar="DIRECTORY", help=help_text)
    parser.add_argument(
        "--format",
        choices=("nii.gz", "nii", "nrrd", "mha"),
        default="nii.gz",
        help="Of the volumes in that directory. Only nii.gz, the default, is compressed.",
    )
    parser.add_argument("--inverse", action="store_true", help="Write each subject's inverse transform too.")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    help_text = f"How many volumes share this machine's cores, and its memory, at once. Default: {JOBS}."
    parser.add_argument("--jobs", type=int, default=JOBS, metavar="N", help=help_text)


def add_side(parser: argparse._ActionsContainer, side: str) -> None:
    """Adds the mask and the further contrasts of `side`, which is "template" or "subject"."""
    parser.add_argument(f"--{side}-mask", metavar="VOLUME", help=f"Ignore the {side} where this is 0.")
    parser.add_argument(
        f"--{side}-contrast",
        action="append",
        default=[],
        metavar="VOLUME",
        help=f"A further contrast, aligned with the {side}. May be repeated.",
    )


def add_scoring(parser: argparse.ArgumentParser) -> None:
    _add_annotations(parser.add_argument_group("ground truth for scoring (give both sides)"), "")


def add_guides(parser: argparse.ArgumentParser) -> None:
    _add_annotations(parser.add_argument_group("guides that the result follows (give both sides)"), "guide-")


def _add_annotations(parser: argparse._ActionsContainer, prefix: str) -> None:
    for side in ("template", "subject"):
        parser.add_argument(f"--{side}-{prefix}labels", metavar="VOLUME", help=f"A label map of the {side}.")
        parser.add_argument(
            f"--{side}-{prefix}landmarks",
            metavar="POINTS",
            help=f"Landmarks on the {side}: .csv, .fcsv or .mrk.json.",
        )


def parse_scoring_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `add_scoring` as keywords for `register` and `evaluate`."""
    names = ("template_labels", "subject_labels", "template_landmarks", "subject_landmarks")
    return {name: getattr(args, name) for name in names}


def parse_guide_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `add_guides` as keywords for `register` and `refine`."""
    return {name: value for name, value in vars(args).items() if "_guide_" in name}


def add_quality_outputs(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--report", metavar="FILE.json", help="All the quality metrics.")
    parser.add_argument("--html-report", metavar="FILE.html", help="The same with pictures, as one page.")
    parser.add_argument("--jacobian", metavar="VOLUME", help="The Jacobian determinant.")
    parser.add_argument("--log-jacobian", metavar="VOLUME", help="Its logarithm, on the template's own grid.")
    parser.add_argument(
        "--exclude-affine", action="store_true", help="Omit the affine part from --log-jacobian."
    )
    parser.add_argument(
        "--volume-change", metavar="FILE.csv", help="The volume and its change for each of --template-labels."
    )
    parser.add_argument("--displacement", metavar="VOLUME", help="How far each point moves, in millimetres.")


def add_transform(
    parser: argparse._ActionsContainer, flag: str, help_text: str, required: bool = False
) -> None:
    parser.add_argument(
        flag,
        action="append",
        type=parse_transform_argument,
        required=required,
        metavar="FILE",
        help=f"{help_text}: an ITK or ANTs file, or [FILE,1] for its inverse. Repeat it for a chain, in "
        "antsApplyTransforms' order.",
    )
