"""Splits a DICOM series that repeats its slice positions into time frames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.data.images import copy_metadata
from isareg.data.series import TimeSeries, Timing
from isareg.errors import IsaregError
from isareg.io import dicom
from isareg.io.dicom_series import Series, get_frame_count
from isareg.io.dicom_tags import SLICE_KEYWORDS, read_dicom_header
from isareg.io.paths import ITK_FILE_LOCK

# The attributes that may time the frames, in order of precedence. Each is in milliseconds.
_DELAY_KEYWORDS = ("FrameReferenceTime", "TriggerTime", "NominalCardiacTriggerDelayTime")
# Images that differ in one of these are different contrasts, which may each have several time points.
_CONTRAST_KEYWORDS = ("EchoTime", "EffectiveEchoTime", "ImageType", "FrameType", "ImageOrientationPatient")
_REPETITION_TIME_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class _Slice:
    path: Path
    index: int | None  # within a multi-frame file
    attributes: dict[str, Any]


def open_dicom_time_series(series: Series, name: str) -> TimeSeries | None:
    """The frames of `series`, or None unless it has equally many images, at least two, at each position."""
    with dicom.translate_attribute_errors(name):
        stacks = _group_by_position(series)
        if len(counts := {len(stack) for stack in stacks}) != 1 or counts == {1}:
            return None
        instances = {header.values.get("MediaStorageSOPInstanceUID", path) for path, header in series.items()}
        if len(instances) < len(series) or any(map(_has_several_contrasts, stacks)):
            return None
        frames = list(zip(*map(_sort_by_time, stacks), strict=True))
        timing = _get_timing(frames)
        scalings = {
            (str(item.attributes.get("RescaleSlope")), str(item.attributes.get("RescaleIntercept")))
            for frame in frames
            for item in frame
        }

    def read_frames() -> Generator[sitk.Image]:
        first_grid, cache = None, dicom.PixelCache()
        for frame in frames:
            indices = [item.index for item in frame if item.index is not None]
            files = {item.path: series[item.path] for item in frame}
            if indices and len(files) > 1:
                raise IsaregError(f"{name}: a time frame spans several multi-frame files. Use dcm2niix.")
            with ITK_FILE_LOCK:
                image = dicom.read_series(files, name, indices or None, cache)
            grid = Grid.from_image(image)
            first_grid = first_grid or grid
            if grid.shape != first_grid.shape or not np.allclose(grid.corners, first_grid.corners, atol=0.05):
                raise IsaregError(f"{name}: its time frames differ in size or direction.")
            # ITK selects the pixel type by the scaling of each file.
            yield image if len(scalings) == 1 else copy_metadata(image, sitk.Cast(image, sitk.sitkFloat32))

    return TimeSeries(name, len(frames), timing, read_frames)


def _group_by_position(series: Series) -> list[list[_Slice]]:
    """The slices at each position, in stored order. Empty if one has no position."""
    stacks = defaultdict(list)
    for path, header in series.items():
        is_multi_frame = get_frame_count(header) > 1
        dataset = read_dicom_header(path).dataset if is_multi_frame else header.dataset
        shared = _collect_attributes(dataset) | _collect_groups(dataset.get("SharedFunctionalGroupsSequence"))
        for index, group in enumerate(dataset.get("PerFrameFunctionalGroupsSequence") or [None]):
            attributes = shared | _collect_groups(group and [group])
            if "ImagePositionPatient" not in attributes or (is_multi_frame and group is None):
                return []
            position = tuple(round(float(value), 2) for value in attributes["ImagePositionPatient"])
            stacks[position].append(_Slice(path, index if is_multi_frame else None, attributes))
    return list(stacks.values())


def _collect_attributes(dataset: Any) -> dict[str, Any]:
    return {key: value for key in SLICE_KEYWORDS if (value := dataset.get(key)) not in (None, "")}


def _collect_groups(groups: Any) -> dict[str, Any]:
    """The attributes in the standard functional groups of the items `groups`."""
    sequences = (element for group in groups or () for element in group if element.VR == "SQ")
    items = (item for element in sequences if not element.is_private for item in element.value)
    return {key: value for item in items for key, value in _collect_attributes(item).items()}


def _has_several_contrasts(stack: Sequence[_Slice]) -> bool:
    def get_value(item: _Slice, keyword: str) -> str:
        value = item.attributes.get(keyword)
        return str(np.round(np.array(value, float), 2) + 0 if "Orientation" in keyword else value)

    return any(len({get_value(item, keyword) for item in stack}) > 1 for keyword in _CONTRAST_KEYWORDS)


def _get_seconds(stack: Sequence[_Slice]) -> list[float] | None:
    """The time of each slice by the first attribute that distinguishes all, or None."""
    for keyword in (*_DELAY_KEYWORDS, "FrameAcquisitionDateTime", "AcquisitionTime"):
        if len({str(item.attributes[keyword]) for item in stack if keyword in item.attributes}) < len(stack):
            continue
        if keyword in _DELAY_KEYWORDS:
            return [float(item.attributes[keyword]) / 1000 for item in stack]
        from pydicom.valuerep import DT

        # A DICOM date and time is a date followed by a time.
        dates = [
            str(item.attributes.get("AcquisitionDate", "20000101")) * (keyword == "AcquisitionTime")
            for item in stack
        ]
        moments = [DT(date + str(item.attributes[keyword])) for date, item in zip(dates, stack, strict=True)]
        return [(moment - min(moments)).total_seconds() for moment in moments]
    return None


def _sort_by_time(stack: Sequence[_Slice]) -> list[_Slice]:
    """By time stamp; without those by temporal position, and then in stored order."""
    keys = _get_seconds(stack) or [
        int(
            item.attributes.get("TemporalPositionIdentifier", item.attributes.get("TemporalPositionIndex", 0))
        )
        for item in stack
    ]
    return [stack[index] for index in np.argsort(keys, kind="stable").tolist()]


def _get_timing(frames: Sequence[Sequence[_Slice]]) -> Timing:
    """In seconds. The repetition time is the frame interval only in echo-planar imaging."""
    stack = [frame[0] for frame in frames]
    attributes = stack[0].attributes
    repetition_time = float(attributes.get("RepetitionTime", 0)) / 1000
    if (seconds := _get_seconds(stack)) is None:
        is_echo_planar = "EP" in attributes.get("ScanningSequence", "")
        is_echo_planar |= attributes.get("EchoPlanarPulseSequence") == "YES"
        return Timing(0, repetition_time, "s") if is_echo_planar and repetition_time else Timing()
    timing = Timing.from_index_values([f"{value:.9g}" for value in seconds], "s")
    if not timing.is_uniform:
        return timing
    is_repetition_time = abs(timing.step - repetition_time) < _REPETITION_TIME_TOLERANCE * repetition_time
    return Timing(0, repetition_time, "s") if is_repetition_time else Timing(timing.start, timing.step, "s")
