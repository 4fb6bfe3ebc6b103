"""The linear fit to the guides, and the stage in which it replaces a linear registration that failed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isareg.core.diagnostics import Diagnostics, log_decision
from isareg.core.guidance.config import PoseFitConfig
from isareg.core.guidance.guides import Guides
from isareg.core.losses.similarity import score_candidate
from isareg.core.preprocessing.volume import Volume
from isareg.core.stages.base import State
from isareg.core.stages.linear import LinearStage
from isareg.data.grid import Array, Grid, transform_points


class PoseFitter:
    """Fits matrices to the landmarks of `guides` and the centroids of their regions.

    `template` gives the scale and, if `is_planar`, the plane of a pair of single slices.
    """

    def __init__(self, guides: Guides, template: Grid, is_planar: bool, config: PoseFitConfig) -> None:
        self._template, self._is_planar, self._config = template, is_planar, config
        centroids = np.reshape([[region.centroid for region in pair] for pair in guides.regions], (-1, 2, 3))
        self._anchors = np.concatenate([guides.landmarks, centroids])
        # The centroid of a truncated region may be off by a part of the region's size.
        tolerances = [
            config.truncation_tolerance * max(r.grid.extent.max() * r.is_truncated for r in pair)
            for pair in guides.regions
        ]
        self._tolerances = np.concatenate([np.zeros(len(guides.landmarks)), tolerances])
        weights = np.where(self._tolerances > 0, config.truncated_label_weight, 1.0)
        self._weights = weights / weights.sum()

    def compute_error(self, matrix: Array) -> float:
        """Returns the guides' root mean square distance under `matrix`, in the template's millimetres."""
        targets = transform_points(np.linalg.inv(matrix), self._anchors[:, 1])
        distances = np.linalg.norm(targets - self._anchors[:, 0], axis=1) - self._tolerances
        return float(np.sqrt(self._weights @ distances.clip(min=0) ** 2))

    def fit_pose(self, start: Array, is_rigid: bool) -> Array:
        """Returns the best matrix (4, 4). What the guides leave undetermined stays as it is in `start`."""
        config, extent, weights = self._config, self._template.extent.max(), self._weights
        sources, targets = self._anchors[:, 0], transform_points(np.linalg.inv(start), self._anchors[:, 1])
        source_mean, target_mean = weights @ sources, weights @ targets
        weighted = (sources - source_mean) * weights[:, None]
        covariance = (targets - target_mean).T @ weighted
        prior = (config.rotation_prior * extent) ** 2 * np.eye(3)
        if self._is_planar:  # a half turn about an axis in the plane would mirror the image
            normal = self._template.matrix[:3, np.argmin(self._template.shape)]
            prior += extent**2 * np.outer(normal, normal) / (normal @ normal)
        left, _, right = np.linalg.svd(covariance + prior)
        linear = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        if not is_rigid:
            ridge = (config.strain_prior * extent) ** 2
            moments = (sources - source_mean).T @ weighted + ridge * np.eye(3)
            affine = (covariance + ridge * linear) @ np.linalg.inv(moments)
            if np.linalg.det(affine) > config.min_determinant:
                linear = affine
        update = np.eye(4)
        update[:3] = np.column_stack([linear, target_mean - linear @ source_mean])
        return np.asarray(start @ update)


@dataclass(frozen=True, eq=False)
class GuidedLinearStage:
    """Runs `stage`, and restarts it from a fit to `guides` if its result contradicts them.

    `template` is the template's working volume, which the state may hold as its moving volume.
    """

    stage: LinearStage
    guides: Guides
    template: Volume
    config: PoseFitConfig

    def run(self, state: State) -> State:
        pyramid = state.pyramid
        is_planar = pyramid.fixed.dimension == pyramid.moving.dimension == 2
        fitter = PoseFitter(self.guides, self.template.grid, is_planar, self.config)

        def orient_matrix(matrix: Array) -> Array:
            return matrix if pyramid.fixed is self.template else np.linalg.inv(matrix)

        def compute_error(candidate: State) -> float:
            return fitter.compute_error(orient_matrix(candidate.matrix))

        def compute_similarity(candidate: State) -> float:
            return score_candidate(pyramid, candidate.matrix).value

        unguided = self.stage.run(state)
        fits = [
            replace(
                state, matrix=orient_matrix(fitter.fit_pose(orient_matrix(start.matrix), self.stage.is_rigid))
            )
            for start in (unguided, state)
        ]
        # The deformable stage recovers from an error of about one voxel of the coarsest level.
        max_error = min(map(compute_error, fits)) + pyramid.scales[0]
        log_decision("guides", "compared", error=compute_error(unguided), max_error=max_error)
        if compute_error(unguided) <= max_error:
            return unguided
        candidates = [fit for fit in fits if compute_error(fit) <= max_error]
        for fit in list(candidates):
            refined = replace(self.stage, initializers=()).run(replace(fit, diagnostics=Diagnostics()))
            # The images may leave guides that mark a local deformation, but only for a convincing fit.
            is_convincing = compute_similarity(refined) > pyramid.config.linear.good_similarity
            if is_convincing or compute_error(refined) <= max_error:
                candidates.append(refined)
        best = max(candidates, key=compute_similarity)
        state.diagnostics.record_decision("pose", "guides", error=compute_error(best))
        return replace(best, diagnostics=state.diagnostics)
