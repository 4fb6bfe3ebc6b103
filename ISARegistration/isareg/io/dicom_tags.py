"""Reads the DICOM attributes that ITK does not provide, also from what is left of a truncated file."""

from __future__ import annotations

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from pydicom import Dataset

# The attributes that all files of a series share and that precede its SeriesInstanceUID.
SERIES_KEYWORDS = (
    "MediaStorageSOPClassUID",
    "SOPClassUID",
    "Modality",
    "SeriesDescription",
    "StudyInstanceUID",
)
_KEYWORDS = (
    *SERIES_KEYWORDS,
    "MediaStorageSOPInstanceUID",
    "ImageType",
    "SeriesInstanceUID",
    "InstanceNumber",
    "NumberOfFrames",
)
# The attributes that position, time and scale a slice.
SLICE_KEYWORDS = (
    "AcquisitionDate", "AcquisitionTime", "EchoPlanarPulseSequence", "EchoTime", "EffectiveEchoTime",
    "FrameAcquisitionDateTime", "FrameReferenceTime", "FrameType", "ImageOrientationPatient",
    "ImagePositionPatient", "ImageType", "NominalCardiacTriggerDelayTime", "RepetitionTime",
    "RescaleIntercept", "RescaleSlope", "ScanningSequence", "TemporalPositionIdentifier",
    "TemporalPositionIndex", "TriggerTime",
)  # fmt: skip
_RETAINED_KEYWORDS = (
    *SLICE_KEYWORDS, "DoseGridScaling", "ModalityLUTSequence", "NumberOfFrames", "SeriesDescription",
    "SpecificCharacterSet",
)  # fmt: skip
_FUNCTIONAL_GROUP_KEYWORDS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_INSTANCE_NUMBER_TAG, _PIXEL_DATA_TAG = 0x0020_0013, 0x7FE0_0010
_DEFLATED_SYNTAX = "1.2.840.10008.1.2.1.99"
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_PREAMBLE_BYTES = 132


@dataclass
class DicomHeader:
    """The readable part of a file's header."""

    values: dict[str, str] = field(default_factory=dict)  # the identifying attributes, by keyword
    dataset: Any = None  # a pydicom Dataset without the pixel data, if the file is DICOM
    is_other_format: bool = False  # certainly not DICOM, which cannot be said of an empty file
    has_pixel_data: bool = False
    is_truncated: bool = False  # within the pixel data


def read_dicom_header(path: str | Path) -> DicomHeader:
    """Never raises for a damaged file, and imports pydicom only for one that starts as DICOM does."""
    with suppress(OSError), Path(path).open("rb") as file:
        start = file.read(_PREAMBLE_BYTES)
        # Old files have no preamble, and start with group 2 or 8.
        if not start.endswith(b"DICM") and start[:2] not in (b"\2\0", b"\b\0"):
            return DicomHeader(is_other_format=len(start) == _PREAMBLE_BYTES and any(start[:-4]))
        # After a parse error, fall back to the identifying attributes, then to the file meta group.
        for last_tag in (_PIXEL_DATA_TAG, _INSTANCE_NUMBER_TAG, 0):
            file.seek(0)
            # pydicom raises many unrelated exception types on malformed input.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                return _parse_header(file, last_tag)
    return DicomHeader()


def reduce_header(header: DicomHeader) -> DicomHeader:
    """`header` with only the attributes that every file needs, as a time series has thousands of files."""
    if header.dataset is None:
        return header
    from pydicom import Dataset
    from pydicom.datadict import tag_for_keyword

    is_single_frame = header.values.get("NumberOfFrames", "1") in ("", "1")
    keywords = (*_RETAINED_KEYWORDS, *(_FUNCTIONAL_GROUP_KEYWORDS if is_single_frame else ()))
    tags = header.dataset.keys() & set(map(tag_for_keyword, keywords))
    elements = (header.dataset.get_item(tag, keep_deferred=True) for tag in tags)
    return replace(header, dataset=Dataset({element.tag: element for element in elements}))


def _parse_header(file: BinaryIO, last_tag: int) -> DicomHeader:
    """Parses `file` up to the element `last_tag`, the pixel data, or the zeros of an interrupted copy."""
    from pydicom.filereader import read_partial

    stop_element: dict[int, int] = {}

    def should_stop(tag: int, _: str | None, length: int) -> bool:
        if tag == 0 or tag == _PIXEL_DATA_TAG or tag > last_tag:
            stop_element[int(tag)] = length
            return True
        return False

    dataset = read_partial(file, should_stop, force=True)
    # pydicom reads zeros that directly follow the file meta group as a command element.
    header = DicomHeader(_get_intact_values(dataset, 0 in stop_element or 0 in dataset), dataset)
    if _PIXEL_DATA_TAG in stop_element:
        header.has_pixel_data = True
        header.is_truncated = _is_pixel_data_truncated(file, dataset, stop_element[_PIXEL_DATA_TAG])
    return header


def _get_intact_values(dataset: Dataset, ends_in_zeros: bool) -> dict[str, str]:
    """The identifying attributes, except one in which the file ends or its trailing zeros may begin."""
    from pydicom.datadict import tag_for_keyword

    values = {}
    last_tag = max([*dataset.file_meta.keys(), *dataset.keys()], default=None)
    for keyword in _KEYWORDS:
        group = dataset.file_meta if keyword.startswith("MediaStorage") else dataset
        if (tag := tag_for_keyword(keyword)) is None or tag not in group:
            continue
        element: Any = group.get_item(tag)
        is_partial = isinstance(element.value, bytes) and len(element.value) < getattr(element, "length", 0)
        if not is_partial and not (tag == last_tag and (ends_in_zeros or not element.value)):
            raw = element.value or b""
            values[keyword] = (raw.decode("latin-1") if isinstance(raw, bytes) else str(raw)).strip("\0 ")
    return values


def _is_pixel_data_truncated(file: BinaryIO, dataset: Dataset, length: int) -> bool:
    """`file` is positioned at the pixel data element, whose value has `length` bytes."""
    from pydicom.fileutil import read_undefined_length_value
    from pydicom.tag import SequenceDelimiterTag

    if dataset.file_meta.get("TransferSyntaxUID") == _DEFLATED_SYNTAX:
        return False  # pydicom has inflated all of it
    has_explicit_vr = file.read(8)[4:6] in (b"OB", b"OW", b"UN")
    file.seek(4 * has_explicit_vr, os.SEEK_CUR)
    if length != _UNDEFINED_LENGTH:
        return file.tell() + length > os.fstat(file.fileno()).st_size
    try:
        read_undefined_length_value(file, True, SequenceDelimiterTag, defer_size=0)
    except EOFError:
        return True
    return False
