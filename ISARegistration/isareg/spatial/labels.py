"""Distinguishes label maps from intensity images."""

from __future__ import annotations

import math
import re

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array

# The metadata key under which a reader records that the file declares "labels" or "intensities".
CONTENT_KEY = "isareg_content"
_SEGMENT_KEY = re.compile(r"Segment\d+_\w+")
_NIFTI_LABEL_INTENTS = ("1002", "1003")  # NIFTI_INTENT_LABEL and NIFTI_INTENT_NEURONAME

_MAX_SAMPLE_COUNT = 50_000
_MAX_MASK_VALUES = 8  # up to this many values are labels in any arrangement
_MIN_GRAY_LEVELS = 32  # above this many values, their order is taken as evidence
_MAX_ADJACENT_LABELS = 20  # a cell of a 3D partition borders about 15 others


def is_segmentation(image: sitk.Image) -> bool:
    """Whether `image` has the metadata of a Slicer .seg.nrrd file."""
    return any(map(_SEGMENT_KEY.fullmatch, image.GetMetaDataKeys()))


def declares_label_intent(image: sitk.Image) -> bool:
    """Whether `image` has the metadata of a NIfTI file with a label intent code."""
    return image.HasMetaDataKey("intent_code") and image.GetMetaData("intent_code") in _NIFTI_LABEL_INTENTS


def is_label_map(image: sitk.Image) -> bool:
    """Whether the values of `image` are categories: as its file declares, or else as its voxels indicate."""
    if is_segmentation(image) or declares_label_intent(image):
        return True
    if image.HasMetaDataKey(CONTENT_KEY):
        return bool(image.GetMetaData(CONTENT_KEY) == "labels")
    return _has_label_statistics(sitk.GetArrayViewFromImage(image))


def copy_label_metadata(source: sitk.Image, target: sitk.Image) -> None:
    """Copies the NIfTI label intent and the segment names, colors and layers of `source` to `target`."""
    if declares_label_intent(source):
        target.SetMetaData("intent_code", source.GetMetaData("intent_code"))
    extent = " ".join(f"0 {size - 1}" for size in target.GetSize())
    for key in source.GetMetaDataKeys():
        if _SEGMENT_KEY.fullmatch(key):
            target.SetMetaData(key, extent if key.endswith("_Extent") else source.GetMetaData(key))
        # The other Segmentation_ keys hold the geometry of the source's grid.
        elif key.startswith("Segmentation_") and "Representation" in key:
            target.SetMetaData(key, source.GetMetaData(key))


def _has_label_statistics(voxels: Array) -> bool:
    """Classifies `voxels` (k, j, i) by the foreground alone, so that thin or sparse labels count as thick."""
    indices, background = _sample_foreground(voxels)
    values, ranks, counts = np.unique(voxels.ravel()[indices], return_inverse=True, return_counts=True)
    if len(values) <= _MAX_MASK_VALUES:
        return True
    gaps = np.diff(values.astype(np.float64))
    regular_gap_fraction = np.mean(gaps < 1.1 * gaps.min())
    if len(values) <= _MIN_GRAY_LEVELS:
        # Few gray levels would be evenly spaced, unlike label values such as 2, 17, 41, 53.
        if regular_gap_fraction < 0.5 and np.median(counts) >= 4:
            return True
    elif regular_gap_fraction < 0.25 and not _are_integers(values):
        return False  # neither integers nor integers times a scale slope
    first, second = _get_neighbor_ranks(voxels, indices, ranks, values, background)
    if _is_textured(first, second, counts):
        return False
    if len(values) <= _MIN_GRAY_LEVELS:
        return not _is_ramp(first, second)
    return not _is_ordinal(first, second, len(values))


def _sample_foreground(voxels: Array) -> tuple[Array, float]:
    """Flat indices of a sample of the finite voxels that differ from the mode, and the mode."""
    flat = voxels.ravel()
    values, counts = np.unique(flat[:: _select_stride(flat.size, flat.size)], return_counts=True)
    background = values[counts.argmax()]
    foreground = flat != background
    if flat.dtype.kind == "f":
        foreground &= np.isfinite(flat)
    stride = _select_stride(int(np.count_nonzero(foreground)), flat.size)
    return np.flatnonzero(foreground[::stride]) * stride, background


def _select_stride(candidate_count: int, voxel_count: int) -> int:
    """A sampling stride that is coprime to every axis length, so that it visits all rows and columns."""
    stride = candidate_count // _MAX_SAMPLE_COUNT + 1
    while math.gcd(stride, voxel_count) > 1:
        stride += 1
    return stride


def _are_integers(values: Array) -> bool:
    """Whether `values` are distinct integers, up to the rounding error that a scale slope leaves."""
    rounded = np.rint(values)
    return bool(np.abs(values - rounded).max() < 0.1 and np.diff(rounded).all())


def _get_neighbor_ranks(
    voxels: Array, indices: Array, ranks: Array, values: Array, background: float
) -> tuple[Array, Array]:
    """The ranks in `values` (N,) of both voxels of each pair of a sample and a foreground face neighbor."""
    flat, first, second = voxels.ravel(), [], []
    for axis, position in enumerate(np.unravel_index(indices, voxels.shape)):
        for step in (-1, 1):
            inside = (position + step >= 0) & (position + step < voxels.shape[axis])
            neighbors = flat[indices[inside] + step * math.prod(voxels.shape[axis + 1 :])]
            is_foreground = np.isfinite(neighbors) & (neighbors != background)
            first.append(ranks[inside][is_foreground])
            second.append(np.searchsorted(values, neighbors[is_foreground]).clip(max=len(values) - 1))
    return np.concatenate(first), np.concatenate(second)


def _is_textured(first: Array, second: Array, counts: Array) -> bool:
    """Whether most values occur in noise or on ramps: beside other values that form no regions either.

    `first` and `second` are the ranks of neighbor pairs, and `counts` the number of samples of each rank.
    """
    equal = np.bincount(first[first == second], minlength=len(counts))
    forms_regions = 2 * equal > np.bincount(first, minlength=len(counts))
    different = np.bincount(first[(first != second) & ~forms_regions[second]], minlength=len(counts))
    return bool(np.mean(different > np.maximum(equal, counts / 2)) > 0.5)


def _is_ramp(first: Array, second: Array) -> bool:
    """Whether the rank steps by one at each voxel along some axis, and never by more."""
    steps = np.abs(first - second)
    return bool(steps.size and steps.max() == 1 and steps.mean() > 0.25)


def _is_ordinal(first: Array, second: Array, value_count: int) -> bool:
    """Whether constant regions are those of a smooth quantized image, or of one with replicated voxels."""
    first, second = first[first != second], second[first != second]
    if not first.size:
        return False
    steps = np.abs(first - second)
    if np.mean(steps == 1) > 0.9:
        return True
    adjacent_counts = np.bincount(np.unique(first * value_count + second) // value_count)
    is_correlated = np.mean(steps**2) < np.var(first)  # a correlation of neighbors above 0.5
    return bool(is_correlated and np.median(adjacent_counts[first]) > _MAX_ADJACENT_LABELS)
