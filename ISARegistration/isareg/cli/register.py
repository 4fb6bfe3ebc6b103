"""Register a subject to a template."""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from isareg.cli import arguments
from isareg.events import Finished, Listener, Preview, Progress

if TYPE_CHECKING:
    import SimpleITK as sitk

    from isareg.io.paths import FilePath

# The progress after reading and after alignment.
_READ_FRACTION, _ALIGNED_FRACTION = 0.05, 0.9
_PREVIEW_NAME_PATTERN = re.compile(r"level-[1-9][0-9]*\.h5")


def add_arguments(parser: argparse.ArgumentParser, is_refinement: bool = False) -> None:
    parser.add_argument("template", metavar="TEMPLATE", help="The volume that stays fixed.")
    parser.add_argument(
        "subject", metavar="SUBJECT", help="The volume that moves. Either may be a DICOM directory."
    )

    outputs = parser.add_argument_group("outputs (a VOLUME ends in .nii.gz, .nii, .nrrd or .mha)")
    outputs.add_argument("--output", metavar="VOLUME", help="The subject on the template's grid.")
    outputs.add_argument(
        "--uncropped", action="store_true", help="Expand that grid to contain all of the subject."
    )
    outputs.add_argument(
        "--transform",
        metavar="FILE.h5",
        help="The whole mapping from template points to subject points. Name a VOLUME for one field.",
    )
    outputs.add_argument(
        "--inverse", metavar="FILE.h5", help="Likewise, from subject points to template points."
    )
    outputs.add_argument(
        "--ants", metavar="PREFIX", help="Both, as the files that antsApplyTransforms takes."
    )
    arguments.add_quality_outputs(outputs)
    outputs.add_argument("--uncertainty", metavar="VOLUME", help="The estimated error, in millimetres.")
    outputs.add_argument(
        "--mismatch", metavar="VOLUME", help="Where the features still disagree, from 0 to 1."
    )
    outputs.add_argument("--matches", metavar="FILE.csv", help="The matched key points.")
    outputs.add_argument("--save-model", metavar="FILE.npz", help="The features that were used.")
    outputs.add_argument(
        "--previews", metavar="DIRECTORY", help="The transform after each level, as level-N.h5."
    )

    arguments.add_options(parser)
    inputs = parser.add_argument_group("further inputs")
    initial_help = "The transform to correct" if is_refinement else "The initial transform"
    arguments.add_transform(inputs, "--initial", initial_help, required=is_refinement)
    for side in ("template", "subject"):
        arguments.add_side(inputs, side)
    arguments.add_guides(parser)
    arguments.add_scoring(parser)


def run(args: argparse.Namespace, notify: Listener, is_refinement: bool = False) -> Finished:
    from isareg.api.quality import check_quality_request
    from isareg.api.registration import PairInputs, align_inputs
    from isareg.api.result import SUFFIXES_BY_OUTPUT, check_destinations
    from isareg.io.images import check_formats
    from isareg.io.transforms import read_transform

    inputs = {
        "template": [args.template, *args.template_contrast],
        "subject": [args.subject, *args.subject_contrast],
        **{name: getattr(args, name) for name in ("template_mask", "subject_mask", "initial", "model")},
        **arguments.parse_guide_arguments(args),
        **arguments.parse_scoring_arguments(args),
    }
    paths = {name: getattr(args, name) for name in SUFFIXES_BY_OUTPUT} | {"model": args.save_model}
    check_destinations(paths, inputs.values())
    check_quality_request(paths, args.template_labels is not None, args.exclude_affine)
    check_formats(
        args.template,
        [args.output, args.transform, args.jacobian, args.log_jacobian, args.displacement, args.uncertainty],
    )
    check_formats(args.subject, [args.inverse])
    on_level = None
    if args.previews:
        on_level = _create_preview_writer(Path(args.previews), notify, list(inputs.values()))

    def report_progress(stage: str, fraction: float) -> None:
        notify(Progress(stage, _READ_FRACTION + (_ALIGNED_FRACTION - _READ_FRACTION) * fraction))

    notify(Progress("Reading", 0.0))
    options = arguments.parse_options(args)
    result = align_inputs(
        PairInputs(**inputs), options, report_progress, on_level, is_refinement=is_refinement
    )
    if on_level:  # a viewer can show the final alignment while the outputs are written
        on_level(read_transform(result.transform))
    notify(Progress("Saving", _ALIGNED_FRACTION))
    result.save(uncropped=args.uncropped, exclude_affine=args.exclude_affine, **paths)
    report = result.report if args.report or args.html_report else result.brief_report
    if args.output:
        content = "label map" if result.interpolation == "nearest" else "image"
        paths["output"] = f"{args.output} ({content}, {result.interpolation} interpolation)"
    saved = ", ".join(filter(None, paths.values())) or "nothing; name files with --output or --transform"
    return Finished(f"{report.summary()}\nSaved {saved}", report.to_dict())


def _create_preview_writer(
    directory: Path, notify: Listener, inputs: list[object]
) -> Callable[[sitk.Transform], None]:
    """Returns a function that writes each transform to `directory` as the next level-N.h5.

    Its first call deletes the previews of an earlier run, which may have had more levels.
    """
    from isareg.io.atomic import Writer, check_outputs, write_outputs
    from isareg.io.transforms import write_transform

    stale_paths = {path for path in directory.glob("*.h5") if _PREVIEW_NAME_PATTERN.fullmatch(path.name)}
    check_outputs([(path, (".h5",)) for path in sorted(stale_paths | {directory / "level-1.h5"})], inputs)
    level_numbers = itertools.count(1)

    def write_preview(transform: sitk.Transform) -> None:
        path = directory / f"level-{next(level_numbers)}.h5"
        writers: dict[FilePath, Writer | None] = dict.fromkeys(stale_paths)
        writers[path] = lambda staged_path: write_transform(transform, staged_path)
        write_outputs(writers)
        stale_paths.clear()
        notify(Preview(str(path)))

    return write_preview
