"""Reads a DICOM series as one volume. ITK decodes the pixels; the geometry comes from the attributes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array
from isareg.errors import IsaregError
from isareg.io import dicom_geometry
from isareg.io.dicom_integrity import create_damaged_file_error
from isareg.io.dicom_series import Series
from isareg.io.dicom_tags import read_dicom_header
from isareg.spatial.labels import CONTENT_KEY

_FRAME_TIME_TAGS = (0x0018_1063, 0x0018_1065)


class PixelCache:
    """The decoded frames of the last multi-frame file, which may hold several volumes."""

    def __init__(self) -> None:
        self._path, self._voxels = "", np.empty(0)

    def decode_pixels(self, reader: sitk.ImageFileReader, dataset: Any) -> Array:
        if reader.GetFileName() != self._path:
            self._path, self._voxels = reader.GetFileName(), _decode_pixels(reader, dataset)
        return self._voxels


def read_series(
    series: Series, name: str, frame_indices: Sequence[int] | None = None, cache: PixelCache | None = None
) -> sitk.Image:
    """The volume of the files in `series`, or of `frame_indices` in its one multi-frame file.

    `name` identifies the input in errors.
    """
    with translate_attribute_errors(name):
        return _read_volume(series, name, frame_indices, cache or PixelCache())


@contextmanager
def translate_attribute_errors(name: str) -> Iterator[None]:
    """pydicom converts an attribute on first access, and warns of harmless violations of the standard."""
    from pydicom.errors import BytesLengthException

    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (AttributeError, TypeError, ValueError, NotImplementedError, BytesLengthException) as error:
        raise IsaregError(f"{name}: its DICOM header has a damaged or missing attribute.") from error


def _read_volume(
    series: Series, name: str, frame_indices: Sequence[int] | None, cache: PixelCache
) -> sitk.Image:
    path = next(iter(series))
    values, dataset = series[path].values, read_dicom_header(path).dataset
    _require_supported_image(dataset, name)
    if len(series) == 1:
        image = _read_frames(read_file_information(path), dataset, name, frame_indices, cache)
    else:
        datasets = [header.dataset for header in series.values()]
        image = _read_slices([read_file_information(path) for path in series], datasets, name)
    if dataset.get("SegmentationType") == "BINARY":
        image.SetMetaData(CONTENT_KEY, "labels")
    # A derived image may be a mask that was exported with the attributes of its scan.
    elif values.get("Modality") in ("RTDOSE", "SEG") or values.get("ImageType", "").startswith("ORIGINAL"):
        image.SetMetaData(CONTENT_KEY, "intensities")
    return image


def read_file_information(path: Path) -> sitk.ImageFileReader:
    """ITK's reader for the DICOM file `path`, with its header read."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    try:
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise create_damaged_file_error(path) from error
    return reader


def _require_supported_image(dataset: Any, name: str) -> None:
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise IsaregError(
            f"{name}: it is a Siemens mosaic, with its slices tiled in one image. Convert it with dcm2niix "
            "and use one volume."
        )
    if (segment_count := len(dataset.get("SegmentSequence") or ())) > 1:
        raise IsaregError(
            f"{name}: it is a DICOM segmentation (SEG) of {segment_count} segments. Load it in Slicer and "
            "save it as .seg.nrrd."
        )
    if (
        dataset.get("FrameIncrementPointer") in _FRAME_TIME_TAGS
        and int(dataset.get("NumberOfFrames") or 1) > 1
    ):
        raise IsaregError(
            f"{name}: it is a time series of {dataset.NumberOfFrames} frames. Save one frame and use that."
        )


def _read_slices(readers: list[sitk.ImageFileReader], datasets: list[Any], name: str) -> sitk.Image:
    """The volume of files with one slice each."""
    indices = dicom_geometry.select_parallel_slices(
        np.array([np.reshape(reader.GetDirection(), (3, 3)).T[:2].ravel() for reader in readers]),
        np.array([(*reader.GetSize(), *reader.GetSpacing()[:2]) for reader in readers]),
        name,
    )
    pixel_axes = _get_pixel_axes(readers[indices[0]])
    normal = dicom_geometry.compute_normal(pixel_axes)
    step = normal * abs(readers[indices[0]].GetSpacing()[2])
    if _get_frame_values(datasets[indices[0]], "PlanePositionSequence", "ImagePositionPatient"):
        positions = np.array([readers[index].GetOrigin() for index in indices])
        order, step = dicom_geometry.sort_slices(positions, normal, name)
        indices = [indices[rank] for rank in order]
    slices = [_decode_pixels(readers[index], datasets[index]) for index in indices]
    # Slices may each have their own scaling, and with it their own type.
    voxels = np.concatenate(slices, dtype=np.result_type(*{plane.dtype for plane in slices}))
    origin = np.array(readers[indices[0]].GetOrigin())
    grid = dicom_geometry.create_slice_grid(voxels.shape, pixel_axes, origin, step)
    return dicom_geometry.correct_gantry_tilt(voxels, grid)


def _read_frames(
    reader: sitk.ImageFileReader,
    dataset: Any,
    name: str,
    frame_indices: Sequence[int] | None,
    cache: PixelCache,
) -> sitk.Image:
    """The volume of one file. ITK returns its frames in stored order, with the scaling of the first."""
    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if len(set(_get_frame_values(dataset, "PixelValueTransformationSequence", keyword))) > 1:
            raise IsaregError(f"{name}: its frames each have their own scaling. Convert it with dcm2niix.")
    voxels, pixel_axes = cache.decode_pixels(reader, dataset), _get_pixel_axes(reader)
    if frame_indices is not None:
        groups = dataset.PerFrameFunctionalGroupsSequence
        dataset.PerFrameFunctionalGroupsSequence = [groups[index] for index in frame_indices]
        voxels = voxels[list(frame_indices)]
    normal = dicom_geometry.compute_normal(pixel_axes)
    origin, step = np.array(reader.GetOrigin()), normal * reader.GetSpacing()[2]
    positions = np.array(_get_frame_values(dataset, "PlanePositionSequence", "ImagePositionPatient"), float)
    if len(voxels) > 1 and dataset.get("Modality") == "RTDOSE":
        voxels, heights = _sort_dose_frames(voxels, dataset, name)
        origin, step = origin + heights[0] * normal, (heights[1] - heights[0]) * normal
    elif 1 < len(positions) == len(voxels):
        directions = _get_frame_values(dataset, "PlaneOrientationSequence", "ImageOrientationPatient")
        if len(directions) == len(voxels):
            indices = dicom_geometry.select_parallel_slices(
                np.array(directions, float), np.ones(len(voxels)), name
            )
            voxels, positions = voxels[indices], positions[indices]
            cosines = np.array(directions[indices[0]], float).reshape(2, 3)
            pixel_axes = cosines * (reader.GetSpacing()[:2] / np.linalg.norm(cosines, axis=1))[:, None]
        order, step = dicom_geometry.sort_slices(positions, dicom_geometry.compute_normal(pixel_axes), name)
        voxels, origin = voxels[order], positions[order[0]]
    grid = dicom_geometry.create_slice_grid(voxels.shape, pixel_axes, origin, step)
    return dicom_geometry.correct_gantry_tilt(voxels, grid)


def _sort_dose_frames(voxels: Array, dataset: Any, name: str) -> tuple[Array, Array]:
    """The RT Dose frames `voxels` (k, j, i), evenly spaced, and their heights (k,) above the first stored."""
    offsets = np.array(dataset.get("GridFrameOffsetVector") or [], float).ravel()
    if (
        len(np.unique(offsets)) != len(voxels)
        or len(offsets) != len(voxels)
        or not np.isfinite(offsets).all()
    ):
        raise IsaregError(
            f"{name}: its GridFrameOffsetVector does not give each dose frame its own position."
        )
    # Offsets are relative to the first frame or, in axial grids, absolute z coordinates.
    heights = offsets - offsets[0]
    order = np.argsort(heights)
    return dicom_geometry.regularize_frames(voxels[order], heights[order])


def _get_pixel_axes(reader: sitk.ImageFileReader) -> Array:
    """The steps (2, 3) from a pixel to the next column and to the next row, in LPS millimetres."""
    return np.asarray((np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()).T[:2])


def _get_frame_values(dataset: Any, sequence: str, keyword: str) -> list[Any]:
    """The attribute `keyword` from each frame's functional group `sequence`, or else from the top level."""
    groups = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    items = [item for group in groups for item in group.get(sequence) or ()] or [dataset]
    return [value for item in items if (value := item.get(keyword)) not in (None, "")]


def _decode_pixels(reader: sitk.ImageFileReader, dataset: Any) -> Array:
    """The frames (k, j, i) of one file in real-world units, such as Hounsfield units or Gy."""
    path = reader.GetFileName()
    if "DoseGridScaling" in dataset or "ModalityLUTSequence" in dataset:
        return _decode_with_pydicom(path).reshape(reader.GetSize()[::-1])
    try:
        return np.asarray(sitk.GetArrayFromImage(reader.Execute()))
    except RuntimeError as error:
        if "allocate" in str(error):
            raise
        raise create_damaged_file_error(path) from error


def _decode_with_pydicom(path: str) -> Array:
    """Decodes a file with a dose grid scaling or a modality lookup table, neither of which ITK applies."""
    import pydicom
    from pydicom.pixels.processing import apply_modality_lut

    dataset = pydicom.dcmread(path, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    try:
        stored = dataset.pixel_array
    except RuntimeError as error:
        syntax = dataset.file_meta.TransferSyntaxUID.name
        raise IsaregError(f"{path}: its compression ({syntax}) is not supported. Decompress it.") from error
    if "DoseGridScaling" in dataset:
        return np.asarray(stored * float(dataset.DoseGridScaling or 1), np.float32)
    return np.asarray(apply_modality_lut(stored, dataset))
