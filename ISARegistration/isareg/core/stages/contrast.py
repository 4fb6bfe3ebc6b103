"""The stage that decides how the contrasts of the two volumes relate."""

from __future__ import annotations

from isareg.core.losses.similarity import estimate_polarities
from isareg.core.stages.base import State

_POLARITY_NAMES = {1: "same", -1: "inverted", 0: "different"}


class ContrastStage:
    """It needs roughly aligned volumes, and uses the first candidate deformation if there is one."""

    def run(self, state: State) -> State:
        deformation = state.candidates[0].deformation if state.candidates else None
        state.pyramid.polarities[:] = estimate_polarities(state.pyramid, state.matrix, deformation)
        names = (_POLARITY_NAMES[polarity] for polarity in state.pyramid.polarities)
        state.diagnostics.record_decision("contrast", ", ".join(names))
        return state
