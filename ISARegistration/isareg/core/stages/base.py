"""The interface of the pipeline's stages and initializers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from isareg.core.diagnostics import Diagnostics
from isareg.core.ops.displacement import Deformation
from isareg.core.pyramid.pyramid import Pyramid
from isareg.data.grid import Array


@dataclass(frozen=True, eq=False)
class DeformationCandidate:
    """An initial deformation that competes with the identity, and with the other candidates."""

    name: str
    deformation: Deformation
    prior: float = 1.0  # multiplies its similarity


@dataclass(frozen=True, eq=False)
class State:
    """The registration so far: a fixed point x maps to `matrix`(x + `deformation`(x)).

    `backward` is the deformation of the opposite direction, which acts before the inverse of `matrix`.
    """

    pyramid: Pyramid
    matrix: Array
    deformation: Deformation | None = None
    backward: Deformation | None = None
    candidates: tuple[DeformationCandidate, ...] = ()
    matches: Array = field(default_factory=lambda: np.zeros((0, 2, 3)))  # fixed and moving key points
    linear_similarity: float = 0.0  # of the linear stage's fit, on the selection level
    pose_correlation: float | None = None  # of the search descriptors under `matrix` alone, if measured
    search_gain: float | None = None  # the best initial deformation's similarity over the linear fit's
    is_mirrored: bool = False  # whether a reflection of the linear fit agrees clearly better
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def swap_volumes(self) -> State:
        """Returns the same registration with the fixed and the moving volume exchanged."""
        return replace(
            self,
            pyramid=self.pyramid.swap_volumes(),
            matrix=np.linalg.inv(self.matrix),
            deformation=self.backward,
            backward=self.deformation,
            candidates=(),
            matches=self.matches[:, ::-1],
        )


class Stage(Protocol):
    def run(self, state: State) -> State: ...


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    name: str
    matrix: Array
    prior: float = 1.0  # multiplies its score


type PoseInitializer = Callable[[Pyramid], list[PoseCandidate]]
