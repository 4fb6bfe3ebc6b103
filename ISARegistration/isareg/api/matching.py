"""`isareg.match_points`: proposes the subject's counterparts of template points, from the ISA descriptors."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk
from numpy.typing import ArrayLike

from isareg.api.uncertainty import read_registered_pair
from isareg.data.grid import Array, Grid
from isareg.data.model import Model
from isareg.errors import IsaregError
from isareg.io.images import ImageSource
from isareg.io.paths import FilePath
from isareg.io.points import load_points
from isareg.io.transforms import TransformSource
from isareg.options import Device, Options
from isareg.spatial.domain import contains_points, map_defined_points


@dataclass(frozen=True, eq=False)
class PointMatch:
    """A template point's counterpart. Points (3,) are the subject's, in LPS millimetres.

    A score is the correlation of two patches of descriptors. Where the template is constant, `point` is
    `registered_point`, with a score of 0.
    """

    point: Array
    registered_point: Array  # the template point through the transform
    score: float = 0.0
    alternative_point: Array | None = None  # the best match that is not beside `point`
    alternative_score: float = -1.0
    is_ambiguous: bool = True


def match_points(
    template: ImageSource,
    subject: ImageSource,
    points: FilePath | ArrayLike,
    transform: TransformSource | None = None,
    *,
    model: Model | FilePath | None = None,
    device: Device = Options.device,
) -> list[PointMatch]:
    """Returns a match for each of the template's `points`: a path, or an array (N, 3) in LPS millimetres.

    With `transform`, from template points to subject points, each search is local. Without it, each covers
    the whole subject. Without `model`, it is learned from the pair.
    """
    positions = load_points(points).positions
    source = sitk.AffineTransform(3) if transform is None else transform
    pair = read_registered_pair((template, subject), source, model, device)
    if not (is_inside := contains_points(Grid.from_image(pair.template.images[0]), positions)).all():
        raise IsaregError(
            f"Point {is_inside.argmin() + 1} lies outside {pair.template.name}. Points are LPS millimetres."
        )
    registered_points = map_defined_points(pair.transform, positions)

    from isareg.core.matching import find_candidates

    initial = None if transform is None else pair.transform
    results = pair.run_on_device(lambda volumes: find_candidates(volumes, positions, initial))
    matches = []
    for candidates, registered_point in zip(results, registered_points, strict=True):
        if candidates is None:
            matches.append(PointMatch(registered_point, registered_point))
            continue
        matches.append(
            PointMatch(
                candidates.points[0],
                registered_point,
                float(candidates.scores[0]),
                candidates.alternative_point,
                candidates.alternative_score,
                candidates.is_ambiguous,
            )
        )
    return matches
