"""Computes the similarity of one template point to every subject voxel, at interactive speed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from isareg.data.grid import Array
from isareg.featuremaps import FeatureMaps
from isareg.spatial.domain import contains_points
from isareg.spatial.patch_matching import Descriptors, PatchMatcher


@dataclass(frozen=True, eq=False)
class SimilarityMap:
    """Points are LPS millimetres. A score is the correlation of two patches.

    The responses split a patch's score into one term for each descriptor channel, or for each sample of an
    intensity patch. They are in percent, so their mean is 100 times the score: 100 for the template's own.
    """

    heat: Array  # on Probe.heat_grid: 1 is identical, 0 unrelated or background
    best_point: Array
    best_score: float
    template_responses: Array
    best_responses: Array
    expected_responses: Array | None  # at `expected_point`, if there is one inside the subject's maps
    alternative_point: Array | None  # the best candidate that is not beside `best_point`
    alternative_score: float  # -1 if there is none
    is_ambiguous: bool  # whether `best_score` is low, or `alternative_score` nearly as high


class Probe:
    """Compares by the learned descriptors, or with `by_intensity` by plain intensity patches."""

    def __init__(self, template: FeatureMaps, subject: FeatureMaps, by_intensity: bool = False) -> None:
        self._template, self._subject = (
            Descriptors(
                maps.intensity[..., None] if by_intensity else maps.descriptor, maps.foreground > 0, maps.grid
            )
            for maps in (template, subject)
        )
        self._matcher = PatchMatcher(self._template, self._subject)
        self.heat_grid = self._matcher.heat_grid

    def at(self, point: ArrayLike, expected_point: ArrayLike | None = None) -> SimilarityMap | None:
        """Compares the template's `point`. Returns None outside its maps or in a constant region.

        The subject's `expected_point`, such as the registered position, is always among the candidates.
        """
        if (position := _get_contained_point(self._template, point)) is None:
            return None
        expected = None if expected_point is None else _get_contained_point(self._subject, expected_point)
        if (candidates := self._matcher.find_candidates(position, expected)) is None:
            return None
        query, expected_vector = candidates.query, candidates.expected_vector
        return SimilarityMap(
            candidates.heat,
            candidates.points[0],
            float(candidates.scores[0]),
            _split_score(query, query),
            _split_score(query, candidates.best_vector),
            None if expected_vector is None else _split_score(query, expected_vector),
            candidates.alternative_point,
            candidates.alternative_score,
            candidates.is_ambiguous,
        )


def _split_score(query: Array, vector: Array) -> Array:
    """Returns the terms of the dot product of `query` and `vector` (taps, channels), as in SimilarityMap."""
    terms = (query * vector).sum(0 if query.shape[1] > 1 else 1)
    return np.asarray(100 * len(terms) * terms)


def _get_contained_point(descriptors: Descriptors, point: ArrayLike) -> Array | None:
    """Returns `point` as an array (3,), or None outside the grid of `descriptors`."""
    position = np.asarray(point, float)
    return position if contains_points(descriptors.grid, position[None])[0] else None
