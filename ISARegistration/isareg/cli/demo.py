"""Register a real brain to a known warp of itself, print the error, and draw the result."""

from __future__ import annotations

import argparse
from pathlib import Path

from isareg.cli import arguments
from isareg.events import Finished, Listener, Progress

_FILE_NAMES = ("picture.png", "template.nii.gz", "subject.nii.gz", "registered.nii.gz", "transform.h5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output-dir", type=Path, default="isareg-demo", metavar="DIR", help="Default: %(default)s."
    )
    parser.add_argument("--volume", metavar="VOLUME", help="Use this instead of the ICBM152 brain.")
    arguments.add_device(parser)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.feature_extraction import features
    from isareg.api.registration import register
    from isareg.demo.pair import get_brain_path, get_package_directory, make_pair
    from isareg.io.images import read_volume, write_volume
    from isareg.io.manifest import OutputDirectory
    from isareg.io.transforms import write_transform

    get_package_directory("matplotlib")
    source = args.volume or get_brain_path()
    output_directory = OutputDirectory(args.output_dir, _FILE_NAMES, identity=["demo"], inputs=[source])
    picture, template, subject, registered, transform = _FILE_NAMES

    notify(Progress("Warping the template", 0.0))
    pair = make_pair(read_volume(source))
    result = register(
        pair.template,
        pair.subject,
        template_landmarks=pair.template_landmarks,
        subject_landmarks=pair.subject_landmarks,
        device=args.device,
        on_progress=lambda stage, fraction: notify(Progress(stage, 0.1 + 0.6 * fraction)),
    )
    notify(Progress("Drawing", 0.7))
    from isareg.demo.picture import draw_registration

    maps = features(pair.template, pair.subject, model=result.model, device=args.device)
    output_directory.write_files(
        {
            picture: lambda path: draw_registration(result, maps, path),
            template: lambda path: write_volume(pair.template, path, pair.template),
            subject: lambda path: write_volume(pair.subject, path, pair.template),
            registered: lambda path: write_volume(result.registered, path, pair.template),
            transform: lambda path: write_transform(result.transform, path),
        }
    )
    report = result.report
    return Finished(
        f"{report.summary()}\n\nMean error against the known warp: {report.landmark_error_before_mm:.2f} mm "
        f"before, {report.landmark_error_after_mm:.2f} mm after.\nThe picture is {args.output_dir / picture}",
        report.to_dict(),
    )
