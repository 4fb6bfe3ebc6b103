"""Reads and writes volumes. An input that cannot be used raises an IsaregError with the cause."""

from __future__ import annotations

import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.data.images import copy_metadata, create_image
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.io import dicom, dicom_series, nifti
from isareg.io.arrays import MemoryImage, unpack_image
from isareg.io.atomic import create_write_error
from isareg.io.dicom_integrity import create_damaged_file_error
from isareg.io.dicom_tags import read_dicom_header
from isareg.io.integrity import is_truncated
from isareg.io.paths import (
    ITK_FILE_LOCK,
    FilePath,
    describe_source,
    is_encodable_path,
    require_readable,
    stage_for_itk,
)
from isareg.io.temporary import create_temporary_directory
from isareg.io.tiff import calibrate_tiff
from isareg.io.unsupported import describe_nifti_intent, describe_unsupported_format, describe_vector_image
from isareg.spatial.labels import CONTENT_KEY, is_segmentation
from isareg.spatial.planar import lift_image

type ImageSource = FilePath | MemoryImage

MAX_VOXELS = 2_000_000_000
# Single-file formats only: a header and its data file cannot be replaced atomically.
VOLUME_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
_NIFTI_SUFFIXES = (".nii.gz", ".nii")
_SHEARABLE_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
# ITK recognizes these only by a lower-case extension.
_IMAGE_IO_BY_SUFFIX = {".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
# These describe the file that an image was read from, and are never stored.
_PRIVATE_KEYS = (CONTENT_KEY, nifti.HEADER_KEY)


def require_within_voxel_limit(size: Sequence[int], name: str) -> None:
    """Raises an error about `name` if `size` (i, j, k) exceeds MAX_VOXELS."""
    if math.prod(size) > MAX_VOXELS:
        raise IsaregError(
            f"{name}: {' x '.join(map(str, size))} voxels is over the limit of {MAX_VOXELS:,}. "
            "Crop or downsample it."
        )


def read_scan(
    sources: ImageSource | Sequence[ImageSource], mask: ImageSource | None = None, role: str = "volume"
) -> Scan:
    """A scan from `sources`: one volume, or one per contrast. `role` names an in-memory image in errors."""
    contrasts = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not contrasts:
        raise IsaregError(f"The {role} needs at least one volume.")
    images = tuple(read_volume(contrast, role) for contrast in contrasts)
    mask_image = None if mask is None else read_labels(mask, f"{role} mask")
    return Scan(describe_source(contrasts[0], role), images, mask_image)


def read_labels(source: ImageSource, role: str) -> sitk.Image:
    """A mask or a label map with at least one nonzero voxel. A non-finite voxel is background."""
    image = read_volume(source, role)
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        finite = Grid.from_image(image).to_image(np.nan_to_num(voxels, posinf=0, neginf=0))
        image = copy_metadata(image, finite)
    if not sitk.GetArrayViewFromImage(image).any():
        raise IsaregError(f"{describe_source(source, role)}: every voxel is 0, so it marks nothing.")
    return image


def read_volume(source: ImageSource, role: str = "volume", *, allow_layers: bool = False) -> sitk.Image:
    """A scalar 3D image from a file, a DICOM series or an image. A 2D image becomes one slice.

    With `allow_layers`, a segmentation of overlapping segments is returned with one component per layer.
    """
    return convert_to_volume(read_image(source, role), describe_source(source, role), allow_layers)


def convert_to_volume(image: sitk.Image, name: str, allow_layers: bool) -> sitk.Image:
    """`read_volume` for a 2D or 3D `image` that is already read. `name` identifies it in errors."""
    if "complex" in image.GetPixelIDTypeAsString():
        raise IsaregError(f"{name}: its voxels are complex numbers. Save their magnitude and use that.")
    if image.GetNumberOfComponentsPerPixel() > 1:
        if not (allow_layers and is_segmentation(image)):
            raise IsaregError(f"{name}: {describe_vector_image(image)}.")
    elif "vector" in image.GetPixelIDTypeAsString():
        image = copy_metadata(image, sitk.VectorIndexSelectionCast(image, 0))
    return image if image.GetDimension() == 3 else copy_metadata(image, lift_image(image))


def read_image(source: ImageSource, role: str) -> sitk.Image:
    """A 2D or 3D image of any pixel type. `role` names an in-memory `source` in errors."""
    name = describe_source(source, role)
    if isinstance(source, sitk.Image):
        _require_single_volume(source.GetSize(), name)
        image = source
    elif isinstance(source, str | os.PathLike):
        require_readable(name)
        with ITK_FILE_LOCK, translate_read_errors(name):
            image = _read_path(Path(name), name)
    else:
        content = unpack_image(source, name)
        _require_single_volume(content.voxels.shape[::-1], name)
        image = content.get_frame(0)
    if not image.GetNumberOfPixels():
        raise IsaregError(f"{name}: it has no voxels.")
    require_finite_geometry(image, name)
    while image.GetDimension() > 3:
        image = copy_metadata(image, image[..., 0])
    return image


def require_finite_geometry(image: sitk.Image, name: str) -> None:
    if not np.isfinite([*image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()]).all():
        raise IsaregError(f"{name}: its origin, spacing or direction is not finite. Repair the header.")


def find_dicom_series(path: Path, name: str) -> dicom_series.Series | None:
    """The DICOM series that the directory or file `path` stands for, or None for a file of another format."""
    if path.is_dir():
        return dicom_series.find_only_series(path, name)
    if not path.is_file():
        raise IsaregError(f"{name}: it is a pipe or a device, not a regular file. Save the volume first.")
    header = read_dicom_header(path)
    if header.is_truncated:
        raise create_damaged_file_error(name)
    if header.has_pixel_data:
        return dicom_series.find_enclosing_series(path, header)
    dicom_series.require_image_object(header, name)
    if "SOPClassUID" in header.values:
        raise create_damaged_file_error(name)
    return None


def _read_path(path: Path, name: str) -> sitk.Image:
    if series := find_dicom_series(path, name):
        return read_dicom_volume(series, name)
    with stage_for_itk(path) as staged:
        return _read_file(staged, name)


def _read_file(path: Path, name: str) -> sitk.Image:
    """Reads a file of any format but DICOM."""
    reader = read_information(path, name)
    header = nifti.read_nifti_header(path) if nifti.is_nifti_name(path) else None
    if header is not None:
        _require_single_volume(reader.GetSize(), name, describe_nifti_intent(int(header["intent_code"])))
        return nifti.read_nifti(reader, header)
    _require_single_volume(reader.GetSize(), name)
    image = read_pixels(reader, name)
    return calibrate_tiff(image, path, name) if path.suffix.lower() in (".tif", ".tiff") else image


def read_pixels(reader: sitk.ImageFileReader, name: str) -> sitk.Image:
    """The image whose header `reader` has read, unless its file is truncated."""
    if is_truncated(reader):
        raise _create_truncation_error(name)
    image = reader.Execute()
    for key in _PRIVATE_KEYS:
        image.EraseMetaData(key)
    return image


def read_information(path: Path, name: str) -> sitk.ImageFileReader:
    """ITK's reader for `path`, with its header read. The caller holds ITK_FILE_LOCK."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(_IMAGE_IO_BY_SUFFIX.get(path.suffix.lower(), ""))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if path.suffix.lower() == ".nhdr" and "data file" in str(error):
            raise _create_truncation_error(name) from error
        if "orthonormal" in str(error):
            cause = "the axes in its header are not at right angles. Resample it, or repair the header"
        else:
            cause = describe_unsupported_format(path)
        raise IsaregError(f"{name}: {cause}.") from error
    return reader


def read_dicom_volume(series: dicom_series.Series, name: str) -> sitk.Image:
    """The one volume of `series`. The caller holds ITK_FILE_LOCK."""
    width, height, frame_count = dicom.read_file_information(next(iter(series))).GetSize()
    if frame_count > 1:
        _require_single_volume((width, height, frame_count, len(series)), name)
    require_within_voxel_limit((width, height, frame_count * len(series)), name)
    return dicom.read_series(series, name)


def _require_single_volume(size: Sequence[int], name: str, description: str = "") -> None:
    """`description` says what a 4D image is, if its header declares something other than a time series."""
    if (frame_count := math.prod(size[3:])) > 1:
        cause = description or f"it is a time series of {frame_count} volumes. Save one frame and use that"
        raise IsaregError(f"{name}: {cause}.")
    require_within_voxel_limit(size, name)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Turns the errors of ITK, zlib and the file system into an IsaregError about the file `name`."""
    try:
        yield
    except (RuntimeError, OSError, EOFError, ValueError, zlib.error, struct.error, MemoryError) as error:
        if isinstance(error, MemoryError) or "allocate" in str(error):
            raise IsaregError(f"{name}: it does not fit in memory. Crop or downsample it.") from error
        if "spacing" in str(error).lower() or "Bad direction" in str(error):
            raise IsaregError(
                f"{name}: its header has a zero spacing or parallel axes. Repair it."
            ) from error
        raise _create_truncation_error(name) from error


def _create_truncation_error(name: str) -> IsaregError:
    if name.lower().endswith((".nhdr", ".mhd", ".hdr")):
        return IsaregError(f"{name}: the data file of this header is missing, truncated or damaged.")
    return IsaregError(f"{name}: its voxels cannot all be read, as it is truncated or damaged.")


def write_volume(image: sitk.Image, path: Path, reference: sitk.Image | None = None) -> None:
    """Writes `image` to `path`, compressed only if that ends in .gz. Raises OSError on failure.

    `reference` is the volume, as `read_volume` returned it, on whose grid (or a padded or rescaled one)
    `image` lies. If both are NIfTI files, the output gets its qform and sform.
    """
    if problem := get_format_error(image, path.name):
        raise OSError(problem)
    if not path.name.endswith(_NIFTI_SUFFIXES):
        _write_with_itk(image, path)
        return
    with create_temporary_directory(path.parent) as directory:
        uncompressed = directory / "output.nii" if path.suffix == ".gz" else path
        _write_with_itk(image, uncompressed)
        nifti.finalize_nifti(uncompressed, path, image, reference)


def create_nifti_header(image: sitk.Image, reference: sitk.Image | None) -> Array:
    """The header that `write_volume` gives the scalar `image`, as a writable structured scalar."""
    if max(image.GetSize()) > nifti.MAX_AXIS_LENGTH:
        raise OSError(f"a NIfTI axis holds at most {nifti.MAX_AXIS_LENGTH} voxels: use nrrd")
    corner = sitk.GetArrayViewFromImage(image)[(slice(1),) * image.GetDimension()]
    with create_temporary_directory() as directory:
        write_volume(create_image(corner, image), directory / "header.nii", reference)
        header = nifti.read_nifti_header(directory / "header.nii")
    assert header is not None
    header["dim"][1 : image.GetDimension() + 1] = image.GetSize()
    return header


def _write_with_itk(image: sitk.Image, path: Path) -> None:
    if any(map(image.HasMetaDataKey, _PRIVATE_KEYS)):
        image = sitk.Image(image)
        for key in _PRIVATE_KEYS:
            image.EraseMetaData(key)
    try:
        with ITK_FILE_LOCK:
            sitk.WriteImage(image, str(path))
    except RuntimeError as error:
        raise OSError("the disk may be full") from error


def get_format_error(image: sitk.Image | sitk.ImageFileReader, name: str) -> str:
    """Why a volume on the grid of `image` cannot have the file name `name`, or an empty string."""
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    # ITK would orthogonalize the axes, and so move the voxels.
    if name.lower().endswith(_NIFTI_SUFFIXES) and np.abs(axes.T @ axes - np.eye(len(axes))).max() > 1e-3:
        return "ITK's NIfTI files cannot hold a grid whose axes are not at right angles: use nrrd or mha"
    return ""


def check_formats(volume: FilePath, outputs: Iterable[FilePath | None]) -> None:
    """Raises, from the header of `volume` alone, if the format of one of `outputs` cannot hold its grid."""
    if not (is_encodable_path(volume) and os.fspath(volume).lower().endswith(_SHEARABLE_SUFFIXES)):
        return
    reader = sitk.ImageFileReader()
    reader.SetFileName(os.fspath(volume))
    # An unreadable file gets its own message later.
    with suppress(RuntimeError), ITK_FILE_LOCK:
        reader.ReadImageInformation()
        for path in filter(None, outputs):
            if problem := get_format_error(reader, os.fspath(path)):
                raise create_write_error(path, OSError(problem))
