"""Scores any transform, or compares two label maps. A registration's own report comes from the same code."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.api.ground_truth import (
    Landmarks,
    read_ground_truth,
    read_label_map,
    read_landmarks,
    resample_template_labels,
)
from isareg.api.quality import (
    SUFFIXES_BY_QUALITY_OUTPUT,
    ScoredPair,
    check_output_names,
    check_quality_request,
    create_quality_writers,
    describe_inputs,
)
from isareg.concurrency import submit_in_background
from isareg.data.annotations import GroundTruth
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.atomic import check_outputs, write_outputs
from isareg.io.images import ImageSource, read_volume, require_within_voxel_limit
from isareg.io.paths import FilePath, describe_source, require_readable
from isareg.io.transform_arguments import parse_transform_argument
from isareg.io.transforms import TransformSource, read_transform
from isareg.metrics.foreground import resample_foreground_mask
from isareg.metrics.scoring import sample_mask_points, score_deformation, score_ground_truth
from isareg.report import Report
from isareg.spatial.domain import OUTSIDE_DOMAIN_ADVICE, map_points_in_domain
from isareg.spatial.resampling import coarsen_grid, expand_grid
from isareg.spatial.slabs import crop_grid, find_bounding_box

_MAX_DOMAIN_SAMPLE_COUNT = 100_000


def evaluate(
    template: ImageSource | None = None,
    transform: TransformSource | None = None,
    *,
    inverse: TransformSource | None = None,
    subject: ImageSource | None = None,
    template_labels: ImageSource | None = None,
    subject_labels: ImageSource | None = None,
    template_landmarks: Landmarks | None = None,
    subject_landmarks: Landmarks | None = None,
    exclude_affine: bool = False,
    run_report: FilePath | Report | None = None,
    settings: Mapping[str, str] | None = None,
    **paths: FilePath | None,
) -> Report:
    """Return the quality metrics of `transform`, which maps points of `template` to the subject.

    `inverse` adds the round-trip error, the two label maps add Dice and the surface distances, and the two
    sets of landmarks (point files, or arrays (N, 3) in LPS millimetres) add the landmark error. Without
    `transform`, these are compared as they lie; two label maps then need no `template`.

    `paths` are the files to write, named as in SUFFIXES_BY_QUALITY_OUTPUT: `html_report="quality.html"`
    shows `subject` too, if it is given. `exclude_affine` applies to `log_jacobian`. `run_report`, the report
    of the registration that gave `transform`, adds its similarity, decisions, warnings and guide marks.
    `settings` are further rows for the page, by title.
    """
    inputs = {
        "template": template,
        "subject": subject,
        "transform": parse_transform_argument(transform),
        "inverse": parse_transform_argument(inverse),
        "template_labels": template_labels,
        "subject_labels": subject_labels,
        "template_landmarks": template_landmarks,
        "subject_landmarks": subject_landmarks,
    }
    check_output_names(paths, SUFFIXES_BY_QUALITY_OUTPUT)
    _check_combination({name for name, value in (inputs | paths).items() if value is not None})
    check_quality_request(paths, template_labels is not None, exclude_affine)
    outputs = [(path, SUFFIXES_BY_QUALITY_OUTPUT[name]) for name, path in paths.items()]
    check_outputs(outputs, [*inputs.values(), run_report])
    run = run_report if isinstance(run_report, Report | None) else _read_report(run_report)

    if subject_labels is not None:
        # SciPy's import overlaps the reading, which releases the GIL. The later import reports any error.
        submit_in_background(partial(importlib.import_module, "isareg.metrics.overlap"))
    if template is None:
        image, truth = _read_label_pair(
            template_labels, subject_labels, template_landmarks, subject_landmarks
        )
    else:
        image = read_volume(template, "template")
        truth = read_ground_truth(
            image, template_labels, subject_labels, template_landmarks, subject_landmarks
        )
    subject_image = None if subject is None else read_volume(subject, "subject")
    forward, backward = (
        None if source is None else read_transform(source) for source in (transform, inverse)
    )
    report = score_ground_truth(Report(), Grid.from_image(image), forward, truth)
    if forward is not None:
        report = _check_domain(score_deformation(report, image, forward, backward, truth), image, forward)
    if run is not None:
        report = report.with_run(run)

    pair = ScoredPair(image, subject_image, forward, truth, {**describe_inputs(inputs), **(settings or {})})
    writers = create_quality_writers(pair, lambda: report, exclude_affine)
    write_outputs({path: writers[name] for name, path in paths.items() if path is not None})
    return report


def _check_combination(names: set[str]) -> None:
    """Raise IsaregError unless the arguments `names` that were given make a complete request."""
    if "transform" in names:
        if "template" not in names:
            raise IsaregError("Give the template too: a transform is scored over its voxels.")
    elif dependent_names := names & {"inverse", "jacobian", "log_jacobian", "displacement", "volume_change"}:
        raise IsaregError(f"The {min(dependent_names).replace('_', ' ')} needs a transform.")
    elif not ({"template_labels", "subject_labels"} <= names or {"template", "template_landmarks"} <= names):
        raise IsaregError(
            "Nothing to evaluate. Give a template and a transform, labels for both the template and the "
            "subject, or a template and landmarks for both."
        )


def _read_report(path: FilePath) -> Report:
    name = describe_source(path, "report")
    require_readable(name)
    try:
        return Report.from_dict(json.loads(Path(name).read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        raise IsaregError(f"{name}: not a report that isareg wrote with --report.") from error


def _read_label_pair(
    template_labels: ImageSource,
    subject_labels: ImageSource,
    template_landmarks: Landmarks | None,
    subject_landmarks: Landmarks | None,
) -> tuple[sitk.Image, GroundTruth]:
    """Return `template_labels`, padded until they span the labels of `subject_labels`, and the ground truth.

    Without the padding, a cropped label map would hide the other's excess and inflate Dice.
    """
    first = read_label_map(template_labels, "template's label map")
    second = read_label_map(subject_labels, "subject's label map")
    truth = read_landmarks(Grid.from_image(first), template_landmarks, subject_landmarks)
    box, _ = crop_grid(Grid.from_image(second), find_bounding_box(sitk.GetArrayViewFromImage(second)))
    grid = expand_grid(Grid.from_image(first), box.corners)
    require_within_voxel_limit(grid.shape[::-1], "The grid that spans both label maps")
    labels, _ = resample_template_labels(first, grid, describe_source(template_labels, "label map"))
    return labels, replace(truth, labels=(labels, second), regions=first)


def _check_domain(report: Report, template: sitk.Image, transform: sitk.Transform) -> Report:
    """Return `report` with a warning if `transform` is undefined on part of the foreground of `template`."""
    if transform.IsLinear():
        return report
    grid = coarsen_grid(Grid.from_image(template), _MAX_DOMAIN_SAMPLE_COUNT)
    points = sample_mask_points(resample_foreground_mask(template, grid), grid)
    _, is_defined = map_points_in_domain(transform, points)
    if is_defined.all():
        return report
    return report.with_warning(
        f"{np.mean(~is_defined):.1%} of the template lies outside the transform's domain, where the metrics "
        f"are not valid. {OUTSIDE_DOMAIN_ADVICE}"
    )
