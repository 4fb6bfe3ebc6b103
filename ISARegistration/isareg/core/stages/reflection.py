"""The stage that detects a volume whose header mirrors it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isareg.core.diagnostics import log_decision
from isareg.core.losses.similarity import score_candidate
from isareg.core.stages.affine import refine_affine
from isareg.core.stages.base import State


@dataclass(frozen=True)
class ReflectionCheckStage:
    """Compares the linear fit with its best reflection. It sets `is_mirrored`, and never applies one."""

    is_rigid: bool

    def run(self, state: State) -> State:
        pyramid, config = state.pyramid, state.pyramid.config.verdict
        fixed = pyramid.fixed.downsample(pyramid.coarse_scales[-1])

        centroid, reflections = fixed.compute_centroid(), []
        for axis in np.flatnonzero(fixed.tap_spacing):
            normal, reflection = fixed.grid.matrix[:3, axis] / fixed.grid.spacing[axis], np.eye(4)
            reflection[:3] -= 2 * np.outer(normal, [*normal, -normal @ centroid])
            reflections.append(state.matrix @ reflection)
        best = max(reflections, key=lambda matrix: score_candidate(pyramid, matrix).value)
        best = refine_affine(pyramid, best, pyramid.coarse_scales[-1:], is_rigid=self.is_rigid)
        mirrored = score_candidate(pyramid, best).value
        is_mirrored = mirrored > max(
            config.min_reflection_similarity, state.linear_similarity + config.reflection_margin
        )
        log_decision("reflection", "fits better" if is_mirrored else "rejected", similarity=mirrored)
        return replace(state, is_mirrored=is_mirrored or state.is_mirrored)
