"""Creates SimpleITK images with the geometry or the metadata of another."""

from __future__ import annotations

from contextlib import suppress

import SimpleITK as sitk

from isareg.data.grid import Array


def create_image(voxels: Array, prototype: sitk.Image) -> sitk.Image:
    """A scalar image of `voxels` (k, j, i) or (j, i), with the geometry and metadata of `prototype`."""
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing(prototype.GetSpacing())
    image.SetDirection(prototype.GetDirection())
    image.SetOrigin(prototype.GetOrigin())
    return copy_metadata(prototype, image)


def copy_metadata(source: sitk.Image, target: sitk.Image) -> sitk.Image:
    """Copies all metadata from `source` to `target`, and returns `target`."""
    for key in source.GetMetaDataKeys():
        # SimpleITK rejects a value with undecodable bytes.
        with suppress(TypeError):
            target.SetMetaData(key, source.GetMetaData(key))
    return target
