"""Opens a volume or a 4D series, from any source, as frames that are read one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from isareg.data.series import TimeSeries, Timing
from isareg.io import images, nifti
from isareg.io.arrays import ImageContent, unpack_image
from isareg.io.dicom_series import Series
from isareg.io.dicom_time import open_dicom_time_series
from isareg.io.images import ImageSource, read_image, require_within_voxel_limit, translate_read_errors
from isareg.io.nrrd import open_nrrd_series
from isareg.io.paths import ITK_FILE_LOCK, describe_source, require_readable
from isareg.io.unsupported import describe_nifti_intent


def open_series(source: ImageSource, role: str = "series") -> TimeSeries:
    """The frames of `source`. A volume is one frame, which may have layers, and is read at once.

    `role` names an in-memory `source` in errors.
    """
    name = describe_source(source, role)
    if isinstance(source, str | os.PathLike):
        require_readable(name)
        with translate_read_errors(name):
            files = images.find_dicom_series(Path(name), name)
            series = _open_dicom(files, name) if files else _open_file(Path(name), name)
        if series is not None:
            return replace(series, read_frames=partial(_translate_errors, series.read_frames, name))
    elif not isinstance(source, sitk.Image) or _is_scalar_series(source):
        return _open_content(unpack_image(source, name), name)
    return _open_volume(read_image(source, role), name)


def _open_volume(image: sitk.Image, name: str) -> TimeSeries:
    volumes = [images.convert_to_volume(image, name, allow_layers=True)]
    return TimeSeries(name, 1, Timing(), lambda: (volume for volume in volumes))


def _open_dicom(files: Series, name: str) -> TimeSeries:
    if series := open_dicom_time_series(files, name):
        return series
    with ITK_FILE_LOCK:
        return _open_volume(images.read_dicom_volume(files, name), name)


def _is_scalar_series(image: sitk.Image | sitk.ImageFileReader) -> bool:
    is_scalar = "vector" not in sitk.GetPixelIDValueAsString(image.GetPixelID())
    return is_scalar and image.GetDimension() == 4 and image.GetSize()[3] > 1


def _open_content(content: ImageContent, name: str) -> TimeSeries:
    require_within_voxel_limit(content.voxels.shape[:-4:-1], name)
    if (count := content.frame_count) == 1:
        return _open_volume(content.get_frame(0), name)
    return TimeSeries(
        name, count, content.timing, lambda: (content.get_frame(index) for index in range(count))
    )


def _open_file(path: Path, name: str) -> TimeSeries | None:
    """The series in a file of any format but DICOM, or None if it holds something else."""
    if path.suffix.lower() in (".nrrd", ".nhdr"):
        return open_nrrd_series(path, name)
    header = nifti.read_nifti_header(path) if nifti.is_nifti_name(path) else None
    if header is not None:
        if header["dim"][0] < 4 or header["dim"][4] < 2 or describe_nifti_intent(int(header["intent_code"])):
            return None
        if nifti.is_scalar_nifti(header):
            require_within_voxel_limit(header["dim"][1:4].tolist(), name)
            try:
                prototype = nifti.read_prototype(header)
            except RuntimeError:
                return None  # `read_image` names the fault in the header
            read_frames = partial(nifti.read_frames, path, header, prototype)
            return TimeSeries(name, int(header["dim"][4]), nifti.get_timing(header), read_frames)
    elif path.suffix.lower() not in (".mha", ".mhd"):
        return None
    with ITK_FILE_LOCK:
        reader = images.read_information(path, name)
        if not _is_scalar_series(reader):
            return None
        require_within_voxel_limit(reader.GetSize(), name)
        image = images.read_pixels(reader, name)
    return _open_content(unpack_image(image, name), name)


def _translate_errors(read_frames: Callable[[], Generator[sitk.Image]], name: str) -> Generator[sitk.Image]:
    with translate_read_errors(name):
        for frame in read_frames():
            images.require_finite_geometry(frame, name)
            yield frame
