"""Model files: a NumPy .npz of plain arrays, without pickles.

The keys are spelled out here and are part of the format. They do not follow the names in `data.model`.
"""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isareg.data.grid import Array
from isareg.data.model import Layer, Model, Network, SufficientStatistics
from isareg.errors import IsaregError
from isareg.io.paths import FilePath, require_readable

FORMAT_VERSION = 2
MODEL_SUFFIXES = (".npz",)
# Format 1 has no `window` key, because every network was trained with this value.
_FORMAT_1_WINDOW = 0.28
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def write_model(model: Model, path: FilePath) -> None:
    """Writes `model` to `path` in the current format."""
    with Path(path).open("wb") as file:
        np.savez(file, **serialize_model(model))


def serialize_model(model: Model) -> dict[str, Any]:
    """Returns the arrays of a model file by key."""
    values: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for index, network in enumerate(model.networks):
        prefix = f"model.networks.{index}"
        values |= _serialize_layer(network.layer1, f"{prefix}.layer1")
        values |= _serialize_layer(network.layer2, f"{prefix}.layer2")
        values[f"{prefix}.window"] = network.window
    return {key: np.asarray(value) for key, value in values.items()}


def load_model(source: FilePath | Model | None) -> Model | None:
    """Reads `source` if it is a path, and returns a model or None unchanged."""
    if source is None or isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise IsaregError(f"The model must be a path or a model, not {type(source).__name__}.")
    return read_model(source)


def read_model(path: FilePath) -> Model:
    """Reads and validates the model file at `path`, of any format up to FORMAT_VERSION."""
    require_readable(path)
    try:
        with Path(path).open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        version = int(arrays["format_version"].item())
        if version > FORMAT_VERSION:
            raise IsaregError(f"{path}: this model was written by a newer isareg. Update to use it.")
        indices = {key.split(".")[2] for key in arrays if key.startswith("model.networks.")}
        prefixes = [f"model.networks.{index}" for index in range(max(len(indices), 1))]
        return Model(tuple(_parse_network(arrays, prefix, version) for prefix in prefixes))
    except (*_ARCHIVE_ERRORS, AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise IsaregError(f"{path}: not an isareg model, or the file is damaged.") from error


def _serialize_layer(layer: Layer, prefix: str) -> dict[str, Any]:
    values = {
        f"{prefix}.filters": layer.filters,
        f"{prefix}.subspace_size": layer.subspace_size,
        f"{prefix}.dilation": layer.dilation,
        f"{prefix}.losses": layer.losses,
    }
    if statistics := layer.experience:
        values |= {
            f"{prefix}.experience.image_count": statistics.image_count,
            f"{prefix}.experience.covariance": statistics.covariance,
            f"{prefix}.experience.unmixing": statistics.unmixing,
            f"{prefix}.experience.scatters": statistics.scatters,
        }
    return values


def _parse_network(arrays: Mapping[str, Array], prefix: str, version: int) -> Network:
    layer1 = _parse_layer(arrays, f"{prefix}.layer1", channel_count=1)
    layer2 = _parse_layer(arrays, f"{prefix}.layer2", channel_count=layer1.subspace_count)
    window = _FORMAT_1_WINDOW if version == 1 else float(arrays[f"{prefix}.window"].item())
    if not window > 0:
        raise ValueError(f"{prefix}.window is {window}")
    return Network(layer1, layer2, window)


def _parse_layer(arrays: Mapping[str, Array], prefix: str, channel_count: int) -> Layer:
    statistics = None
    if any(key.startswith(f"{prefix}.experience.") for key in arrays):
        statistics = SufficientStatistics(
            image_count=int(arrays[f"{prefix}.experience.image_count"].item()),
            covariance=arrays[f"{prefix}.experience.covariance"],
            unmixing=arrays[f"{prefix}.experience.unmixing"],
            scatters=arrays[f"{prefix}.experience.scatters"],
        )
    layer = Layer(
        filters=arrays[f"{prefix}.filters"],
        subspace_size=int(arrays[f"{prefix}.subspace_size"].item()),
        dilation=int(arrays[f"{prefix}.dilation"].item()),
        losses=arrays[f"{prefix}.losses"],
        experience=statistics,
    )
    if not (_has_valid_filters(layer, channel_count) and _has_valid_statistics(layer)):
        raise ValueError(f"{prefix} has inconsistent shapes or non-finite values")
    return layer


def _has_valid_filters(layer: Layer, channel_count: int) -> bool:
    filters = layer.filters
    return (
        filters.ndim == 5
        and filters.shape[1] == channel_count
        and len(set(filters.shape[2:])) == 1
        and filters.dtype.kind == "f"
        and bool(np.isfinite(filters).all())
        and min(filters.size, layer.subspace_size, layer.dilation) > 0
        and len(filters) % layer.subspace_size == 0
    )


def _has_valid_statistics(layer: Layer) -> bool:
    if (statistics := layer.experience) is None:
        return True
    filter_count, input_count = len(layer.filters), layer.filters[0].size
    arrays = (statistics.covariance, statistics.unmixing, statistics.scatters)
    expected_shapes = [
        (input_count, input_count),
        (filter_count, input_count),
        (layer.subspace_count, filter_count, filter_count),
    ]
    return (
        statistics.image_count > 0
        and [array.shape for array in arrays] == expected_shapes
        and all(np.isfinite(array).all() for array in arrays)
    )
