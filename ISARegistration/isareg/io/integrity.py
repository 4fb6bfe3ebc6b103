"""Detects truncated NRRD, MetaImage and VTK files that ITK reads without an error."""

from __future__ import annotations

import math
import re
from pathlib import Path

import SimpleITK as sitk

from isareg.io.paths import read_leading_bytes

_MAX_HEADER_BYTES = 1 << 16


def is_truncated(reader: sitk.ImageFileReader) -> bool:
    """Whether the file whose information `reader` has read lacks voxel data."""
    path = Path(reader.GetFileName())
    if path.suffix.lower() in (".nrrd", ".mha"):
        return _has_zeroed_checksum(path)
    return path.suffix.lower() == ".vtk" and _is_truncated_vtk(reader, path)


def _has_zeroed_checksum(path: Path) -> bool:
    """An interrupted copy of a compressed file can have its full length and end in zeros."""
    header = read_leading_bytes(path, _MAX_HEADER_BYTES)
    if not re.search(rb"(?im)^(encoding: *gz|CompressedData *= *true)", header):
        return False
    with path.open("rb") as file:
        file.seek(-16, 2)
        return not any(file.read())


def _is_truncated_vtk(reader: sitk.ImageFileReader, path: Path) -> bool:
    header = re.match(
        rb"(?s).*?\nBINARY\s.*?\nLOOKUP_TABLE .*?\n", read_leading_bytes(path, _MAX_HEADER_BYTES)
    )
    voxel = sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
    data_bytes = math.prod(reader.GetSize()) * sitk.GetArrayViewFromImage(voxel).nbytes
    return header is not None and header.end() + data_bytes > path.stat().st_size
