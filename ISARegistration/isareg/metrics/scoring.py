"""Adds overlap, landmark and deformation metrics to a report."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from isareg.data.annotations import GroundTruth
from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.metrics.foreground import resample_foreground_mask
from isareg.metrics.jacobian import compute_jacobian_determinant
from isareg.metrics.volumes import (
    JacobianStatistics,
    get_segment_names,
    measure_label_volumes,
    replace_nan,
    summarize_jacobian_by_label,
)
from isareg.report import LabelScore, LandmarkScore, Report, format_list
from isareg.spatial.composition import map_points
from isareg.spatial.domain import OUTSIDE_DOMAIN_ADVICE, map_points_in_domain
from isareg.spatial.label_warping import resample_labels
from isareg.spatial.resampling import coarsen_grid, estimate_background_value
from isareg.spatial.slabs import crop_grid, find_bounding_box, split_into_slabs

_MAX_JACOBIAN_VOXEL_COUNT = 12_000_000
_SAMPLE_POINT_COUNT = 100_000
_DICE_TOLERANCE = 0.02


def score_ground_truth(
    report: Report, grid: Grid, transform: sitk.Transform | None, truth: GroundTruth
) -> Report:
    """Return `report` with the label overlap and landmark error of `transform`. `grid` is the template's.

    Without a transform the two sides are compared as they lie, and there are no "before" values.
    """
    report = replace(report, notes=(*report.notes, *truth.notes))
    transforms = [sitk.AffineTransform(3), *([] if transform is None else [transform])]
    if truth.labels:
        report = _score_overlap(report, transforms, *truth.labels)
    if truth.landmarks:
        report = _score_landmarks(report, transforms, *truth.landmarks, truth.landmark_names)
        before, after = report.landmark_error_before_mm, report.landmark_error_after_mm
        if before is not None and (after or 0) > before + grid.spacing.min():
            report = report.with_warning(
                "The landmarks are further apart than they were before registration."
            )
    return report


def _score_landmarks(
    report: Report,
    transforms: list[sitk.Transform],
    template_points: Array,
    subject_points: Array,
    names: tuple[str, ...],
) -> Report:
    errors = []
    for transform in transforms:
        mapped_points, is_defined = map_points_in_domain(transform, template_points)
        if not is_defined.all():
            raise IsaregError(
                f"{np.sum(~is_defined)} of the template's landmarks lie outside the transform's domain. "
                f"{OUTSIDE_DOMAIN_ADVICE}"
            )
        errors.append(np.linalg.norm(mapped_points - subject_points, axis=1))
    has_before = len(errors) > 1
    names = names or tuple(f"number {index + 1}" for index in range(len(template_points)))
    return replace(
        report,
        landmark_error_before_mm=float(errors[0].mean()) if has_before else None,
        landmark_error_after_mm=float(errors[-1].mean()),
        landmarks=tuple(
            LandmarkScore(name, float(before) if has_before else None, float(after))
            for name, before, after in zip(names, errors[0], errors[-1], strict=True)
        ),
    )


def _score_overlap(
    report: Report, transforms: list[sitk.Transform], template_labels: sitk.Image, subject_labels: sitk.Image
) -> Report:
    from isareg.metrics.overlap import measure_overlaps

    overlaps = measure_overlaps(template_labels, subject_labels, transforms)
    template_volumes, subject_volumes = map(measure_label_volumes, (template_labels, subject_labels))
    names, scores = get_segment_names(template_labels), []
    for label, (*initial, after) in overlaps.items():
        before = initial[0] if initial else None
        scores.append(
            LabelScore(
                label,
                dice_before=before.dice if before else None,
                dice_after=after.dice,
                hd95_before_mm=before.distances.percentile_95 if before else None,
                hd95_after_mm=after.distances.percentile_95,
                mean_distance_before_mm=before.distances.mean if before else None,
                mean_distance_after_mm=after.distances.mean,
                hausdorff_before_mm=before.distances.maximum if before else None,
                hausdorff_after_mm=after.distances.maximum,
                template_volume_mm3=template_volumes[label],
                subject_volume_mm3=subject_volumes.get(label, 0.0),
                name=names.get(label, ""),
            )
        )
    report = replace(report, labels=tuple(scores))
    if absent_labels := [label for label, (*_, after) in overlaps.items() if after.is_absent]:
        report = report.with_note(
            "Labels absent from the registered subject, scored with Dice 0 and the template's diagonal as "
            f"distance: {format_list(absent_labels)}."
        )
    if len(transforms) == 1 and (extra_labels := sorted(subject_volumes.keys() - overlaps.keys())):
        report = report.with_note(f"Labels of the subject alone, not scored: {format_list(extra_labels)}.")
    if (report.dice_after or 0) < (report.dice_before or 0) - _DICE_TOLERANCE:
        report = report.with_warning("The labels overlap less than they did before registration.")
    return report


def score_deformation(
    report: Report,
    template: sitk.Image,
    transform: sitk.Transform,
    inverse: sitk.Transform | None,
    truth: GroundTruth,
) -> Report:
    """Return `report` with the Jacobian metrics of `transform` and the error of `inverse`.

    They are computed over the foreground of `template` and its labels in `truth`.
    """
    template_labels = truth.labels[0] if truth.labels else None
    grid = coarsen_grid(_crop_to_foreground(template, template_labels), _MAX_JACOBIAN_VOXEL_COUNT)
    foreground = resample_foreground_mask(template, grid)
    labels = foreground.view(np.uint8) if template_labels is None else resample_labels(grid, template_labels)
    foreground |= labels != 0
    if not foreground.any():
        foreground[:] = True

    determinants = compute_jacobian_determinant(transform, grid)
    if report.labels:
        slabs = split_into_slabs(grid.shape)
        statistics = summarize_jacobian_by_label((labels[slab], determinants[slab]) for slab in slabs)
        scores = tuple(_add_jacobian(score, statistics.get(score.label)) for score in report.labels)
        report = replace(report, labels=scores)
    if (values := determinants[foreground & ~np.isnan(determinants)]).size:
        positive_values = determinants[(labels != 0) & (determinants > 0)]
        report = replace(
            report,
            folded_share=float(np.mean(values <= 0)),
            jacobian_min=float(values.min()),
            jacobian_max=float(values.max()),
            sd_log_jacobian=float(np.log(positive_values).std()) if positive_values.size else None,
        )
    if report.folded_share:
        report = report.with_warning("The transform folds or mirrors part of the template.")
    if inverse is None:
        return report
    return _score_inverse(report, transform, inverse, sample_mask_points(foreground, grid))


def _add_jacobian(score: LabelScore, statistics: JacobianStatistics | None) -> LabelScore:
    if statistics is None:
        return score
    return replace(
        score,
        volume_change_percent=replace_nan(100 * (statistics.mean - 1)),
        jacobian_min=replace_nan(statistics.minimum),
        jacobian_max=replace_nan(statistics.maximum),
    )


def _score_inverse(
    report: Report, transform: sitk.Transform, inverse: sitk.Transform, points: Array
) -> Report:
    """Return `report` with the round-trip error at those of `points` (N, 3) where `inverse` is defined."""
    returned_points, is_defined = map_points_in_domain(inverse, map_points(transform, points))
    if not is_defined.all():
        report = report.with_note(
            f"The inverse error omits {np.mean(~is_defined):.1%} of the template, which the transform maps "
            "outside the inverse's domain."
        )
    errors = np.linalg.norm(returned_points - points, axis=1)[is_defined]
    if not errors.size:
        return report
    return replace(
        report, inverse_error_mean_mm=float(errors.mean()), inverse_error_max_mm=float(errors.max())
    )


def sample_mask_points(mask: Array, grid: Grid) -> Array:
    """Return a regular sample (N, 3) of the centres of the true voxels of `mask` (k, j, i) on `grid`."""
    flat_indices = np.flatnonzero(mask)
    flat_indices = flat_indices[:: max(flat_indices.size // _SAMPLE_POINT_COUNT, 1)]
    return grid.to_points(np.transpose(np.unravel_index(flat_indices, grid.shape)))


def _crop_to_foreground(template: sitk.Image, labels: sitk.Image | None) -> Grid:
    """Return the part of the template's grid that holds its foreground and `labels`, or else all of it."""
    grid = Grid.from_image(template)
    indices = find_bounding_box(sitk.GetArrayViewFromImage(template), estimate_background_value(template))
    if labels is not None:
        corners = Grid.from_image(labels).to_points(find_bounding_box(sitk.GetArrayViewFromImage(labels)))
        indices = np.concatenate([indices, np.rint(grid.to_indices(corners))])
    return crop_grid(grid, indices)[0] if len(indices) else grid
