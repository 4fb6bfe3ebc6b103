"""Contrast-invariant descriptors, for the translation search and the discrete search."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import SearchDescriptorConfig
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.isa.extractor import FeatureExtractor
from isareg.core.ops.filtering import blur_volume
from isareg.core.ops.interpolation import create_affine_grid, sample_volume
from isareg.core.preprocessing.volume import Volume
from isareg.data.grid import Array, Grid


def compute_search_descriptors(
    volume: Volume,
    grid: Grid,
    tap_spacing: Array,
    extractor: FeatureExtractor,
    config: SearchDescriptorConfig,
) -> Tensor:
    """Returns descriptors (channels + 1, k, j, i) of `volume` on `grid`. The last channel is the coverage.

    They hold the relative energies of the ISA subspaces and of six directional derivatives. Each channel is
    standardized within the volume, which removes what is particular to its modality, and is 0 outside it.
    """
    indices = create_affine_grid(np.linalg.solve(volume.grid.matrix, grid.matrix), grid.shape, volume.device)
    values, points = sample_volume(volume.values[:1], indices)[0], indices.flatten(1)
    coverage = (volume.compute_coverage(points) * volume.compute_boundary_weight(points).sqrt()).view(
        grid.shape
    )
    groups = []
    if config.derivative_weight:
        groups.append((_compute_derivative_energies(values, tap_spacing), config.derivative_weight))
    if config.isa_weight:
        responses = extractor.extract_features(values, 1)[0]
        energies = (
            pool_subspaces(responses, extractor.subspace_sizes[0]).square_().movedim(-1, 0).contiguous()
        )
        groups.append((energies, config.isa_weight))
    channels, fractions = [], coverage.flatten() / (coverage.sum() + 1e-6)
    for energies, weight in groups:
        excess = blur_volume(energies, config.energy_sigma * tap_spacing)
        excess -= excess.amin(0)
        mean = excess.mean(0)
        group = (
            excess.div_(-(mean + config.noise_floor * mean.sqrt().mean().square() + 1e-12)).exp_().flatten(1)
        )
        group -= (group @ fractions)[:, None]
        group *= weight * (len(group) * (group.square() @ fractions) + 1e-9).rsqrt()[:, None]
        channels.append(group.view(-1, *grid.shape).mul_(coverage))
    return torch.cat([*channels, coverage[None]])


def compute_energy(descriptors: Tensor) -> Tensor:
    """Returns the squared norm (1, k, j, i) of `descriptors`, without their coverage."""
    return descriptors[:-1].square().sum(0, keepdim=True)


def correlate_descriptors(fixed: Tensor, moving: Tensor, energy_offset: Tensor | float = 1e-9) -> float:
    """Returns the correlation of two volumes' descriptors where both are in view."""
    energy = (compute_energy(fixed) * moving[-1]).sum() * (compute_energy(moving) * fixed[-1]).sum()
    return float((fixed[:-1] * moving[:-1]).sum() / (energy.sqrt() + energy_offset))


def _compute_derivative_energies(values: Tensor, tap_spacing: Array) -> Tensor:
    """Returns the squared differences (6, k, j, i) of `values` along the diagonals of each pair of axes."""
    padded = functional.pad(values[None], [1] * 6, mode="replicate")[0]

    def get_neighbor(axis: int, offset: int) -> Tensor:
        window = [
            slice(1 + offset * (n == axis), length + 1 + offset * (n == axis))
            for n, length in enumerate(values.shape)
        ]
        return values.lerp(padded[tuple(window)], float(tap_spacing[axis]))

    neighbors = [(get_neighbor(axis, -1), get_neighbor(axis, 1)) for axis in range(3)]
    return torch.stack(
        [
            (a[0] - b[side]).square_().add_((a[1] - b[1 - side]).square_())
            for a, b in itertools.combinations(neighbors, 2)
            for side in (0, 1)
        ]
    )
