"""Reads Slicer's markups JSON (.mrk.json)."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from isareg.data.grid import Array
from isareg.data.points import LPS_SIGNS, MILLIMETRES_PER_UNIT, Points
from isareg.errors import IsaregError
from isareg.io.delimited import read_text
from isareg.io.paths import FilePath

_UNPLACED_STATUSES = ("undefined", "preview", "missing")


def read_markups(path: FilePath) -> Points:
    """Return the control points of all markups in the file at `path`."""
    text = read_text(path)
    try:
        document = json.loads(text)
        if "markups" not in document:
            raise IsaregError("not a Slicer markups file, as it has no 'markups' key.")
        return _parse_document(document)
    except IsaregError as error:
        raise IsaregError(f"{path}: {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise IsaregError(f"{path}: not a Slicer markups file, or the file is damaged.") from error


def _parse_document(document: dict[str, Any]) -> Points:
    names: list[str] = []
    is_placed, placed_points, scales = [], [], []
    for markup in document["markups"]:
        if markup["type"] in ("ROI", "Plane"):
            raise IsaregError(f"a {markup['type']} cannot be warped. Use points, lines, angles or curves.")
        scale = _get_lps_scale(markup)
        for point in markup.get("controlPoints", ()):
            names.append("" if point.get("label") is None else str(point["label"]))
            is_placed.append(_is_placed(point, len(names)))
            if is_placed[-1]:
                placed_points.append(point)
                scales.append(scale)

    def format_document(positions: Array) -> str:
        for point, position in zip(placed_points, positions / scales, strict=True):
            point["position"] = position.tolist()
        return json.dumps(document, indent=4)

    positions = np.array([point["position"] for point in placed_points], float) * scales
    return Points(positions, names, np.array(is_placed, bool), format_document)


def _get_lps_scale(markup: dict[str, Any]) -> Array:
    """Return the factors (3,) from the coordinates of `markup` to LPS millimetres."""
    system, unit = markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits") or "mm"
    # A coded entry is a list of the code, the coding scheme and the meaning.
    unit = unit[0] if isinstance(unit, list) else unit
    if str(system).upper() not in LPS_SIGNS:
        raise IsaregError(f"its coordinateSystem is {system!r}, not LPS or RAS.")
    if str(unit).casefold() not in MILLIMETRES_PER_UNIT:
        raise IsaregError(f"its coordinateUnits is {unit!r}, not mm, cm, m or um.")
    return LPS_SIGNS[system.upper()] * MILLIMETRES_PER_UNIT[unit.casefold()]


def _is_placed(point: dict[str, Any], point_number: int) -> bool:
    """Return whether `point` has a defined position. Raises IsaregError if that position is invalid."""
    status, position = point.get("positionStatus", "defined"), point.get("position")
    if status in _UNPLACED_STATUSES:
        return False
    if status != "defined":
        raise IsaregError(f"point {point_number} has the unknown positionStatus {status!r}.")
    values = position if isinstance(position, list) else []
    if len(values) != 3 or not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        raise IsaregError(
            f"point {point_number} has the position {json.dumps(position)[:60]}, not three finite numbers."
        )
    return True
