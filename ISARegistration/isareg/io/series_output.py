"""Writes a 4D series one frame at a time, or joins it in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Buffer, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.data.images import copy_metadata
from isareg.data.series import TimeSeries
from isareg.errors import IsaregError
from isareg.io import nifti
from isareg.io.compression import write_chunks
from isareg.io.images import create_nifti_header
from isareg.io.nrrd import format_nrrd_header
from isareg.io.paths import FilePath
from isareg.spatial.labels import declares_label_intent

SERIES_SUFFIXES = (".nii.gz", ".nii", ".nrrd")
# `write_outputs` stages "a.seq.nrrd" as "a_seq.nrrd".
_SEQUENCE_NAME = re.compile(r"(?i)[._]seq\.nrrd$")


def check_series_format(series: TimeSeries, path: FilePath) -> None:
    """Raises if the format of `path` cannot hold the timing of `series`."""
    if os.fspath(path).lower().endswith(".nrrd"):
        return
    if not series.timing.is_uniform:
        raise IsaregError(
            f"{path}: the frames of {series.name} are not evenly timed, which NIfTI cannot store. "
            "Name a .seq.nrrd file."
        )
    if series.frame_count > nifti.MAX_AXIS_LENGTH:
        raise IsaregError(f"{path}: NIfTI holds at most {nifti.MAX_AXIS_LENGTH} frames. Name a .nrrd file.")


def write_series(
    series: TimeSeries, path: Path, reference: sitk.Image | None = None, *, keep_slice_timing: bool = False
) -> None:
    """Writes `series` to `path`, whose name ends in one of SERIES_SUFFIXES. Raises OSError on failure.

    `reference` is as for `write_volume`. With `keep_slice_timing`, a NIfTI file also gets its slice order.
    A NRRD file is a Slicer sequence if it is named so, or if the timing has index values.
    """
    frames = series.read_frames()
    first = next(frames)
    if path.suffix.lower() == ".nrrd":
        is_sequence = bool(series.timing.index_values or _SEQUENCE_NAME.search(path.name))
        header_bytes = format_nrrd_header(first, series.frame_count, series.timing, is_sequence)
    else:
        header = create_nifti_header(first, reference)
        nifti.set_timing(header, series.frame_count, series.timing)
        if keep_slice_timing and reference is not None:
            nifti.copy_slice_timing(reference, header)
        header_bytes = nifti.serialize_header(header).ljust(int(header["vox_offset"]), b"\0")
    dtype = sitk.GetArrayViewFromImage(first).dtype

    def iterate_chunks() -> Iterator[Buffer]:
        yield header_bytes
        for frame in chain([first], frames):
            yield sitk.GetArrayViewFromImage(frame).astype(dtype, casting="safe").data

    write_chunks(iterate_chunks(), path)


def join_series(series: TimeSeries) -> sitk.Image:
    """A 4D image whose fourth origin and spacing are the timing of `series`: in seconds, if it has a unit."""
    frames, timing = list(series.read_frames()), series.timing.convert_to_seconds()
    image = sitk.JoinSeries(frames, timing.start, float(np.abs(timing.step) or 1))
    return copy_metadata(frames[0], image) if declares_label_intent(frames[0]) else image
