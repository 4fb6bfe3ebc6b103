"""The parts of NIfTI-1 that ITK loses: non-finite voxels, truncation, and a qform and sform that differ."""

from __future__ import annotations

import math
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.data.images import copy_metadata, create_image
from isareg.data.series import Timing
from isareg.io.compression import BLOCK_BYTES, open_decompressed, read_decompressed_bytes, write_chunks
from isareg.io.paths import ITK_FILE_LOCK, list_input_files, read_leading_bytes
from isareg.io.temporary import create_temporary_directory
from isareg.spatial.labels import declares_label_intent

# The metadata key of an image's original header, in hexadecimal.
HEADER_KEY = "isareg_nifti_header"
MAX_AXIS_LENGTH = 32_767
_HEADER_BYTES = 348
# The type and byte offset of each field that is used here, from nifti1.h.
_FIELDS = {
    "sizeof_hdr": ("<i4", 0),
    "dim_info": ("u1", 39),
    "dim": ("(8,)<i2", 40),
    "intent_code": ("<i2", 68),
    "datatype": ("<i2", 70),
    "bitpix": ("<i2", 72),
    "slice_start": ("<i2", 74),
    "pixdim": ("(8,)<f4", 76),
    "vox_offset": ("<f4", 108),
    "scl_slope": ("<f4", 112),
    "scl_inter": ("<f4", 116),
    "slice_end": ("<i2", 120),
    "slice_code": ("u1", 122),
    "xyzt_units": ("u1", 123),
    "slice_duration": ("<f4", 132),
    "toffset": ("<f4", 136),
    "qform_code": ("<i2", 252),
    "sform_code": ("<i2", 254),
    "quatern": ("(3,)<f4", 256),
    "qoffset": ("(3,)<f4", 268),
    "srow": ("(3,4)<f4", 280),
    "magic": ("S4", 344),
}
_HEADER_DTYPE = np.dtype(_FIELDS)  # type: ignore[call-overload]
_GEOMETRY_FIELDS = ("xyzt_units", "qform_code", "sform_code", "quatern", "qoffset", "srow")
_SLICE_TIMING_FIELDS = ("dim_info", "slice_start", "slice_end", "slice_code", "slice_duration")
_TIME_UNIT_MASK = 0x38
_TIME_UNIT_CODES = {"s": 8, "ms": 16, "us": 24, "Hz": 32, "ppm": 40, "rad/s": 48}
_DATATYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"
}  # fmt: skip


def is_nifti_name(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".nii", ".hdr", ".img"))


def read_nifti_header(path: Path) -> Array | None:
    """The NIfTI-1 or Analyze header of `path`, as a structured scalar in the file's byte order, or None."""
    header_path = next((file for file in list_input_files(path) if _has_suffix(file, ".hdr")), path)
    with open_decompressed(header_path) as file:
        return parse_header(file.read(_HEADER_BYTES))


def parse_header(content: bytes) -> Array | None:
    """A writable structured scalar of the 348 bytes `content`, or None if they are not a header."""
    if len(content) == _HEADER_BYTES:
        for dtype in (_HEADER_DTYPE, _HEADER_DTYPE.newbyteorder()):
            if (header := np.frombuffer(bytearray(content), dtype).reshape(()))[
                "sizeof_hdr"
            ] == _HEADER_BYTES:
                return header
    return None


def serialize_header(header: Array) -> bytes:
    """All bytes of `header`. Its own `tobytes` omits those between the named fields."""
    return bytes(header.reshape(1).view(np.uint8).tobytes())


def is_scalar_nifti(header: Array) -> bool:
    """Whether `header` is NIfTI-1, not Analyze, with one real value per voxel and frame."""
    has_components = (header["dim"][5 : header["dim"][0] + 1] > 1).any()
    return _has_nifti_magic(header) and int(header["datatype"]) in _DATATYPES and not has_components


def read_prototype(header: Array) -> sitk.Image:
    """An image of one voxel with the spatial geometry and the pixel type that ITK reads from `header`."""
    stub = parse_header(serialize_header(header))
    assert stub is not None
    stub["dim"] = [min(header["dim"][0], 3), *[1] * 7]
    stub["magic"], stub["vox_offset"] = b"n+1", _HEADER_BYTES + 4
    with create_temporary_directory() as directory, ITK_FILE_LOCK:
        (path := directory / "header.nii").write_bytes(serialize_header(stub) + bytes(64))
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    return _attach_header(_create_prototype(reader, header), header)


def get_timing(header: Any) -> Timing:
    """The timing in `header`, which is indexed by field name."""
    units_by_code = {code: unit for unit, code in _TIME_UNIT_CODES.items()}
    start, step = np.nan_to_num([float(header["toffset"]), float(header["pixdim"][4])], posinf=0, neginf=0)
    return Timing(
        float(start), float(step), units_by_code.get(int(header["xyzt_units"]) & _TIME_UNIT_MASK, "")
    )


def set_timing(header: Array, frame_count: int, timing: Timing) -> None:
    """Makes the 3D `header` that of a series of `frame_count` frames."""
    if timing.unit not in _TIME_UNIT_CODES:
        timing = timing.convert_to_seconds()
    header["dim"][[0, 4]] = 4, frame_count
    header["pixdim"][4], header["toffset"] = timing.step, timing.start
    header["xyzt_units"] = int(header["xyzt_units"]) & ~_TIME_UNIT_MASK | _TIME_UNIT_CODES.get(timing.unit, 0)


def copy_slice_timing(source: sitk.Image, header: Array) -> None:
    """Copies the slice order and duration to `header`, if `source` was read from a NIfTI file."""
    if source.HasMetaDataKey(HEADER_KEY):
        for field in _SLICE_TIMING_FIELDS:
            header[field] = _get_attached_header(source)[field]


def read_frames(path: Path, header: Array, prototype: sitk.Image) -> Generator[sitk.Image]:
    """Yields the frames of the 4D file `path` in one pass. Raises as `read_nifti` does."""
    shape = header["dim"][3:0:-1].tolist()
    dtype = np.dtype(header["dim"].dtype.byteorder + _DATATYPES[int(header["datatype"])])
    with open_decompressed(_find_data_file(path)) as file:
        file.seek(_get_data_offset(header))
        for _ in range(int(header["dim"][4])):
            stored = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype, math.prod(shape))
            yield _create_scalar_image(prototype, header, stored.reshape(shape))
        file.read()  # verifies the checksum


def read_nifti(reader: sitk.ImageFileReader, header: Array) -> sitk.Image:
    """The image whose information `reader` has read. `header` is from `read_nifti_header`.

    The file is decompressed once, here: ITK ignores a wrong length or checksum and reads non-finite values
    as 0. Raises EOFError, OSError or zlib.error if it is truncated or corrupt.
    """
    data_path = _find_data_file(Path(reader.GetFileName()))
    content, offset = read_decompressed_bytes(data_path), _get_data_offset(header)
    count = math.prod(header["dim"][1 : header["dim"][0] + 1].clip(min=1).tolist())
    if len(content) < offset + count * int(header["bitpix"]) // 8:
        raise EOFError(data_path)
    if (code := _DATATYPES.get(int(header["datatype"]))) is None:
        return reader.Execute()  # complex or RGB voxels, which no caller accepts
    stored = np.frombuffer(content, header["dim"].dtype.byteorder + code, count, offset)
    if reader.GetNumberOfComponents() > 1 or reader.GetDimension() > 3:
        image = _restore_non_finite(_read_through_itk(reader, content), stored)
    else:
        prototype = _create_prototype(reader, header)
        image = _create_scalar_image(prototype, header, stored.reshape(reader.GetSize()[::-1]))
    return _attach_header(image, header)


def finalize_nifti(uncompressed: Path, path: Path, image: sitk.Image, reference: sitk.Image | None) -> None:
    """Completes the file `uncompressed`, which ITK wrote from `image`, and stores it as `path`.

    ITK derives both the qform and the sform from the one that it read, whereas nibabel and FSL prefer the
    sform. With both forms of `reference`, the file overlays `reference` in each of these programs.
    """
    content = read_leading_bytes(uncompressed, _HEADER_BYTES)
    header = np.frombuffer(bytearray(content), _HEADER_DTYPE).reshape(())
    if reference is not None and reference.HasMetaDataKey(HEADER_KEY):
        _copy_geometry(reference, image, header)
        _overwrite_header(uncompressed, header)
        # Where the sform's scale contradicts pixdim, no padded grid satisfies both ITK and nibabel.
        if not _has_itk_origin(uncompressed, image):
            header = np.frombuffer(bytearray(content), _HEADER_DTYPE).reshape(())
    if declares_label_intent(image):
        header["intent_code"] = int(image.GetMetaData("intent_code"))
    _overwrite_header(uncompressed, header)
    if path.suffix.lower() == ".gz":
        with uncompressed.open("rb") as source:
            write_chunks(iter(partial(source.read, BLOCK_BYTES), b""), path)


def _overwrite_header(path: Path, header: Array) -> None:
    with path.open("r+b") as file:
        file.write(serialize_header(header))


def _has_itk_origin(path: Path, image: sitk.Image) -> bool:
    """Whether ITK reads the origin of `image` from `path`, to a hundredth of a voxel."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with ITK_FILE_LOCK:
        reader.ReadImageInformation()
    distance = math.dist(reader.GetOrigin(), image.GetOrigin()[: reader.GetDimension()])
    return bool(distance < 0.01 * min(image.GetSpacing()))


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffix)


def _has_nifti_magic(header: Array) -> bool:
    return header["magic"] in (b"n+1", b"ni1")


def _attach_header(image: sitk.Image, header: Array) -> sitk.Image:
    if _has_nifti_magic(header):
        image.SetMetaData(HEADER_KEY, header.astype(_HEADER_DTYPE).tobytes().hex())
    return image


def _get_attached_header(image: sitk.Image) -> Any:
    return np.frombuffer(bytes.fromhex(image.GetMetaData(HEADER_KEY)), _HEADER_DTYPE)[0]


def _find_data_file(path: Path) -> Path:
    return next((file for file in list_input_files(path) if _has_suffix(file, ".img")), path)


def _get_data_offset(header: Array) -> int:
    return max(int(header["vox_offset"]), _HEADER_BYTES if header["magic"] == b"n+1" else 0)


def _create_prototype(reader: sitk.ImageFileReader, header: Array) -> sitk.Image:
    """An image of one voxel with the pixel type and the geometry that `reader` reports."""
    prototype = sitk.Image([1] * reader.GetDimension(), reader.GetPixelID())
    # A negative pixdim reverses its axis.
    prototype.SetSpacing(np.abs(reader.GetSpacing()).tolist())
    axes = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * np.sign(reader.GetSpacing())
    prototype.SetDirection(axes.ravel().tolist())
    prototype.SetOrigin(reader.GetOrigin())
    prototype.SetMetaData("intent_code", str(header["intent_code"]))
    return prototype


def _create_scalar_image(prototype: sitk.Image, header: Array, stored: Array) -> sitk.Image:
    """An image of the `stored` values (k, j, i), scaled as `header` says, with the type of `prototype`."""
    dtype = sitk.GetArrayFromImage(prototype).dtype
    voxels = stored.astype(dtype, copy=False)
    slope, intercept = np.nan_to_num(
        [float(header["scl_slope"]), float(header["scl_inter"])], posinf=0, neginf=0
    )
    if dtype.kind == "f" and _has_nifti_magic(header) and slope and (slope, intercept) != (1, 0):
        voxels = (voxels * slope + intercept).astype(dtype)
    return create_image(voxels, prototype)


def _read_through_itk(reader: sitk.ImageFileReader, content: Array) -> sitk.Image:
    """ITK converts the components of vector images. It is given the decompressed `content`."""
    if not reader.GetFileName().endswith(".nii.gz"):
        return reader.Execute()
    with create_temporary_directory() as directory:
        (path := directory / "input.nii").write_bytes(content.data)
        return sitk.ReadImage(str(path))


def _restore_non_finite(image: sitk.Image, stored: Array) -> sitk.Image:
    """`image` with the non-finite values of `stored` (N,), which holds one component after another."""
    if np.isfinite(stored).all():
        return image
    voxels = sitk.GetArrayFromImage(image)
    stored = stored.reshape(image.GetNumberOfComponentsPerPixel(), -1).T.reshape(voxels.shape)
    np.copyto(voxels, stored, where=~np.isfinite(stored))
    restored = sitk.GetImageFromArray(voxels, isVector=image.GetNumberOfComponentsPerPixel() > 1)
    restored.CopyInformation(image)
    return copy_metadata(image, restored)


def _copy_geometry(reference: sitk.Image, image: sitk.Image, header: Array) -> None:
    """Sets both forms in `header` from `reference`, if the axes of `image` are parallel to its axes."""
    source = _get_attached_header(reference)
    # From an index (i, j, k, 1) of `image` to one of `reference`.
    index_map = np.eye(4)
    if image.GetDimension() == 3:
        matrix = np.linalg.solve(Grid.from_image(reference).matrix, Grid.from_image(image).matrix)
        index_map = matrix[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])].round(6)
    elif (image.GetOrigin(), image.GetSpacing()) != (reference.GetOrigin()[:2], reference.GetSpacing()[:2]):
        return
    scale, shift = index_map.diagonal()[:3], index_map[:3, 3]
    is_parallel = np.array_equal(index_map[:3, :3], np.diag(np.abs(scale)))
    if not is_parallel or not (source["qform_code"] or source["sform_code"] or not shift.any()):
        return
    for field in _GEOMETRY_FIELDS:
        header[field] = source[field]
    header["pixdim"][:4] = source["pixdim"][:4] * [1, *scale]
    header["srow"] = source["srow"] @ index_map
    handedness = -1 if source["pixdim"][0] < 0 else 1
    header["qoffset"] += _rotate_vector(source["quatern"], shift * source["pixdim"][1:4] * [1, 1, handedness])


def _rotate_vector(quaternion: Array, vector: Array) -> Array:
    """`vector` (3,) rotated by the unit quaternion whose imaginary part is `quaternion` (3,)."""
    imaginary = quaternion.astype(np.float64)
    real_squared = 1 - imaginary @ imaginary
    # The threshold of nifti_quatern_to_mat44, below which the rotation is by 180 degrees.
    real = math.sqrt(real_squared) if real_squared > 1e-7 else 0
    return np.asarray(vector + 2 * np.cross(imaginary, np.cross(imaginary, vector) + real * vector))
