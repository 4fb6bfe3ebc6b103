"""The calibration and axes of ImageJ and OME TIFF stacks, which ITK ignores."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import SimpleITK as sitk

from isareg.errors import IsaregError

_IMAGE_DESCRIPTION, _X_RESOLUTION, _Y_RESOLUTION = 270, 282, 283
_MILLIMETRES_PER_UNIT = {
    r"pixels?|": 1.0,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"(u|µ|μ|\\u00b5|\\u03bc|&#181;|\ufffd)m|microns?|micromet(er|re)s?": 1e-3,
    r"mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"inch(es)?|in": 25.4,
    r"m|met(er|re)s?": 1e3,
}


@dataclass(frozen=True)
class _Stack:
    """What the description of a stack declares. `spacing` and `origin` (x, y, z) are in millimetres."""

    channel_count: int
    frame_count: int
    slice_count: int
    spacing: list[float]
    origin: list[float]
    slope: float = 1.0
    intercept: float = 0.0


def calibrate_tiff(image: sitk.Image, path: Path, name: str) -> sitk.Image:
    """`image`, which ITK read from `path`, with the geometry and value scale that the file declares.

    Raises IsaregError, with `name`, unless its pages are the slices of one volume; and struct.error if the
    file is truncated.
    """
    with path.open("rb") as file:
        description, resolution = _read_first_page_tags(file)
    try:
        if description.startswith("ImageJ="):
            stack = _parse_imagej(description, resolution)
        elif pixels := re.search(r"<(?:\w+:)?Pixels\s[^>]*>", description):
            stack = _parse_ome(pixels[0])
        else:
            return image
    except (ValueError, KeyError) as error:
        raise IsaregError(f"{name}: its calibration cannot be used ({error}). Save it as NRRD.") from error
    _require_single_volume(stack, max(image.GetDepth(), 1), name)
    if (stack.slope, stack.intercept) != (1, 0) and image.GetNumberOfComponentsPerPixel() == 1:
        image = sitk.Cast(image, sitk.sitkFloat32) * stack.slope + stack.intercept
    image.SetSpacing(stack.spacing[: image.GetDimension()])
    image.SetOrigin(stack.origin[: image.GetDimension()])
    return image


def _require_single_volume(stack: _Stack, page_count: int, name: str) -> None:
    if stack.channel_count > 1:
        raise IsaregError(
            f"{name}: it is a hyperstack of {stack.channel_count} channels. Split the channels and use one."
        )
    if stack.frame_count > 1:
        raise IsaregError(
            f"{name}: it is a time series of {stack.frame_count} frames. Save one frame and use that or, if "
            "the frames are slices, correct that in ImageJ (Image > Properties)."
        )
    if stack.slice_count != page_count:
        raise IsaregError(
            f"{name}: it declares {stack.slice_count} slices but has {page_count} TIFF pages, so it is "
            "truncated, or a stack that only ImageJ reads. Save it as NRRD."
        )


def _parse_imagej(description: str, resolution: list[float]) -> _Stack:
    """`resolution` (x, y) is in pixels per unit."""
    fields = dict(re.findall(r"(?m)^(\w+)=(.*?)\s*$", description))
    sizes = [1 / resolution[0], 1 / resolution[1], abs(float(fields.get("spacing", 1))) or 1]
    units = [fields.get(f"{axis}unit", fields.get("unit", "")) for axis in "xyz"]
    spacing = [_convert_to_millimetres(size, unit) for size, unit in zip(sizes, units, strict=True)]
    # Function 0 is the straight line, by which ImageJ also stores signed 16-bit values.
    if fields.get("cf", "0") != "0":
        raise ValueError("its intensity calibration is not linear")
    return _Stack(
        int(fields.get("channels", 1)),
        int(fields.get("frames", 1)),
        int(fields.get("slices", fields.get("images", 1))),
        spacing,
        [-float(fields.get(f"{axis}origin", 0)) * size for axis, size in zip("xyz", spacing, strict=True)],
        float(fields.get("c1", 1)),
        float(fields.get("c0", 0)),
    )


def _parse_ome(element: str) -> _Stack:
    """`element` is the start tag of the OME-XML Pixels element."""
    fields = dict(re.findall(r"""(\w+)=["']([^"']*)""", element))
    spacing = [
        _convert_to_millimetres(float(fields[key]), fields.get(f"{key}Unit", "um")) if key in fields else 0
        for key in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
    ]
    spacing = [size or spacing[0] or 1 for size in spacing]
    return _Stack(int(fields["SizeC"]), int(fields["SizeT"]), int(fields["SizeZ"]), spacing, [0, 0, 0])


def _convert_to_millimetres(length: float, unit: str) -> float:
    for pattern, factor in _MILLIMETRES_PER_UNIT.items():
        if re.fullmatch(pattern, unit, re.IGNORECASE) and np.isfinite(length) and length > 0:
            return length * factor
    raise ValueError(f"its voxel size is {length:g} {unit}")


def _read_first_page_tags(file: BinaryIO) -> tuple[str, list[float]]:
    """The description and the resolution (x, y). Visits every page, as ITK ignores a truncated page list."""
    signature = file.read(4)
    order = "<" if signature.startswith(b"II") else ">"
    count_code, offset_code = "QQ" if b"+" in signature else "HI"  # "+" marks BigTIFF
    offset_size = struct.calcsize(order + offset_code)
    entry = struct.Struct(f"{order}HH{offset_code}{offset_size}s")

    def read_number(code: str) -> int:
        return int(struct.unpack(order + code, file.read(struct.calcsize(order + code)))[0])

    def iterate_pages() -> Iterator[bytes]:
        file.seek(offset_size)
        visited = {0}
        while (offset := read_number(offset_code)) not in visited:
            visited.add(offset)
            file.seek(offset)
            yield file.read(min(read_number(count_code), 0xFFFF) * entry.size)

    first_page, *_ = iterate_pages()
    values = {}
    for tag, _, count, value in entry.iter_unpack(first_page):
        if tag in (_IMAGE_DESCRIPTION, _X_RESOLUTION, _Y_RESOLUTION):
            size = min(count, 1 << 20) if tag == _IMAGE_DESCRIPTION else 8
            if size > offset_size:
                file.seek(struct.unpack(order + offset_code, value)[0])
            values[tag] = file.read(size) if size > offset_size else value[:size]
    ratios = [
        struct.unpack(f"{order}II", values.get(tag, bytes(8))) for tag in (_X_RESOLUTION, _Y_RESOLUTION)
    ]
    resolution = [pixels / units if pixels and units else 1.0 for pixels, units in ratios]
    return values.get(_IMAGE_DESCRIPTION, b"").decode("utf-8", "replace").rstrip("\0"), resolution
