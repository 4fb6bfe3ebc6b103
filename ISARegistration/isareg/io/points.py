"""Loads points from a file of any supported format, or from an array."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from isareg.data.points import Points
from isareg.errors import IsaregError
from isareg.io.delimited import format_table
from isareg.io.markups import read_markups
from isareg.io.paths import FilePath, require_readable
from isareg.io.point_tables import read_point_table

POINT_SUFFIXES = (".csv", ".tsv", ".fcsv", ".json")


def read_points(path: FilePath) -> Points:
    """Return the points in the file at `path`, of which at least one is placed."""
    require_readable(path)
    suffix = Path(path).suffix.lower()
    if suffix not in POINT_SUFFIXES:
        raise IsaregError(f"{path}: a point file must be .csv, .tsv, .fcsv or .mrk.json.")
    points = read_markups(path) if suffix == ".json" else read_point_table(path)
    if not points.is_placed.any():
        raise IsaregError(f"{path}: it holds no points{' that are placed' if points.names else ''}.")
    return points


def load_points(source: FilePath | ArrayLike) -> Points:
    """Return the points of `source`: a path, or an array (N, 3) in LPS millimetres."""
    if isinstance(source, str | os.PathLike):
        return read_points(source)
    try:
        positions = np.asarray(source, float)
    except (TypeError, ValueError) as error:
        raise IsaregError(f"Points must be a path or numbers of shape (N, 3): {error}") from error
    if positions.shape[1:] != (3,) or not positions.size:
        raise IsaregError(f"Points must be numbers of shape (N, 3), not {positions.shape}.")
    if not (is_finite := np.isfinite(positions).all(axis=1)).all():
        raise IsaregError(f"Point {np.argmin(is_finite) + 1} has a coordinate that is not a finite number.")
    return Points(positions, [""] * len(positions), is_finite, partial(format_table, "lps"))
