"""Reads points from delimited text: CSV, TSV and Slicer's .fcsv."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from isareg.data.grid import Array
from isareg.data.points import Points
from isareg.errors import IsaregError
from isareg.io.delimited import DelimitedRow, DelimitedTable, format_rows, read_delimited
from isareg.io.paths import FilePath
from isareg.io.point_columns import (
    NUMBER_PATTERN,
    PointColumns,
    find_fcsv_columns,
    find_table_columns,
    is_point_header,
    merge_unit_row,
)

# Whether a point is placed, by the `defined` column of a table and by the position status of a .fcsv file.
_TABLE_STATUSES = {"": True, "1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_FCSV_STATUSES = {"": True, "2": True, "0": False, "1": False, "3": False}
_GROUPED_INTEGER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DECIMAL = re.compile(r"[-+−]?\d{1,3}(?P<separator>[., '])\d{3}(?!(?P=separator))[.,]\d+")
_MAX_OUT_OF_PLANE_MM = 1e-3


def read_point_table(path: FilePath) -> Points:
    """Return the points in the delimited text file at `path`."""
    table = read_delimited(path, is_point_header)
    rows, columns, statuses = _find_layout(table)
    is_placed = np.array([_is_placed(table, row, columns, statuses) for row in rows], bool)
    placed_rows = [row for row, is_row_placed in zip(rows, is_placed, strict=True) if is_row_placed]
    dimension = len(columns.coordinates)
    positions = np.zeros((len(placed_rows), 3))
    for position, row in zip(positions, placed_rows, strict=True):
        position[:dimension] = [_parse_coordinate(table, row, index) for index in columns.coordinates]
    decimal_separator = _find_decimal_separator(table, placed_rows, columns.coordinates)

    def format_points(new_positions: Array) -> str:
        if dimension == 2 and np.abs(new_positions[:, 2]).max() > _MAX_OUT_OF_PLANE_MM:
            raise IsaregError(f"{path}: it has no z column, but the transform is 3D. Add that column.")
        cells = {row.line_number: list(row.cells) for row in table.rows}
        for row, position in zip(placed_rows, new_positions / columns.scale, strict=True):
            for index, value in zip(columns.coordinates, position[:dimension], strict=True):
                cells[row.line_number][index] = f"{value:.6f}".replace(".", decimal_separator)
        return format_rows(cells.values(), table.delimiter)

    names = ["" if columns.name is None else row.get_cell(columns.name) for row in rows]
    return Points(positions * columns.scale, names, is_placed, format_points, dimension)


def _find_layout(table: DelimitedTable) -> tuple[list[DelimitedRow], PointColumns, dict[str, bool]]:
    """Return the data rows of `table`, their columns, and the meaning of the status column's values."""
    header = table.header
    # A .fcsv file keeps its "# columns =" line when a spreadsheet saves it as .csv.
    has_fcsv_header = header is not None and re.match(r"#\s*columns\s*=\s*\w+$", header.get_cell(0))
    if has_fcsv_header or (header is None and Path(table.path).suffix.lower() == ".fcsv"):
        rows = [row for row in table.rows if row.has_data and row is not header]
        return rows, find_fcsv_columns(table), _FCSV_STATUSES
    if header is None:
        raise IsaregError(
            f"{table.path}: no row names the columns. Head them l,p,s or r,a,s, or x,y,z for LPS."
        )
    header, rows = merge_unit_row(header, table.get_data_rows())
    return rows, find_table_columns(table, header, rows), _TABLE_STATUSES


def _is_placed(
    table: DelimitedTable, row: DelimitedRow, columns: PointColumns, statuses: dict[str, bool]
) -> bool:
    cell = "" if columns.status is None else row.get_cell(columns.status)
    if (is_placed := statuses.get(re.sub(r"[.,]0+$", "", cell.lower()))) is None:
        raise IsaregError(
            f"{table.path}: line {row.line_number} has {cell!r} for whether the point is placed. "
            f"Use one of {', '.join(filter(None, statuses))}."
        )
    return is_placed


def _normalize_number(cell: str) -> str:
    """Return `cell` without full-width characters and unambiguous thousands separators."""
    number = unicodedata.normalize("NFKC", cell)
    grouped = _GROUPED_DECIMAL.fullmatch(number)
    return number.replace(grouped["separator"], "") if grouped else number


def _parse_coordinate(table: DelimitedTable, row: DelimitedRow, column_index: int) -> float:
    cell, number = row.get_cell(column_index), _normalize_number(row.get_cell(column_index))
    if NUMBER_PATTERN.fullmatch(number):
        value = float(number.replace("−", "-").replace(",", "."))
        if math.isfinite(value):
            return value
    raise IsaregError(
        f"{table.path}: line {row.line_number} has {cell[:60]!r} where a coordinate such as -12.5 belongs."
    )


def _find_decimal_separator(
    table: DelimitedTable, rows: Sequence[DelimitedRow], column_indices: Sequence[int]
) -> str:
    """Return "." or ",". Raises IsaregError if a separator in `rows` may instead group thousands."""
    cells = [
        (row.line_number, _normalize_number(row.get_cell(index))) for row in rows for index in column_indices
    ]
    separators = {mark for _, cell in cells if not _GROUPED_INTEGER.fullmatch(cell) for mark in cell}
    separators &= {".", ","}
    if not separators:
        separators = {"," if table.delimiter == ";" and any("," in cell for _, cell in cells) else "."}
    for line_number, cell in cells:
        if _GROUPED_INTEGER.fullmatch(cell) and {cell[-4]} != separators:
            raise IsaregError(
                f"{table.path}: line {line_number} has {cell!r}, whose {cell[-4]!r} may separate decimals or "
                "thousands. Write all coordinates with a decimal point and no thousands separator."
            )
    return max(separators)
