"""A list of points, and the coordinate systems and units that files give them in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from isareg.data.grid import Array

# Per-axis factors from each coordinate system to LPS.
LPS_SIGNS = {"LPS": np.array([1.0, 1.0, 1.0]), "RAS": np.array([-1.0, -1.0, 1.0])}
# The micro sign casefolds to the Greek letter.
MILLIMETRES_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3}


@dataclass(frozen=True, eq=False)
class Points:
    """The points of a file or an array.

    `names` ("" for none) and the boolean `is_placed` have an element for every point, including those that
    Slicer marks as unplaced or skipped. `positions` (N, 3), in LPS millimetres, holds only the placed ones.
    `format_text(positions)` returns the file's text with these replaced. `dimension` is 2 for a table
    without a z column, whose positions have z = 0.
    """

    positions: Array
    names: Sequence[str]
    is_placed: Array
    format_text: Callable[[Array], str]
    dimension: int = 3
