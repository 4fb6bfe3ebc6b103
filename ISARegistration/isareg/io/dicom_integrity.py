"""Detects the damaged files of a DICOM series. A lost first or last slice leaves no gap in the positions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.dicom_tags import SERIES_KEYWORDS, DicomHeader

_SERIES_UID, _INSTANCE_UID = "SeriesInstanceUID", "MediaStorageSOPInstanceUID"


def create_damaged_file_error(file: str | Path) -> IsaregError:
    return IsaregError(
        f"{file}: this DICOM file is truncated, damaged or unreadable. Copy it again, or move it out of the "
        "directory if it is not part of the series."
    )


def require_complete_series(files: Collection[Path], headers: Mapping[Path, DicomHeader]) -> None:
    """Raises if a damaged file belongs with the intact `files`. `headers` covers their whole directory."""
    members = {path: headers[path] for path in files}
    others = {path: header for path, header in headers.items() if path not in members}
    expected = next(iter(members.values())).values
    instances = {header.values.get(_INSTANCE_UID) for header in members.values()}
    other_series = defaultdict(list)
    for path, header in others.items():
        if _differs(header, expected, (_SERIES_UID,)):
            other_series[header.values[_SERIES_UID]].append(path.name)
    for path, header in others.items():
        if header.is_other_format or (header.has_pixel_data and not header.is_truncated):
            continue
        if _differs(header, expected, (_SERIES_UID, "MediaStorageSOPClassUID", "SOPClassUID")):
            continue
        if 1 < len(instances) == len(members) and header.values.get(_INSTANCE_UID, "?") in instances:
            continue  # an interrupted copy of a slice that is also present intact
        if _SERIES_UID in header.values or _may_be_member(path.name, header, members, other_series.values()):
            raise create_damaged_file_error(path)


def get_natural_sort_key(name: str) -> str:
    """A key that sorts the numbers within `name` by value."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _differs(header: DicomHeader, expected: Mapping[str, str], keywords: Sequence[str]) -> bool:
    """Whether `header` and `expected` both have one of `keywords`, with different values."""
    return any(
        header.values[key] != expected[key] for key in keywords if key in header.values and key in expected
    )


def _may_be_member(
    name: str, header: DicomHeader, members: Mapping[Path, DicomHeader], other_series: Collection[list[str]]
) -> bool:
    """For a file that ends before its SeriesInstanceUID: its other attributes decide, or else its `name`."""
    member_names = {path.name for path in members}
    shared = set.intersection(*(set(member.values.items()) for member in members.values()))
    if _differs(header, dict(shared), SERIES_KEYWORDS):
        return False
    if not header.values and _classify_name(name) not in map(_classify_name, member_names):
        return False
    if not _shares_affixes(name, member_names) and any(
        _shares_affixes(name, names) for names in other_series
    ):
        return False
    # Where files are numbered across series, each series has one contiguous range of numbers.
    all_names = [name, *member_names, *(other for names in other_series for other in names)]
    order = sorted(all_names, key=get_natural_sort_key)
    indices = [index for index, other in enumerate(order) if other in member_names]
    is_contiguous = 1 < len(indices) == indices[-1] - indices[0] + 1
    return not is_contiguous or order.index(name) in (indices[0] - 1, indices[-1] + 1)


def _classify_name(name: str) -> tuple[str, bool]:
    """The extension, and whether `name` is numbered. They distinguish an empty slice from an empty README."""
    extension = Path(name).suffix.lower()
    return extension if extension[1:].isalpha() else "", extension == ".dcm" or bool(re.search(r"\d", name))


def _shares_affixes(name: str, names: Collection[str]) -> bool:
    """Whether `name` has the common prefix and suffix of `names`, with each number as one token."""
    tokens, *other_tokens = (re.findall(r"\d+|\D", text) for text in (name, *names))
    for step in (1, -1):
        columns = zip(*(other[::step] for other in other_tokens), strict=False)
        shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        if tokens[::step][: len(shared)] != shared:
            return False
    return True
