"""Returns images to a Python caller as the kind of object that the caller gave."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.data.images import copy_metadata
from isareg.data.series import Timing
from isareg.io import nifti
from isareg.io.arrays import RAS_TO_LPS, ArrayImage, get_image_kind, is_instance_of
from isareg.io.images import create_nifti_header, get_format_error
from isareg.spatial.planar import lift_image

# Takes a scalar 2D, 3D or 4D image, and optionally the `Timing` of a 4D one.
type ImageExporter = Callable[..., Any]


def create_exporter(reference: sitk.Image | None, *sources: object) -> ImageExporter:
    """A conversion to the kind of the first image in `sources`, which may hold paths and lists of contrasts.

    If there is none, SimpleITK images are returned unchanged. `reference` is as for `write_volume`.
    """
    for source in (
        item for group in sources for item in (group if isinstance(group, list | tuple) else [group])
    ):
        match get_image_kind(source):
            case "simpleitk":
                break
            case "nibabel":
                return partial(_export_nibabel, reference)
            case "ants":
                return _export_ants
            case "array":
                return partial(_export_array, source)
    return keep_image


def keep_image(image: sitk.Image, _timing: Timing | None = None) -> sitk.Image:
    """The exporter for callers who gave paths or SimpleITK images."""
    return image


def _export_nibabel(reference: sitk.Image | None, image: sitk.Image, timing: Timing | None = None) -> Any:
    nibabel = importlib.import_module("nibabel")
    voxels, frame = sitk.GetArrayFromImage(image).T, _get_first_frame(image)
    if get_format_error(frame, ".nii"):  # a sheared grid, which only the sform can hold
        header = nibabel.Nifti1Image(voxels, _get_ras_affine(frame), dtype=voxels.dtype).header
        fields = nifti.parse_header(header.binaryblock)
    else:
        fields = create_nifti_header(frame, reference)
    assert fields is not None
    if timing is not None:
        nifti.set_timing(fields, voxels.shape[3], timing)
    header = nibabel.Nifti1Header(nifti.serialize_header(fields))
    return nibabel.Nifti1Image(voxels, header.get_best_affine(), header)


def _export_ants(image: sitk.Image, _timing: Timing | None = None) -> Any:
    voxels = sitk.GetArrayViewFromImage(image).T
    # ANTs has no signed integer type, and would wrap negative values around.
    if voxels.dtype.kind != "u" or voxels.dtype.itemsize > 4:
        voxels = voxels.astype(np.float32)
    direction = np.reshape(image.GetDirection(), (voxels.ndim, -1))
    return importlib.import_module("ants").from_numpy(
        voxels, image.GetOrigin(), image.GetSpacing(), direction
    )


def _export_array(example: Any, image: sitk.Image, _timing: Timing | None = None) -> ArrayImage:
    voxels, frame = sitk.GetArrayFromImage(image), _get_first_frame(image)
    if example.affine is None:
        geometry = {
            "spacing": frame.GetSpacing(),
            "origin": frame.GetOrigin(),
            "direction": frame.GetDirection(),
        }
    else:
        voxels, geometry = np.atleast_3d(voxels.T), {"affine": _get_ras_affine(frame)}
    if is_instance_of(example.voxels, "torch", "Tensor"):
        tensor = importlib.import_module("torch").from_numpy(voxels)
        return ArrayImage(tensor.to(example.voxels.device), **geometry)
    return ArrayImage(voxels, **geometry)


def _get_first_frame(image: sitk.Image) -> sitk.Image:
    if image.GetDimension() < 4:
        return image
    return copy_metadata(image, image[..., 0])


def _get_ras_affine(image: sitk.Image) -> Array:
    return np.asarray(RAS_TO_LPS @ Grid.from_image(lift_image(image)).matrix[:, [2, 1, 0, 3]])
