"""Finds the volumes in a directory of scans."""

from __future__ import annotations

import re
from pathlib import Path

import SimpleITK as sitk

from isareg.cohort.table import READABLE_SUFFIXES
from isareg.errors import IsaregError
from isareg.io.dicom_integrity import get_natural_sort_key
from isareg.io.images import read_volume
from isareg.io.paths import is_encodable_path
from isareg.spatial.labels import is_label_map

# A soft mask has continuous values, so only its name tells it from an image with values from 0 to 1.
_SOFT_MASK_NAME = re.compile(r"(?i)(mask|probseg|pve)(?![a-z])")


def find_volumes(directory: Path) -> tuple[list[Path], list[Path]]:
    """Returns the (images, masks and label maps) directly in `directory`.

    A subdirectory with a DICOM series is one image, as is `directory` if it holds a series and no other.
    """
    try:
        paths = [
            path
            for path in _list_visible_entries(directory)
            if (_contains_dicom(path) if path.is_dir() else path.name.lower().endswith(READABLE_SUFFIXES))
        ]
        label_maps = [path for path in paths if path.is_file() and _is_mask_or_label_map(path)]
        images = [path for path in paths if path not in label_maps]
        if images or _contains_dicom(directory):
            return images or [directory], label_maps
    except OSError as error:
        raise IsaregError(f"{error.filename}: cannot be read ({error.strerror}).") from error
    if label_maps:
        raise IsaregError(
            f"{directory}: it holds only masks and label maps. To use them as subjects, give the files."
        )
    raise IsaregError(f"{directory}: no volume or DICOM series lies directly in this directory.")


def _list_visible_entries(directory: Path) -> list[Path]:
    """In natural order: scan2 before scan10."""
    paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(paths, key=lambda path: (get_natural_sort_key(path.name), path))


def _contains_dicom(directory: Path) -> bool:
    files = (
        str(path) for path in _list_visible_entries(directory) if path.is_file() and is_encodable_path(path)
    )
    return "GDCMImageIO" in map(sitk.ImageFileReader.GetImageIOFromFileName, files)


def _is_mask_or_label_map(path: Path) -> bool:
    """False for an unreadable file, which stays a subject and so is reported with its cause."""
    if path.name.lower().endswith((".seg.nrrd", ".seg.nhdr")):
        return True
    try:
        image = read_volume(path)
    except IsaregError:
        return False
    if _SOFT_MASK_NAME.search(path.name):
        voxels = sitk.GetArrayViewFromImage(image)
        if not ((voxels < -0.01) | (voxels > 1.01)).any():
            return True
    return is_label_map(image)
