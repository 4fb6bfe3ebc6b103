"""The pictures of the quality page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.metrics.jacobian import compute_affine_determinant, compute_jacobian_determinant
from isareg.spatial.domain import restrict_to_domain
from isareg.spatial.slices import apply_window, create_slice_grids, extract_slices

if TYPE_CHECKING:
    from isareg.api.quality import ScoredPair

_SIZE_PIXELS = 320
_CHECKER_SIZE_PIXELS = 40
_TEMPLATE_COLOR, _SUBJECT_COLOR, _AGREEMENT_COLOR = (255, 64, 255), (0, 230, 0), (255, 255, 255)
_FOLD_COLOR = (255, 230, 0)
# The color scale of the Jacobian determinant, in equal steps of its logarithm.
JACOBIAN_TICKS = (0.5, 1, 2)
JACOBIAN_COLORS = ((33, 102, 172), (247, 247, 247), (178, 24, 43))


class Figure(NamedTuple):
    """`pixels` are uint8 (rows, columns, 3). `has_scale` marks those in the colors of JACOBIAN_COLORS."""

    title: str
    caption: str
    pixels: Array
    has_scale: bool = False


def draw_figures(pair: ScoredPair) -> Iterator[Figure]:
    """Yield the pictures for which `pair` has the inputs. Each shows the same slices of the template."""
    truth = pair.ground_truth
    grids = create_slice_grids(pair.template, _SIZE_PIXELS, truth.regions)
    transform = None if pair.transform is None else restrict_to_domain(pair.transform)
    slices = extract_slices(pair.template, grids)
    template = apply_window(slices, slices)
    if pair.subject is not None:
        yield from _draw_overlays(template, pair.subject, grids, transform)
    if truth.labels:
        template_outline, subject_outline = (
            _find_outlines(extract_slices(labels, grids, mapping, "nearest", fill=0))
            for labels, mapping in zip(truth.labels, (None, transform), strict=True)
        )
        pixels = np.dstack([template // 3 * 2] * 3)
        pixels[template_outline], pixels[subject_outline] = _TEMPLATE_COLOR, _SUBJECT_COLOR
        pixels[template_outline & subject_outline] = _AGREEMENT_COLOR
        caption = "The template's outlines are magenta, the subject's green, and white where they coincide."
        yield Figure("Structures", caption, pixels)
    if pair.transform is not None and not pair.transform.IsLinear():
        yield _draw_jacobian(template, grids, pair.transform)
    elif pair.subject is None and not truth.labels:
        yield Figure("Template", "", np.dstack([template] * 3))


def _draw_overlays(
    template: Array, subject: sitk.Image, grids: Sequence[Grid], transform: sitk.Transform | None
) -> Iterator[Figure]:
    """`template` holds the template's uint8 slices on `grids`."""
    caption = "The template is magenta and the subject green. Like contrasts turn grey where they agree."
    slices = extract_slices(subject, grids, transform)
    registered = apply_window(slices, slices)
    if transform is not None:
        initial = apply_window(extract_slices(subject, grids), slices)
        yield Figure("Before", caption, np.dstack([template, initial, template]))
    yield Figure(
        "Overlay" if transform is None else "After", caption, np.dstack([template, registered, template])
    )
    rows, columns = np.indices(template.shape) // _CHECKER_SIZE_PIXELS
    checkerboard = np.where((rows + columns) % 2, registered, template)
    caption = (
        "The squares alternate between the two volumes. Edges continue across them where they are aligned."
    )
    yield Figure("Checkerboard", caption, np.dstack([checkerboard] * 3))


def _draw_jacobian(template: Array, grids: Sequence[Grid], transform: sitk.Transform) -> Figure:
    """Color the template's uint8 slices on `grids` by the Jacobian determinant of `transform`."""
    planes, restricted = [], restrict_to_domain(transform)
    for grid in grids:
        # The derivative along the normal needs the neighbouring planes.
        normal = grid.shape.index(1)
        determinants = compute_jacobian_determinant(restricted, grid.pad(np.eye(3, dtype=int)[normal]))
        planes.append(determinants.take(1, normal))
    affine_determinant = compute_affine_determinant(transform)
    values = np.hstack(planes) / (affine_determinant or 1)
    logarithms = np.log(np.where(values > 0, values, 1))
    ticks = [math.log(tick) for tick in JACOBIAN_TICKS]
    colors = np.dstack([np.interp(logarithms, ticks, channel) for channel in np.transpose(JACOBIAN_COLORS)])
    pixels = (colors * np.sqrt(template / 255)[..., None]).astype(np.uint8)
    pixels[values <= 0] = _FOLD_COLOR
    scope = "" if affine_determinant is None else ", without the affine part"
    caption = f"Local volume change{scope}: red where the subject is larger. Folds are yellow."
    return Figure("Jacobian determinant", caption, pixels, has_scale=True)


def _find_outlines(labels: Array) -> Array:
    """Return the pixels of the nonzero `labels` (rows, columns) that have a neighbour of another value."""
    padded = np.pad(labels, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray((labels != 0) & np.any([neighbour != labels for neighbour in neighbours], axis=0))
