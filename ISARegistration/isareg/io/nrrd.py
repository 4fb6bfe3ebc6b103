"""Reads and writes 4D NRRD files one frame at a time. ITK holds a whole file in memory."""

from __future__ import annotations

import gzip
import math
import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.data.images import create_image
from isareg.data.series import TimeSeries, Timing
from isareg.errors import IsaregError
from isareg.io.arrays import create_prototype
from isareg.io.images import require_within_voxel_limit

_TYPE_NAMES = {
    "i1": ("int8", "int8_t", "signed char"),
    "u1": ("uint8", "uint8_t", "uchar", "unsigned char"),
    "i2": ("int16", "int16_t", "short", "short int", "signed short", "signed short int"),
    "u2": ("uint16", "uint16_t", "ushort", "unsigned short", "unsigned short int"),
    "i4": ("int32", "int32_t", "int", "signed int"),
    "u4": ("uint32", "uint32_t", "uint", "unsigned int"),
    "i8": (
        "int64",
        "int64_t",
        "longlong",
        "long long",
        "long long int",
        "signed long long",
        "signed long long int",
    ),
    "u8": ("uint64", "uint64_t", "ulonglong", "unsigned long long", "unsigned long long int"),
    "f4": ("float",),
    "f8": ("double",),
}
_CODES_BY_TYPE_NAME = {name: code for code, names in _TYPE_NAMES.items() for name in names}
_LPS_SIGNS_BY_SPACE = {
    "rightanteriorsuperior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "leftanteriorsuperior": (1, -1, 1),
    "las": (1, -1, 1),
}
_SPATIAL_KINDS = ("domain", "space")
_SEQUENCE_KEY = re.compile(r"MultiVolume\.|axis \d index")
# Segmentations have layers, and the gradients of a diffusion-weighted series would have to be rotated.
_NON_SERIES_KEY = re.compile(r"Segment\d+_|DWMRI_")
_TRANSPOSE_BUFFER_BYTES = 1 << 24


@dataclass(frozen=True)
class _Header:
    fields: dict[str, str]  # by lower-case name without spaces
    metadata: dict[str, str]
    byte_count: int

    def get_strings(self, field: str, default: str = "") -> list[str]:
        """The quoted strings of `field`, one for each of the four axes."""
        return [*re.findall(r'"((?:[^"\\]|\\.)*)"', self.fields.get(field, "")), *[default] * 4][:4]


def open_nrrd_series(path: Path, name: str) -> TimeSeries | None:
    """The series in `path`, or None if it holds anything else. A damaged header raises ValueError."""
    header = _read_header(path)
    sizes = [int(size) for size in header.fields.get("sizes", "").split()]
    if len(sizes) != 4 or (axis := _find_frame_axis(header)) is None or sizes[axis] < 2:
        return None
    fields, frame_count = header.fields, sizes.pop(axis)
    if (code := _CODES_BY_TYPE_NAME.get(fields.get("type", "").lower())) is None or min(sizes) < 1:
        raise ValueError(path)
    require_within_voxel_limit(sizes, name)
    has_file_list = re.search(r"^LIST\b|%\d*d", fields.get("datafile", ""))
    has_skip = any(int(fields.get(skip, 0)) for skip in ("lineskip", "byteskip"))
    if fields.get("encoding", "").lower() not in ("raw", "gz", "gzip") or has_file_list or has_skip:
        raise IsaregError(
            f"{name}: a NRRD series needs raw or gzip encoding, in one data file without a skip. Save it so."
        )
    prototype, timing = _parse_geometry(header, axis, name)
    timing = _parse_index_values(header, axis, frame_count) or timing
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)

    def read_frames() -> Generator[sitk.Image]:
        voxel_count = math.prod(sizes)
        with ExitStack() as stack:
            file = stack.enter_context(_open_data(path, header))
            if axis == 0:
                file = stack.enter_context(_transpose_to_file(file, frame_count, voxel_count, dtype.itemsize))
            for _ in range(frame_count):
                stored = np.frombuffer(file.read(voxel_count * dtype.itemsize), dtype, voxel_count)
                yield create_image(stored.astype(code, copy=False).reshape(sizes[::-1]), prototype)
            file.read()  # verifies the checksum

    return TimeSeries(name, frame_count, timing, read_frames)


def format_nrrd_header(frame: sitk.Image, frame_count: int, timing: Timing, is_sequence: bool) -> bytes:
    """The header of `frame_count` raw frames like `frame`: ITK's 4D image, or Slicer's sequence."""
    dtype, matrix = sitk.GetArrayViewFromImage(frame).dtype, Grid.from_image(frame).matrix
    axes, origin = matrix[:3, 2::-1].T.tolist(), matrix[:3, 3].tolist()
    lines = [
        "NRRD0005",
        f"type: {_TYPE_NAMES[dtype.str[1:]][0]}",
        "dimension: 4",
        f"sizes: {' '.join(map(str, (*frame.GetSize(), frame_count)))}",
        "endian: little",
        "encoding: raw",
    ]
    if is_sequence:
        values = timing.index_values or [f"{timing.start + n * timing.step:.9g}" for n in range(frame_count)]
        is_numeric = all(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value, re.IGNORECASE) for value in values)
        lines += [
            "space: left-posterior-superior",
            f"space directions: {_format_vectors(axes)} none",
            f"space origin: {_format_vectors([origin])}",
            "kinds: domain domain domain list",
            f'labels: "" "" "" "{timing.index_name}"',
            f'units: "" "" "" "{timing.unit}"',
            f"axis 3 index type:={'numeric' if is_numeric else 'text'}",
            f"axis 3 index values:={' '.join(quote(value, '+') for value in values)}",
        ]
    else:
        timing = timing.convert_to_seconds()
        time_axis = [0, 0, 0, timing.step or 1]
        lines += [
            "space dimension: 4",
            f"space directions: {_format_vectors([*([*axis, 0] for axis in axes), time_axis])}",
            f"space origin: {_format_vectors([[*origin, timing.start]])}",
            f'space units: "mm" "mm" "mm" "{timing.unit}"',
            "kinds: domain domain domain domain",
        ]
    return "\n".join([*lines, "", ""]).encode()


def _format_vectors(vectors: list[list[float]]) -> str:
    return " ".join(f"({','.join(map(repr, vector))})" for vector in vectors)


def _parse_vectors(text: str) -> list[list[float]]:
    return [[float(number) for number in vector.split(",")] for vector in re.findall(r"\((.*?)\)", text)]


def _read_header(path: Path) -> _Header:
    fields, metadata = {}, {}
    with path.open("rb") as file:
        if file.readline(16).startswith(b"NRRD"):
            while line := file.readline().decode("utf-8", "replace").rstrip("\r\n"):
                if not (entry := re.fullmatch(r"([^#].*?):([= ])(.*)", line)):
                    continue
                if entry[2] == "=":
                    metadata[entry[1]] = entry[3]
                else:
                    fields[entry[1].lower().replace(" ", "")] = entry[3].strip()
        return _Header(fields, metadata, file.tell())


def _find_frame_axis(header: _Header) -> int | None:
    """0 or 3, or None if the fourth axis is not one of frames."""
    kinds = header.fields.get("kinds", "domain " * 4).lower().split()
    if len(kinds) != 4 or any(map(_NON_SERIES_KEY.match, header.metadata)):
        return None
    has_sequence_keys = any(map(_SEQUENCE_KEY.match, header.metadata))
    if kinds[0] in ("list", "time") or (kinds[0] == "vector" and has_sequence_keys):
        return 0
    are_spatial = all(kind in (*_SPATIAL_KINDS, "???", "none") for kind in kinds[:3])
    if are_spatial and header.fields.get("spacedirections", "").startswith("none"):
        return 0
    return 3 if are_spatial and kinds[3] in (*_SPATIAL_KINDS, "list", "time", "???", "none") else None


def _parse_geometry(header: _Header, axis: int, name: str) -> tuple[sitk.Image, Timing]:
    fields = header.fields
    spacings = np.nan_to_num(np.array(fields.get("spacings", "1 1 1 1").split(), float), nan=1).reshape(4)
    axes = np.array(_parse_vectors(fields.get("spacedirections", "")) or np.diag(np.delete(spacings, axis)))
    origin = np.array(_parse_vectors(fields.get("spaceorigin", "")) or [[0.0] * axes.shape[1]])[0]
    timing = Timing(0, float(spacings[axis]), header.get_strings("units")[axis])
    if axes.shape == (4, 4) and len(origin) == 4:
        timing = Timing(float(origin[3]), float(axes[axis, 3]), header.get_strings("spaceunits")[3])
        axes = np.delete(axes, axis, 0)
    elif milliseconds := header.metadata.get("DICOM_0018_0080_RepetitionTime"):  # from dcm2niix
        timing = Timing(0, float(milliseconds) / 1000, "s")
    space = re.sub(r"-|t(ime)?$", "", fields.get("space", "").lower())
    matrix = np.eye(4)
    matrix[:3] = np.diag(_LPS_SIGNS_BY_SPACE.get(space, (1, 1, 1))) @ np.column_stack(
        [axes.T[:3], origin[:3]]
    )
    return create_prototype(matrix, name), timing


def _parse_index_values(header: _Header, axis: int, frame_count: int) -> Timing | None:
    """The timing of a Slicer sequence or multi-volume."""
    values = [unquote(value) for value in header.metadata.get(f"axis {axis} index values", "").split()]
    if len(values) == frame_count:
        label = header.get_strings("labels")[axis] or "frame"
        return Timing.from_index_values(values, header.get_strings("units")[axis], label)
    values = re.findall(r"[^,\s]+", header.metadata.get("MultiVolume.FrameLabels", ""))
    if len(values) == frame_count:
        unit = header.metadata.get("MultiVolume.FrameIdentifyingDICOMTagUnits", "")
        return Timing.from_index_values(values, re.sub(r'["\\]', "", unit))
    return None


@contextmanager
def _open_data(path: Path, header: _Header) -> Iterator[BufferedIOBase]:
    data_name = header.fields.get("datafile")
    with (path.parent / data_name if data_name else path).open("rb") as file:
        file.seek(0 if data_name else header.byte_count)
        yield file if header.fields["encoding"].lower() == "raw" else gzip.GzipFile(fileobj=file)


@contextmanager
def _transpose_to_file(
    source: BufferedIOBase, frame_count: int, voxel_count: int, item_size: int
) -> Iterator[BufferedIOBase]:
    """A temporary file of (frames, voxels) from the (voxels, frames) in `source`, as older Slicers save."""
    block_length = max(_TRANSPOSE_BUFFER_BYTES // (frame_count * item_size), 1)
    read_items = partial(np.frombuffer, dtype=f"u{item_size}")
    with tempfile.TemporaryFile() as target:
        for start in range(0, voxel_count, block_length):
            length = min(block_length, voxel_count - start)
            block = read_items(source.read(length * frame_count * item_size)).reshape(length, frame_count)
            for frame_index, values in enumerate(block.T):
                target.seek((frame_index * voxel_count + start) * item_size)
                target.write(values.tobytes())
        source.read()  # verifies the checksum
        target.seek(0)
        yield target
