"""The linear stage: refines the initializers' candidates, and selects the best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isareg.core.diagnostics import log_decision
from isareg.core.losses.similarity import score_candidate
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.stages.affine import refine_affine
from isareg.core.stages.base import PoseCandidate, PoseInitializer, State
from isareg.core.stages.descriptor_search import DescriptorSearch
from isareg.core.stages.pose_search import (
    EXHAUSTIVE_SEARCH_NAME,
    are_rotations_distinct,
    propose_exhaustive_poses,
    propose_header_pose,
    propose_rotations,
    propose_translations,
)
from isareg.data.grid import Array

POSE_INITIALIZERS: tuple[PoseInitializer, ...] = (
    propose_header_pose,
    propose_translations,
    propose_rotations,
)


@dataclass(frozen=True, eq=False)
class _Pose:
    name: str
    matrix: Array
    similarity: float
    score: float


@dataclass(frozen=True)
class LinearStage:
    """Finds a rigid or affine transform: from `initializers` or, if there are none, from the state's."""

    is_rigid: bool
    initializers: Sequence[PoseInitializer] = POSE_INITIALIZERS

    def run(self, state: State) -> State:
        pyramid, config = state.pyramid, state.pyramid.config.linear
        candidates = self._collect_candidates(pyramid, state.matrix)
        pose, *others = _rank_candidates(pyramid, candidates, pyramid.scales[:1])
        if self.initializers and _is_ambiguous(pyramid, pose, others):
            log_decision("pose search", "exhaustive", similarity=pose.similarity)
            current = PoseCandidate(pose.name, pose.matrix, config.header_prior)
            pose = _rank_candidates(
                pyramid, [current, *propose_exhaustive_poses(pyramid)], pyramid.scales[:1]
            )[0]
        unrefined = _score_pose(pyramid, candidates[0].name, candidates[0].matrix)
        fit = self._fit_pose(pyramid, max(pose, unrefined, key=_get_score))

        interior_fit = self._fit_interior(pyramid, pose, fit, state.matrix)
        if interior_fit:
            pyramid, fit = pyramid.mask_outlines(pyramid.scales), interior_fit
        name = f"{fit.name}, without the outlines" if interior_fit else fit.name
        is_mirrored = False
        # Among all rotations and translations, two outlines agree by chance in some small overlap.
        is_chance_possible = fit.name == EXHAUSTIVE_SEARCH_NAME and not interior_fit
        if self.initializers and (is_chance_possible or fit.similarity < config.unreliable_similarity):
            search = DescriptorSearch(state.pyramid, is_rigid=self.is_rigid)
            search_score, fit_score = search.score_pose(search.matrix), search.score_pose(fit.matrix)
            log_decision("descriptor search", "compared", search_score=search_score, fit_score=fit_score)
            if config.search_prior * search_score > fit_score:
                name, pyramid = "descriptor search", state.pyramid
                fit = _score_pose(pyramid, name, search.matrix)
            reflected_score = search.compare_reflection() * search_score
            is_mirrored = reflected_score > config.score_margin * max(search_score, fit_score, 0)
        state.diagnostics.record_decision("pose", name, similarity=fit.similarity)
        return replace(
            state,
            pyramid=pyramid,
            matrix=fit.matrix,
            linear_similarity=fit.similarity,
            is_mirrored=is_mirrored,
        )

    def _collect_candidates(self, pyramid: Pyramid, initial: Array) -> list[PoseCandidate]:
        """Returns the initializers' candidates, without those that repeat an earlier one."""
        candidates: list[PoseCandidate] = []
        for candidate in (c for initializer in self.initializers for c in initializer(pyramid)):
            if all(
                np.linalg.norm(candidate.matrix[:3, 3] - other.matrix[:3, 3]) > pyramid.scales[0]
                or abs(np.linalg.det(candidate.matrix) - np.linalg.det(other.matrix)) > 0.01
                or are_rotations_distinct(candidate.matrix, other.matrix, pyramid.config.pose_search)
                for other in candidates
            ):
                candidates.append(candidate)
        return candidates or [PoseCandidate("initial transform", initial)]

    def _fit_pose(self, pyramid: Pyramid, pose: _Pose) -> _Pose:
        """Returns the better fit on the selection level: through the coarser levels, or directly."""

        def fit_on(scales: list[float]) -> _Pose:
            return _score_pose(
                pyramid, pose.name, refine_affine(pyramid, pose.matrix, scales, is_rigid=self.is_rigid)
            )

        stepwise = fit_on(pyramid.coarse_scales)
        if stepwise.similarity > max(pyramid.config.linear.excellent_similarity, pose.similarity):
            return stepwise
        direct = fit_on(pyramid.coarse_scales[-1:])
        log_decision("linear fit", "two routes", direct_score=direct.score, stepwise_score=stepwise.score)
        return max(direct, stepwise, key=_get_score)

    def _fit_interior(self, pyramid: Pyramid, pose: _Pose, fit: _Pose, initial: Array) -> _Pose | None:
        """Returns a fit of the interiors, if the outlines are different structures and mislead `fit`."""
        config = pyramid.config.linear
        if pyramid.fixed.truncated_faces.all() and pyramid.moving.truncated_faces.all():
            return None
        interior = pyramid.mask_outlines(pyramid.coarse_scales)
        coarsest = (volume.downsample(pyramid.scales[0]) for volume in (interior.fixed, interior.moving))
        if any(volume.foreground.sum() < pyramid.config.interior.min_voxel_count for volume in coarsest):
            return None
        current = _score_pose(interior, fit.name, fit.matrix)
        log_decision(
            "outlines", "compared", with_outlines=fit.similarity, without_outlines=current.similarity
        )
        if current.similarity > config.score_margin * fit.similarity:
            return self._fit_pose(interior, current)
        if _are_slabs(pyramid) or current.similarity > config.good_similarity:  # slabs end at the skin
            return None
        candidates = [PoseCandidate(pose.name, pose.matrix), *self._collect_candidates(interior, initial)]
        alternative = self._fit_pose(
            interior, _rank_candidates(interior, candidates, interior.coarse_scales[:2])[0]
        )
        return alternative if alternative.score > config.score_margin * current.score else None


@dataclass(frozen=True)
class FineLinearStage:
    """Refines the matrix on the fine levels, for a run without a deformable stage."""

    is_rigid: bool

    def run(self, state: State) -> State:
        scales = state.pyramid.scales[len(state.pyramid.coarse_scales) - 1 :]
        return replace(
            state, matrix=refine_affine(state.pyramid, state.matrix, scales, is_rigid=self.is_rigid)
        )


def _rank_candidates(pyramid: Pyramid, candidates: list[PoseCandidate], scales: list[float]) -> list[_Pose]:
    """Refines `candidates` rigidly on `scales`, and sorts them by score times prior, the best first."""
    iteration_count, poses, scores = pyramid.config.linear.candidate_iteration_count, [], []
    for candidate in candidates:
        matrix = refine_affine(
            pyramid, candidate.matrix, scales, is_rigid=True, iteration_count=iteration_count
        )
        poses.append(_score_pose(pyramid, candidate.name, matrix))
        scores.append(poses[-1].score * candidate.prior)
        log_decision("pose candidate", candidate.name, similarity=poses[-1].similarity, score=scores[-1])
    return [poses[index] for index in np.argsort(np.negative(scores), kind="stable")]


def _are_slabs(pyramid: Pyramid) -> bool:
    """Whether both volumes cut through their object at two opposite faces, as scans of a trunk do."""
    return all(volume.truncated_faces.all(0).any() for volume in (pyramid.fixed, pyramid.moving))


def _is_ambiguous(pyramid: Pyramid, best: _Pose, others: list[_Pose]) -> bool:
    config = pyramid.config.linear
    has_competitor = any(
        are_rotations_distinct(best.matrix, other.matrix, pyramid.config.pose_search)
        and other.score * config.score_margin**2 > best.score
        for other in others
    )
    return best.similarity < (config.good_similarity if has_competitor else config.poor_similarity)


def _score_pose(pyramid: Pyramid, name: str, matrix: Array) -> _Pose:
    similarity = score_candidate(pyramid, matrix)
    return _Pose(name, matrix, similarity.value, similarity.score)


def _get_score(pose: _Pose) -> float:
    return pose.score
