"""The ISA feature maps of one volume, and their files. Reading them needs no torch."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.io.images import read_image
from isareg.io.paths import FilePath, require_readable

FORMAT_VERSION = 1
MAP_NAMES = ("intensity", "foreground", "layer1", "layer2", "overview1", "overview2", "descriptor")
MODEL_FILE = "model.npz"
_VERSION_KEY = "isareg_format_version"


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """Arrays on `grid`, a working grid over the volume's foreground.

    The maps of one `isareg.features` call share every scale, so their values and colours are comparable.
    """

    grid: Grid
    intensity: Array  # (k, j, i) float32, about 0..1
    foreground: Array  # (k, j, i) uint8, 0 or 1
    layer1: Array  # (k, j, i, subspaces) uint8; 100 is the subspace's 99th percentile in the foreground
    layer2: Array
    overview1: Array  # (k, j, i, 3) uint8; the layer's leading principal components as red, green, blue
    overview2: Array
    descriptor: Array  # (k, j, i, channels) int8; both layers, of length 127, or 0 in constant regions

    def image(self, name: str) -> sitk.Image:
        """Returns the map `name`, one of MAP_NAMES, as an image."""
        image = self.grid.to_image(getattr(self, name))
        image.SetMetaData(_VERSION_KEY, str(FORMAT_VERSION))
        return image

    @classmethod
    def read(cls, folder: FilePath) -> FeatureMaps:
        """Reads the maps that `isareg features` wrote into the directory `folder`."""
        arrays = {}
        for name in MAP_NAMES:
            image = read_image(path := get_map_path(folder, name), name)
            version = image.GetMetaData(_VERSION_KEY) if image.HasMetaDataKey(_VERSION_KEY) else ""
            if not (version.isdecimal() and int(version) <= FORMAT_VERSION):
                raise IsaregError(f"{path}: not a feature map that this isareg can read.")
            arrays[name] = sitk.GetArrayFromImage(image)
        return cls(Grid.from_image(image), **arrays)


def write_archive(maps: Sequence[FeatureMaps], path: Path) -> None:
    """Writes `maps` as the uncompressed NumPy archive `path`, with keys such as "0/layer1" and "0/matrix"."""
    arrays: dict[str, Any] = {_VERSION_KEY: FORMAT_VERSION, "volume_count": len(maps)}
    for index, volume_maps in enumerate(maps):
        arrays[f"{index}/matrix"] = volume_maps.grid.matrix
        arrays |= {f"{index}/{name}": getattr(volume_maps, name) for name in MAP_NAMES}
    np.savez(path, **arrays)


def read_archive(path: FilePath) -> tuple[FeatureMaps, ...]:
    """Reads the maps of each volume from the file `path` that `isareg features --archive` wrote."""
    require_readable(path)
    maps = []
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if archive[_VERSION_KEY] > FORMAT_VERSION:
                raise IsaregError(f"{path}: these feature maps were written by a newer isareg.")
            for index in range(archive["volume_count"]):
                arrays = {name: archive[f"{index}/{name}"] for name in MAP_NAMES}
                maps.append(
                    FeatureMaps(Grid(arrays["intensity"].shape, archive[f"{index}/matrix"]), **arrays)
                )
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise IsaregError(f"{path}: not an archive of feature maps, or the file is damaged.") from error
    return tuple(maps)


def get_map_path(directory: FilePath, name: str) -> Path:
    """Returns the path of the map `name` in `directory`."""
    return Path(directory) / f"{name}.nrrd"
