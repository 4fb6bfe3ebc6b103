"""Interprets the header of a point table: its columns, their unit and their coordinate system."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isareg.data.grid import Array
from isareg.data.points import LPS_SIGNS, MILLIMETRES_PER_UNIT
from isareg.errors import IsaregError
from isareg.io.delimited import DelimitedRow, DelimitedTable

NUMBER_PATTERN = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_AXIS_SETS = ("lps", "ras", "xyz", "xy")
_NAME_TITLES = ("label", "name", "landmark", "landmark name", "point name")
# These name the points only if they hold text: row numbers can start at 0 in one file and 1 in another.
_INDEX_TITLES = ("id", "point", "index", "")
_SYSTEM_TITLES = ("coordinatesystem", "coordinate system")
_COORDINATE_WORDS = {"pos", "position", "coord", "coordinate", "world", "physical"}
_UNITS = {*MILLIMETRES_PER_UNIT, "px", "pixel", "pixels", "vox", "voxel", "voxels"}
_QUALIFIERS = {*_COORDINATE_WORDS, *_UNITS, "lps", "ras"}
_FCSV_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}
_FCSV_LABEL_INDEX, _FCSV_STATUS_INDEX = 11, 14


@dataclass(frozen=True, eq=False)
class PointColumns:
    """Column indices. `scale` (3,) converts the two or three `coordinates` to LPS millimetres."""

    coordinates: tuple[int, ...]
    scale: Array
    name: int | None
    status: int | None


def is_point_header(cells: Sequence[str]) -> bool:
    return bool(_find_axes(cells))


def merge_unit_row(header: DelimitedRow, rows: list[DelimitedRow]) -> tuple[DelimitedRow, list[DelimitedRow]]:
    """Return `header` and `rows`; a first row that gives the coordinates' units is moved into `header`."""
    axes, cells = set(_find_axes(header.cells)), list(header.cells)
    for index in (index for index, cell in enumerate(header.cells) if _get_axis(cell) in axes):
        if not rows or (unit := _normalize_title(rows[0].get_cell(index))) not in _UNITS:
            return header, rows
        cells[index] += f" {unit}"
    return DelimitedRow(header.line_number, tuple(cells)), rows[1:]


def find_fcsv_columns(table: DelimitedTable) -> PointColumns:
    """Return the columns of Slicer's .fcsv format, whose rows have two more cells than its header."""
    titles = [_normalize_title(cell) for cell in table.header.cells] if table.header else []
    name_index = titles.index("label") if "label" in titles else _FCSV_LABEL_INDEX
    # Slicer reads a file without a declaration as RAS.
    system = _select_system(table, _find_declarations(table, r"coordinate\W?system"), "RAS")
    return PointColumns((1, 2, 3), LPS_SIGNS[system], name_index, _FCSV_STATUS_INDEX)


def find_table_columns(
    table: DelimitedTable, header: DelimitedRow, rows: Sequence[DelimitedRow]
) -> PointColumns:
    """Return the columns that `header` names. `rows` are the data rows of `table`."""
    titles = [_normalize_title(cell) for cell in header.cells]
    axes, column_axes = _find_axes(header.cells), [_get_axis(cell) for cell in header.cells]
    for axis in axes:
        if column_axes.count(axis) > 1:
            raise IsaregError(f"{table.path}: two columns are headed {axis!r}.")
    coordinates = tuple(column_axes.index(axis) for axis in axes)
    numeric_columns = {
        index
        for index in range(len(titles))
        if all(NUMBER_PATTERN.fullmatch(row.get_cell(index)) for row in rows)
    }
    if axes == "xy":
        _reject_unrecognized_z(table, titles, coordinates[1] + 1, numeric_columns)

    systems = _find_declarations(table, r"coordinate\W?system")
    systems |= {word for index in coordinates for word in titles[index].split() if word in ("lps", "ras")}
    systems |= {row.get_cell(titles.index(t)) for t in _SYSTEM_TITLES if t in titles for row in rows}
    if axes.upper() in LPS_SIGNS:
        systems.add(axes)
    elif not systems:
        systems = set(re.findall(r"(?i)(?<![a-z])(LPS|RAS)(?![a-z])", _get_comment_text(table)))
    scale = LPS_SIGNS[_select_system(table, systems, "LPS")].copy()
    scale[: len(axes)] *= _get_unit_scales(table, [titles[index] for index in coordinates])

    name_indices = [titles.index(title) for title in _NAME_TITLES if title in titles]
    name_indices += [i for i, t in enumerate(titles) if t in _INDEX_TITLES and i not in numeric_columns]
    status_index = titles.index("defined") if "defined" in titles else None
    return PointColumns(coordinates, scale, next(iter(name_indices), None), status_index)


def _normalize_title(cell: str) -> str:
    """Return the lower-case words of `cell`, separated by spaces: "# X_pos [mm]" gives "x pos mm"."""
    return " ".join(re.findall(r"[^\W_]+", cell.casefold()))


def _get_axis(cell: str) -> str:
    """Return the words of the title `cell` without qualifiers: "x" for "Position X (mm)" and "Xmm"."""
    words = re.sub(r"^(\w)mm$", r"\1", _normalize_title(cell)).split()
    return " ".join(word for word in words if word not in _QUALIFIERS)


def _find_axes(cells: Sequence[str]) -> str:
    """Return the first of `_AXIS_SETS` for which `cells` has all titles, or ""."""
    column_axes = {_get_axis(cell) for cell in cells}
    return next((axes for axes in _AXIS_SETS if set(axes) <= column_axes), "")


def _reject_unrecognized_z(
    table: DelimitedTable, titles: Sequence[str], z_index: int, numeric_columns: set[int]
) -> None:
    """Raise IsaregError if a column may hold z, by its title or by numbers at `z_index`."""
    known_titles = {*_NAME_TITLES, *_INDEX_TITLES, "x", "t", "defined"} - {""}
    for index, title in enumerate(titles):
        has_z_title = re.search(r"\b(z\w?|zcoord|zpos|slice|depth)\b", title)
        if has_z_title or (index == z_index and index in numeric_columns and title not in known_titles):
            raise IsaregError(
                f"{table.path}: there is no z column, and the column {title!r} may hold that coordinate. "
                "Head it z if it does; for 2D points, add a z column of zeros."
            )


def _get_comment_text(table: DelimitedTable) -> str:
    """Return the comments and the rows above the header, with cells separated by spaces."""
    header_line = table.header.line_number if table.header else 0
    rows = (row for row in table.rows if not row.has_data or row.line_number < header_line)
    return "\n".join(" ".join(row.cells) for row in rows if row is not table.header)


def _find_declarations(table: DelimitedTable, key_pattern: str) -> set[str]:
    """Return the values of the comment lines of the form "key = value" whose key matches `key_pattern`."""
    return set(re.findall(rf"(?im)^[#\t ]*{key_pattern}\b[\t :=]+([\w-]+)", _get_comment_text(table)))


def _select_system(table: DelimitedTable, declarations: set[str], default: str) -> str:
    systems = {_FCSV_SYSTEMS.get(value, value.upper()) for value in declarations if value} or {default}
    if len(systems) > 1:
        raise IsaregError(
            f"{table.path}: it names the coordinate systems {' and '.join(sorted(systems))}. Keep one."
        )
    if (system := systems.pop()) not in LPS_SIGNS:
        raise IsaregError(f"{table.path}: its coordinate system is {system!r}, not LPS or RAS.")
    return system


def _get_unit_scales(table: DelimitedTable, titles: Sequence[str]) -> Array:
    """Return the millimetres per unit for each of the coordinate `titles`."""
    declared_units = {unit.casefold() for unit in _find_declarations(table, "units?")}
    title_units = [set(title.split()) & _UNITS for title in titles]
    shared_units = declared_units.union(*title_units) or {"mm"}
    scales = []
    for own_units in title_units:
        units = {re.sub(r"^millimet(er|re)s?$", "mm", unit) for unit in own_units or shared_units}
        if len(units) > 1 or not units <= MILLIMETRES_PER_UNIT.keys():
            raise IsaregError(
                f"{table.path}: its coordinates are in {' and '.join(sorted(units))}. Convert them to mm."
            )
        scales.append(MILLIMETRES_PER_UNIT[units.pop()])
    return np.array(scales)
