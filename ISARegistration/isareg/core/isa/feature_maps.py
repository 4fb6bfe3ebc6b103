"""Per-voxel feature maps, for display."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from isareg.core.config import DEFAULT_CONFIG, Config
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.isa.extractor import compute_descriptors
from isareg.core.isa.learning import learn_model
from isareg.core.isa.network import IsaExtractor
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.devices import DeviceRunner
from isareg.core.runtime.tensors import sum_channels, to_array
from isareg.core.runtime.threads import run_in_parallel
from isareg.data.grid import Array, Grid
from isareg.data.model import Model
from isareg.data.scan import Scan


@dataclass(frozen=True, eq=False)
class FeatureArrays:
    """Arrays (k, j, i, ...) on `grid`, for a scan's first contrast.

    The layers hold pooled activations. A descriptor concatenates both layers as int8. Its norm is 127, or
    0 where the volume is constant, so that the dot product of two measures their similarity.
    """

    grid: Grid
    intensity: Array
    foreground: Array
    layer1: Array
    layer2: Array
    descriptor: Array


def compute_feature_arrays(
    scans: Sequence[Scan],
    model: Model | None,
    device: str,
    voxel_budget: int | None = None,
    config: Config = DEFAULT_CONFIG,
) -> tuple[Model, list[FeatureArrays]]:
    """Returns the model, and the maps of `scans` at one scale. Without `model`, it is learned from them."""
    voxel_budget = voxel_budget or config.preprocessing.feature_map_voxel_budget
    preprocessing = replace(config.preprocessing, voxel_budget=voxel_budget)

    def compute_on_device(device: torch.device) -> tuple[Model, list[FeatureArrays]]:
        volumes = [create_working_volume(scan, device, preprocessing) for scan in scans]
        scale = max(volume.scale for volume in volumes)
        volumes = [volume.downsample(scale) for volume in volumes]
        selected = model or learn_model(volumes, config.training)
        compute_arrays = partial(_compute_volume_arrays, model=selected, config=config)
        return selected, run_in_parallel(compute_arrays, volumes, device)

    return DeviceRunner(device).run(compute_on_device)


def _compute_volume_arrays(volume: Volume, model: Model, config: Config) -> FeatureArrays:
    extractor = IsaExtractor(model.networks[0], volume.tap_spacing, volume.device, 2, config)
    layers, sizes = extractor.extract_features(volume.values[0]), extractor.subspace_sizes

    # By slices, since allocating the temporaries of a whole volume takes longer than the arithmetic.
    layer1, layer2 = (
        _map_slices(partial(pool_subspaces, subspace_size=size), responses)
        for responses, size in zip(layers, sizes, strict=True)
    )
    energy = sum_channels(layer1)
    norms = 127.0 * (energy > config.descriptor.flat_energy_fraction * energy.mean())[..., None]

    def quantize_descriptors(norm: Tensor, *responses: Tensor) -> Tensor:
        return compute_descriptors(responses, sizes[0], config.descriptor).mul_(norm).round_().to(torch.int8)

    descriptor = _map_slices(quantize_descriptors, norms, *layers)
    maps = (volume.values[0], volume.foreground, layer1, layer2, descriptor)
    return FeatureArrays(volume.grid, *map(to_array, maps))


def _map_slices(function: Callable[..., Tensor], *volumes: Tensor) -> Tensor:
    """Returns the stacked results of `function` for each slice k of `volumes` (k, j, i, channels)."""
    results = map(function, *volumes)
    first = next(results)
    output = first.new_empty(len(volumes[0]), *first.shape)
    for index, result in enumerate(itertools.chain([first], results)):
        output[index] = result
    return output
