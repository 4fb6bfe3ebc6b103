"""The deformable stage: optimizes both directions from coarse to fine, and keeps them inverse-consistent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from isareg.core.losses.similarity import score_candidate
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.symmetry import invert_deformation, symmetrize_deformation
from isareg.core.runtime.threads import run_in_parallel
from isareg.core.stages.base import DeformationCandidate, State
from isareg.core.stages.optimizer import DeformableOptimizer

# One deformation for each direction: the forward one, and the backward one in a symmetric run.
type _Solution = list[Deformation]


@dataclass(frozen=True)
class DeformableStage:
    """Starts from the best of the state's candidates. `smoothness` multiplies the regularization.

    `on_level` gets the state after each level. `SymmetrizationStage` must follow, for the last average.
    """

    smoothness: float
    is_symmetric: bool
    on_level: Callable[[State], None]

    def run(self, state: State) -> State:
        pyramid, config = state.pyramid, state.pyramid.config.deformable
        # The candidates replace the coarsest levels, which resolve little but outlines.
        *coarse_scales, finest_scale = pyramid.scales[
            max(0, min(len(pyramid.coarse_scales), len(pyramid.scales) - 1) - 1) :
        ]
        start, search_gain = _select_candidate(state)
        state = replace(state, search_gain=search_gain)
        solver = _Solver(state, self.smoothness, self.is_symmetric)

        def report_solution(solution: _Solution) -> State:
            result = replace(
                state, deformation=solution[0], backward=solution[1] if self.is_symmetric else None
            )
            self.on_level(result)
            return result

        def optimize_coarse_levels(*, is_first_pass: bool) -> _Solution:
            solution = solver.create_solution(start.deformation, [*coarse_scales, finest_scale][0])
            for scale in coarse_scales:
                if is_first_pass and config.is_inter_subject is None and scale == coarse_scales[-1]:
                    solution = solver.optimize_level(solution, scale, config.coarse_iterations[:-1])
                    solution = solver.select_regularization(solution, scale, config.coarse_iterations[-1])
                else:
                    solution = solver.optimize_level(solution, scale, config.coarse_iterations)
                if is_first_pass:  # progress must not go back
                    report_solution(solution)
            return solution

        guess = solver.is_inter_subject
        solution = optimize_coarse_levels(is_first_pass=True)
        if solver.is_inter_subject != guess:
            solution = optimize_coarse_levels(is_first_pass=False)
        solution = solver.optimize_finest_level(solution)
        name = "inter-subject" if solver.is_inter_subject else "intra-subject"
        state.diagnostics.record_decision("regularization", name)
        return report_solution(solution)


class SymmetrizationStage:
    """Averages the two directions. It returns only the forward one, so it must follow the last swap."""

    def run(self, state: State) -> State:
        if state.deformation is None or state.backward is None:
            return state
        config = state.pyramid.config.symmetry
        deformation = symmetrize_deformation(state.deformation, state.backward, state.matrix, config)
        return replace(state, deformation=deformation, backward=None)


def _select_candidate(state: State) -> tuple[DeformationCandidate, float]:
    """Returns the candidate, or else the identity, with the highest similarity times prior, and its gain."""
    pyramid, config = state.pyramid, state.pyramid.config.deformable
    prior = config.monomodal_identity_prior if all(pyramid.polarities) else config.multimodal_identity_prior
    level = pyramid.get_level(pyramid.coarse_scales[-1], "sparse")
    candidates = [
        DeformationCandidate("linear fit", Deformation.create_identity(level.control, level.device), prior),
        *state.candidates,
    ]
    scores = {
        c.name: c.prior * score_candidate(pyramid, state.matrix, c.deformation).value for c in candidates
    }
    best = max(candidates, key=lambda candidate: scores[candidate.name])
    state.diagnostics.record_decision("initial deformation", best.name, **scores)
    return best, scores[best.name] / (scores["linear fit"] + 1e-6)


class _Solver:
    """Runs one `DeformableOptimizer` for each direction concurrently."""

    def __init__(self, state: State, smoothness: float, is_symmetric: bool) -> None:
        self._state, self._config = state, state.pyramid.config
        states = [state, state.swap_volumes()] if is_symmetric else [state]
        self._optimizers = [DeformableOptimizer(s.pyramid, s.matrix, smoothness) for s in states]

    @property
    def is_inter_subject(self) -> bool:
        return self._optimizers[0].is_inter_subject

    def create_solution(self, forward: Deformation, scale: float) -> _Solution:
        """Returns `forward` and, in a symmetric run, its inverse at `scale`."""
        controls = (optimizer.get_level(scale).control for optimizer in self._optimizers[1:])
        return [
            forward,
            *(invert_deformation(forward, self._state.matrix, c, self._config) for c in controls),
        ]

    def optimize_finest_level(self, solution: _Solution) -> _Solution:
        """Returns the directions as they are after the last round, before their average."""
        config, pyramid = self._config.deformable, self._state.pyramid
        iterations, further = (
            (config.fine_iterations, config.further_iterations)
            if self.is_inter_subject
            else (config.intra_fine_iterations, config.intra_further_iterations)
        )
        if not (pyramid.is_large and all(pyramid.polarities)):
            iterations += further
        dense_iterations = config.dense_iterations if self.is_inter_subject else ()
        for index, iteration_count in enumerate(iterations + dense_iterations):
            if index and self.is_inter_subject:  # two smooth fields do not drift apart
                solution = self._symmetrize_solution(solution)
            is_dense = index >= len(iterations)
            solution = self._run_round(solution, pyramid.scales[-1], iteration_count, is_dense=is_dense)
        return solution

    def optimize_level(self, solution: _Solution, scale: float, iterations: Sequence[int]) -> _Solution:
        """Runs one round at `scale` for each count in `iterations`, and averages the directions after it."""
        for iteration_count in iterations:
            solution = self._symmetrize_solution(self._run_round(solution, scale, iteration_count))
        return solution

    def _run_round(
        self, solution: _Solution, scale: float, iteration_count: int, *, is_dense: bool = False
    ) -> _Solution:
        def optimize_direction(optimizer: DeformableOptimizer, deformation: Deformation) -> Deformation:
            level = optimizer.pyramid.get_level(scale, "dense") if is_dense else optimizer.get_level(scale)
            return optimizer.run_round(deformation, level, iteration_count)

        return self._map_directions(optimize_direction, solution)

    def select_regularization(self, solution: _Solution, scale: float, iteration_count: int) -> _Solution:
        """Runs one more round, and sets both directions' regularization by the lesser gain of their trials.

        Flexibility also helps one direction to fit a difference in sharpness, but not both.
        """
        trials = self._map_directions(
            lambda o, d: o.run_trial(d, o.get_level(scale), iteration_count), solution
        )
        for optimizer in self._optimizers:
            optimizer.select_regularization(trials)
        return [trial.deformation for trial in trials]

    def _symmetrize_solution(self, solution: _Solution) -> _Solution:
        def symmetrize_direction(optimizer: DeformableOptimizer, own: Deformation) -> Deformation:
            other = solution[1] if own is solution[0] else solution[0]
            return symmetrize_deformation(own, other, optimizer.matrix, self._config.symmetry)

        return self._map_directions(symmetrize_direction, solution) if len(solution) > 1 else solution

    def _map_directions[Result](
        self, function: Callable[[DeformableOptimizer, Deformation], Result], solution: _Solution
    ) -> list[Result]:
        pairs = list(zip(self._optimizers, solution, strict=True))
        return run_in_parallel(lambda pair: function(*pair), pairs, self._state.pyramid.fixed.device)
