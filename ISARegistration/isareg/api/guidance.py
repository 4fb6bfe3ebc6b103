"""Reads the guides of a registration, and finds the scores that were measured on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from isareg.api.ground_truth import Landmarks, read_label_map, read_landmarks
from isareg.api.result import Registration
from isareg.core.guidance.config import GuidanceConfig
from isareg.core.guidance.guides import Guides, extract_regions
from isareg.data.annotations import GroundTruth
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.images import ImageSource
from isareg.metrics.landmarks import normalize_name
from isareg.metrics.volumes import count_label_voxels, get_segment_names
from isareg.report import Report, format_list
from isareg.spatial.domain import contains_points
from isareg.spatial.resampling import coarsen_grid, resample_label_map

# A scored landmark this near a guide, in voxels, is that guide after rounding in a file.
_SAME_LANDMARK_TOLERANCE_VOXELS = 0.1
# A scored label with this Dice with a guide is that guide, possibly resampled or renumbered.
_SAME_LABEL_MIN_DICE = 0.9
_MAX_COMPARED_VOXEL_COUNT = 4_000_000


@dataclass(frozen=True, eq=False)
class Guidance:
    """The usable `guides`, and `notes` on the others.

    `scored_labels` are the values, and `scored_landmarks` the indices, of the ground truth that repeat them.
    """

    guides: Guides
    notes: tuple[str, ...]
    scored_labels: frozenset[int]
    scored_landmarks: frozenset[int]

    def annotate_report(self, report: Report) -> Report:
        """Returns `report` with `notes`, and with a mark on each score that was measured on a guide."""
        return replace(report, notes=(*self.notes, *report.notes)).mark_guides(
            self.scored_labels, self.scored_landmarks
        )


@dataclass(eq=False, repr=False, kw_only=True)
class GuidedRegistration(Registration):
    """A registration that followed `guidance`."""

    guidance: Guidance

    @cached_property
    def brief_report(self) -> Report:
        return self.guidance.annotate_report(super().brief_report)


def read_guidance(
    images: tuple[sitk.Image, sitk.Image],
    landmarks: tuple[Landmarks | None, Landmarks | None],
    labels: tuple[ImageSource | None, ImageSource | None],
    truth: GroundTruth,
) -> Guidance:
    """Returns the guidance by `landmarks` and `labels` between `images`.

    Each pair has the template's element first. `truth` is what the result will be scored on.
    """
    for kind, sources in (("landmarks", landmarks), ("labels", labels)):
        if (sources[0] is None) != (sources[1] is None):
            raise IsaregError(f"Give guide {kind} for both the template and the subject, or for neither.")
    grids, notes = [Grid.from_image(image) for image in images], list[str]()
    guides = Guides() if landmarks[0] is None else _read_guide_landmarks(landmarks, grids, notes)
    scored_labels: set[int] = set()
    if labels[0] is not None:
        maps = [
            read_label_map(source, f"{side}'s guide label map")
            for side, source in zip(("template", "subject"), labels, strict=True)
        ]
        guides, pairs = _add_guide_labels(guides, maps, grids, notes)
        for side, scored_map in enumerate(truth.labels or ()):
            scored_labels |= _find_equal_labels(scored_map, maps[side], [pair[side] for pair in pairs])
    if not (len(guides.landmarks) or guides.regions):
        raise IsaregError(" ".join(["No guide can be used.", *notes]))
    scored_landmarks: list[int] = []
    if truth.landmarks:
        distances = np.linalg.norm(np.stack(truth.landmarks, 1)[:, None] - guides.landmarks, axis=-1)
        tolerances = [_SAME_LANDMARK_TOLERANCE_VOXELS * grid.spacing.min() for grid in grids]
        scored_landmarks = np.flatnonzero((distances < tolerances).any(axis=(1, 2))).tolist()
    return Guidance(guides, tuple(notes), frozenset(scored_labels), frozenset(scored_landmarks))


def _read_guide_landmarks(
    sources: tuple[Landmarks | None, Landmarks | None], grids: list[Grid], notes: list[str]
) -> Guides:
    """Returns the pairs of `sources` that lie inside both `grids`, and appends to `notes` on the others."""
    paired = read_landmarks(grids[0], *sources)
    assert paired.landmarks
    notes += (
        f"Guides: {note[0].lower()}{note[1:].replace('not scored', 'not used')}" for note in paired.notes
    )
    names, is_usable = np.array(paired.landmark_names), np.ones(len(paired.landmark_names), bool)
    for side, grid, points in zip(("template", "subject"), grids, paired.landmarks, strict=True):
        is_inside = contains_points(grid, points)
        is_usable &= is_inside
        if outside_names := names[~is_inside].tolist():
            notes.append(f"Guide landmarks not used, as outside the {side}: {format_list(outside_names)}.")
    return Guides(np.stack(paired.landmarks, 1)[is_usable], tuple(names[is_usable].tolist()))


def _add_guide_labels(
    guides: Guides, maps: list[sitk.Image], grids: list[Grid], notes: list[str]
) -> tuple[Guides, list[tuple[int, int]]]:
    """Returns `guides` with the regions of the labels in both `maps`, and the pairs of values used.

    Labels are paired by their segment names, or by value if the maps share no name. `grids` are the volumes'.
    """
    values = [sorted(count_label_voxels(sitk.GetArrayViewFromImage(image))) for image in maps]
    names = [get_segment_names(image) for image in maps]
    template_values, subject_values = (
        {normalize_name(side_names[value]): value for value in side_values if value in side_names}
        for side_values, side_names in zip(values, names, strict=True)
    )
    is_named = len(template_values) == len(values[0]) and len(subject_values) == len(values[1])
    pairs = [(value, subject_values[key]) for key, value in template_values.items() if key in subject_values]
    if not (is_named and pairs):
        pairs = [(value, value) for value in sorted(set(values[0]) & set(values[1]))]
    regions = []
    for index, side in enumerate(("template", "subject")):
        paired_values = sorted(pair[index] for pair in pairs)
        regions.append(extract_regions(maps[index], paired_values, grids[index], GuidanceConfig().labels))
        for reason, unused_values in (
            (f"only the {side} has them", set(values[index]) - set(paired_values)),
            (f"their boundary lies outside the {side}", set(paired_values) - regions[index].keys()),
        ):
            if unused := [names[index].get(value, value) for value in sorted(unused_values)]:
                notes.append(f"Guide labels not used, as {reason}: {format_list(unused)}.")
    pairs = [(first, second) for first, second in pairs if first in regions[0] and second in regions[1]]
    return replace(
        guides,
        regions=tuple((regions[0][first], regions[1][second]) for first, second in pairs),
        region_names=tuple(names[0].get(value, str(value)) for value, _ in pairs),
    ), pairs


def _find_equal_labels(scored_map: sitk.Image, guide_map: sitk.Image, guide_values: list[int]) -> set[int]:
    """Returns the values of `scored_map` whose regions are those of one of `guide_values` in `guide_map`."""
    grid = coarsen_grid(Grid.from_image(scored_map), _MAX_COMPARED_VOXEL_COUNT)
    scored, guiding = (
        sitk.GetArrayFromImage(resample_label_map(image, grid, None, fill=0))
        for image in (scored_map, guide_map)
    )
    scored_counts, equal_values = count_label_voxels(scored), set()
    is_guide = np.isin(guiding, guide_values)
    scored, guiding = scored[is_guide], guiding[is_guide]
    for guide_value in guide_values:
        covered = scored[guiding == guide_value]
        for value, count in zip(*np.unique(covered[covered != 0], return_counts=True), strict=True):
            if 2 * count >= _SAME_LABEL_MIN_DICE * (scored_counts[value] + len(covered)):
                equal_values.add(int(value))
    return equal_values
