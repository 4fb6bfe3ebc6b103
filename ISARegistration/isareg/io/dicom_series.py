"""Finds the files of a DICOM series in a directory."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.dicom_integrity import create_damaged_file_error, get_natural_sort_key, require_complete_series
from isareg.io.dicom_tags import DicomHeader, read_dicom_header, reduce_header
from isareg.io.paths import require_readable

# The files of one series, in the order of their instance numbers.
type Series = dict[Path, DicomHeader]

_NON_IMAGE_MODALITIES = {
    "RTSTRUCT": "structure set (RTSTRUCT), which holds contours. Convert it to a label map, as with SlicerRT",
    "RTPLAN": "treatment plan (RTPLAN). Give the RT Dose or the images",
    "REG": "spatial registration (REG). Convert it to an ITK transform, as with SlicerRT",
}


def find_only_series(directory: Path, name: str) -> Series:
    """The one image series in `directory`. `name` identifies the input in errors."""
    headers = _read_directory(directory)
    all_series = _group_series(headers)
    if not all_series:
        for path, header in headers.items():
            if header.is_truncated:
                raise create_damaged_file_error(path)
        for path, header in headers.items():
            require_image_object(header, str(path))
        raise IsaregError(f"{name}: no DICOM series in this directory. Give the one that holds the slices.")
    if len(all_series) > 1:
        raise IsaregError(
            f"{name}: it holds {len(all_series)} DICOM series. Give one file of the series to use: "
            f"{'; '.join(map(_describe_series, all_series))}."
        )
    require_complete_series(all_series[0], headers)
    return all_series[0]


def find_enclosing_series(path: Path, header: DicomHeader) -> Series:
    """The series that the file `path` is one slice of, or that file alone if it has several frames."""
    if "SeriesInstanceUID" in header.values and get_frame_count(header) == 1:
        headers = _read_directory(path.parent)
        for series in _group_series(headers):
            if any(map(path.samefile, series)):
                require_complete_series(series, headers)
                return series
    return {path: header}


def require_image_object(header: DicomHeader, name: str) -> None:
    """Raises an error that names the type of a DICOM object other than an image."""
    if description := _NON_IMAGE_MODALITIES.get(header.values.get("Modality", "")):
        raise IsaregError(f"{name}: it is not an image but a DICOM {description}.")
    if sop_class := header.values.get("SOPClassUID"):
        from pydicom.config import IGNORE
        from pydicom.uid import UID

        class_name = UID(sop_class, IGNORE).name
        if "Storage" in class_name and not re.search("Image|Dose|^Segmentation", class_name):
            raise IsaregError(f"{name}: it is a DICOM object of an unsupported class ({class_name}).")


def get_frame_count(header: DicomHeader) -> int:
    return int(header.dataset.get("NumberOfFrames") or 1)


def _read_directory(directory: Path) -> dict[Path, DicomHeader]:
    """The headers of all files that are not hidden, broken symbolic links included."""
    try:
        entries = (path for path in directory.iterdir() if not path.name.startswith("."))
        paths = sorted(path for path in entries if path.is_file() or not path.exists())
    except OSError as error:
        raise IsaregError(f"{error.filename}: cannot be read ({error.strerror}).") from error
    return {path: reduce_header(read_dicom_header(path)) for path in paths}


def _group_series(headers: dict[Path, DicomHeader]) -> list[Series]:
    """Groups the intact images. ITK's listing takes seconds and gigabytes per truncated compressed file."""
    groups: dict[tuple[str, str], Series] = defaultdict(dict)
    for path in sorted(
        headers, key=lambda path: get_natural_sort_key(headers[path].values.get("InstanceNumber", ""))
    ):
        header = headers[path]
        if header.has_pixel_data and not header.is_truncated:
            require_readable(path)
            # The doses of a plan's beams share a series, though each file is a volume.
            is_dose_volume = header.values.get("Modality") == "RTDOSE" and get_frame_count(header) > 1
            groups[header.values.get("SeriesInstanceUID", ""), path.name if is_dose_volume else ""][path] = (
                header
            )
    return [groups[key] for key in sorted(groups)]


def _describe_series(series: Series) -> str:
    path, header = next(iter(series.items()))
    description = header.dataset.get("SeriesDescription") or header.values.get("Modality", "no description")
    return f"{path.name} ({description}, {len(series)} files)"
