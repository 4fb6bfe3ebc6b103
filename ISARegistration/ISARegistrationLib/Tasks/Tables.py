"""Reads the delimited tables that the engine writes."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from isareg.data.grid import Array


def readRows(path: str, delimiter: str = ",") -> list[dict[str, str]]:
    """Return the rows of the file at `path`, keyed by the names in its header."""
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def parseColumn(rows: Iterable[Mapping[str, str]], name: str) -> Array:
    """Return the numbers (rows,) in the column `name`. An empty cell is NaN."""
    return np.array([row[name] or "nan" for row in rows], float)
