"""The outputs that describe a transform, shared by `register` and `evaluate`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import SimpleITK as sitk

from isareg.data.annotations import GroundTruth
from isareg.errors import IsaregError
from isareg.io.atomic import Writer, write_text
from isareg.io.images import VOLUME_SUFFIXES, write_volume
from isareg.io.transform_arguments import InvertedFile, parse_transform_argument
from isareg.metrics.jacobian import compute_displacement_map, compute_jacobian_map, compute_log_jacobian_map
from isareg.metrics.volumes import format_volume_changes, measure_volume_changes
from isareg.options import Options
from isareg.report import Report

SUFFIXES_BY_QUALITY_OUTPUT = {
    "report": (".json",),
    "html_report": (".html",),
    "jacobian": VOLUME_SUFFIXES,
    "log_jacobian": VOLUME_SUFFIXES,
    "displacement": VOLUME_SUFFIXES,
    "volume_change": (".csv",),
}


@dataclass(frozen=True, eq=False)
class ScoredPair:
    """What the outputs describe. `transform` is 3D, and `settings` is text for the page, by title."""

    template: sitk.Image
    subject: sitk.Image | None
    transform: sitk.Transform | None
    ground_truth: GroundTruth
    settings: Mapping[str, str]


def create_quality_writers(
    pair: ScoredPair, get_report: Callable[[], Report], exclude_affine: bool
) -> dict[str, Writer]:
    """Return a writer for each name of SUFFIXES_BY_QUALITY_OUTPUT. `exclude_affine` is for `log_jacobian`."""
    template, truth = pair.template, pair.ground_truth
    transform = sitk.AffineTransform(3) if pair.transform is None else pair.transform

    def write_page(path: Path) -> None:
        from isareg.api.page.rendering import render_page

        write_text(render_page(pair, get_report()), path)

    def write_volume_changes(path: Path) -> None:
        changes = measure_volume_changes(transform, truth.regions, truth.labels[1] if truth.labels else None)
        write_text(format_volume_changes(changes), path)

    return {
        "report": lambda path: write_text(get_report().to_json(), path),
        "html_report": write_page,
        "jacobian": lambda path: write_volume(compute_jacobian_map(transform, template), path, template),
        "log_jacobian": lambda path: write_volume(
            compute_log_jacobian_map(transform, template, exclude_affine), path, template
        ),
        "displacement": lambda path: write_volume(
            compute_displacement_map(transform, template), path, template
        ),
        "volume_change": write_volume_changes,
    }


def check_quality_request(
    paths: Mapping[str, object], has_template_labels: bool, exclude_affine: bool
) -> None:
    """Raise IsaregError if the outputs `paths`, by name, lack an input, or `exclude_affine` has no effect."""
    if paths.get("volume_change") is not None and not has_template_labels:
        raise IsaregError("The table of volume change needs the template's labels, which define its regions.")
    if exclude_affine and paths.get("log_jacobian") is None:
        raise IsaregError("Excluding the affine part applies only to the log Jacobian: name a file for that.")


def check_output_names(paths: Mapping[str, object], known_names: Iterable[str]) -> None:
    """Raise IsaregError unless each name in `paths` is one of `known_names`, and its value a path or None."""
    known_names = list(known_names)
    for name, path in paths.items():
        if name not in known_names:
            raise IsaregError(f"Unknown output {name!r}: choose from {', '.join(known_names)}.")
        if not isinstance(path, str | os.PathLike | None):
            raise IsaregError(f"{name} must be a path, not {type(path).__name__}.")


def describe_inputs(inputs: Mapping[str, object]) -> dict[str, str]:
    """Return the file names of `inputs`, without directories, under titles made from their argument names."""
    return {
        _format_title(name): _describe_input(parse_transform_argument(source))
        for name, source in inputs.items()
        if source is not None
    }


def describe_options(options: Options) -> dict[str, str]:
    """Return the fields of `options` as text, under titles made from their names."""
    return {
        _format_title(name): ", ".join(value) if isinstance(value, tuple) else str(value)
        for name, value in asdict(options).items()
    }


def _format_title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _describe_input(source: object) -> str:
    if isinstance(source, list):
        return ", ".join(dict.fromkeys(map(_describe_input, source)))
    if isinstance(source, InvertedFile):
        return f"inverse of {_describe_input(source.path)}"
    if isinstance(source, str | os.PathLike):
        return Path(source).absolute().name
    return "given in memory"
