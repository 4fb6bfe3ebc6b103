"""The data-dependent decisions of a run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

_logger = logging.getLogger("isareg.core")


def log_decision(name: str, outcome: str, **evidence: float) -> None:
    """Logs at INFO level that the decision `name` had `outcome`, with the values that caused it."""
    values = ", ".join(f"{key.replace('_', ' ')} {value:.4g}" for key, value in evidence.items())
    _logger.info("%s: %s%s", name, outcome, f" ({values})" if values else "")


@dataclass
class Diagnostics:
    """The main decisions of one run, by name, for its report."""

    decisions: dict[str, str] = field(default_factory=dict)

    def record_decision(self, name: str, outcome: str, **evidence: float) -> None:
        """Like `log_decision`, and keeps `outcome` under `name`."""
        self.decisions[name] = outcome
        log_decision(name, outcome, **evidence)
