"""`isareg.features`: the network's per-voxel responses for each volume."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from isareg.api.torch_import import import_torch_in_background
from isareg.concurrency import map_on_cores
from isareg.data.grid import Array
from isareg.data.model import Model
from isareg.errors import IsaregError
from isareg.featuremaps import FeatureMaps
from isareg.io.images import ImageSource, read_scan
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.options import Device, Options

_SAMPLES_PER_VOLUME = 20_000
_MIN_VOXEL_BUDGET = 1000


@dataclass(frozen=True, eq=False)
class Features:
    """The maps of each volume, in the order given, and the model that made them."""

    maps: tuple[FeatureMaps, ...]
    model: Model


def features(
    *volumes: ImageSource,
    model: Model | FilePath | None = None,
    device: Device = Options.device,
    max_voxels: int | None = None,
    on_progress: Callable[[str, float], None] = lambda _stage, _fraction: None,
) -> Features:
    """Per-voxel ISA features of paths or SimpleITK images. Without a model, it is learned from them.

    `max_voxels` limits the grid of each volume's maps, by default to 4.5 million voxels.
    """
    if max_voxels is not None and not (isinstance(max_voxels, int) and max_voxels >= _MIN_VOXEL_BUDGET):
        raise IsaregError(
            f"max_voxels must be an integer of at least {_MIN_VOXEL_BUDGET}, not {max_voxels!r}."
        )
    if not volumes:
        raise IsaregError("Give at least one volume.")
    device = Options(device=device).device
    on_progress("Reading", 0.0)
    with import_torch_in_background():
        scans = [read_scan(volume) for volume in volumes]
        given_model = load_model(model)
    on_progress("Computing features", 0.15)
    from isareg.core.isa.feature_maps import compute_feature_arrays

    used_model, volume_arrays = compute_feature_arrays(scans, given_model, device, max_voxels)
    on_progress("Colouring", 0.75)
    foregrounds = [arrays.foreground for arrays in volume_arrays]
    (layers1, overviews1), (layers2, overviews2) = map_on_cores(
        lambda name: _scale_jointly([getattr(arrays, name) for arrays in volume_arrays], foregrounds),
        ("layer1", "layer2"),
    )
    maps = tuple(
        FeatureMaps(
            arrays.grid,
            arrays.intensity,
            arrays.foreground.astype(np.uint8),
            layers1[n],
            layers2[n],
            overviews1[n],
            overviews2[n],
            arrays.descriptor,
        )
        for n, arrays in enumerate(volume_arrays)
    )
    return Features(maps, used_model)


def _scale_jointly(layers: Sequence[Array], foregrounds: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Returns one layer's uint8 activations and RGB overviews for several volumes, on common scales."""
    samples = np.concatenate(list(map(_sample_foreground, layers, foregrounds)))
    gains = (100 / np.percentile(samples, 99, axis=0).clip(min=1e-6)).astype(np.float32)
    weights, offsets = _fit_colour_projection(samples * gains)
    activations, overviews = [], []
    for layer, foreground in zip(layers, foregrounds, strict=True):
        activations.append(np.empty(layer.shape, np.uint8))
        overviews.append(np.empty((*foreground.shape, 3), np.uint8))
        # NumPy broadcasts slowly over a few channels, so the factors are repeated along a row.
        row_gains, row_offsets = (np.tile(values, (layer.shape[2], 1)) for values in (gains, offsets))
        for index, values in enumerate(layer):  # by slices, so that the temporaries stay in the cache
            activations[-1][index] = scaled = _round_to_byte_range(values * row_gains)
            colours = _round_to_byte_range(scaled @ weights - row_offsets)
            overviews[-1][index] = colours * foreground[index, ..., None].repeat(3, axis=-1)
    return activations, overviews


def _sample_foreground(layer: Array, foreground: Array) -> Array:
    voxels = np.flatnonzero(foreground) if foreground.any() else np.arange(foreground.size)
    indices = np.random.default_rng(0).choice(voxels, _SAMPLES_PER_VOLUME)
    return np.asarray(layer[np.unravel_index(indices, foreground.shape)])


def _fit_colour_projection(samples: Array) -> tuple[Array, Array]:
    """Returns weights (C, 3) and offsets (3,) that map 3 leading components of `samples` (N, C) to 0..255."""
    _, vectors = np.linalg.eigh(np.atleast_2d(np.cov(samples, rowvar=False)))
    axes = vectors.take([-1, -2, -3], axis=1, mode="wrap")
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), range(3)])
    low, high = np.percentile(samples @ axes, (2, 98), axis=0)
    scale = 255 / (high - low).clip(min=1e-6)
    return (axes * scale).astype(np.float32), (low * scale).astype(np.float32)


def _round_to_byte_range(values: Array) -> Array:
    """Rounds the floating-point `values` and clips them to 0..255, in place."""
    return np.asarray(np.rint(values, out=values).clip(0, 255, out=values))
