"""A fixed and a moving volume with their model, and the levels on which they are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from torch import Tensor

from isareg.core.config import Config
from isareg.core.isa.descriptors import compute_search_descriptors
from isareg.core.isa.extractor import ExtractorFactory, FeatureExtractor
from isareg.core.isa.network import IsaExtractor, truncate_filter_basis
from isareg.core.preprocessing.interior import mask_outline
from isareg.core.preprocessing.volume import Volume, compute_grid_at_scale, find_scale_within_budget
from isareg.core.pyramid.level import Level
from isareg.data.grid import Grid
from isareg.data.model import Model

# A sparse level has only the samples that a linear fit or a score needs. A dense one has a control point
# at every voxel.
type Sampling = Literal["sparse", "default", "dense"]
type LevelCache = dict[tuple[float, int, int, int], Level]


@dataclass(eq=False)
class Pyramid:
    """Builds each level on first use.

    A contrast's polarity is 1 if it is the same in both volumes, -1 if it is inverted and 0 if it is
    neither. While `polarities` is empty, only features that do not depend on it are compared.
    """

    fixed: Volume
    moving: Volume
    model: Model
    config: Config
    extractor_factory: ExtractorFactory = IsaExtractor
    levels: LevelCache = field(default_factory=dict)
    polarities: list[int] = field(default_factory=list)
    moving_levels: LevelCache = field(default_factory=dict)  # for the opposite direction

    @cached_property
    def scales(self) -> list[float]:
        """The voxel sizes in millimetres, from coarse to fine, each half the one before."""
        volumes, finest, config = (self.fixed, self.moving), self.fixed.scale, self.config.pyramid
        width = min(math.sqrt(np.sort(volume.grid.extent)[1:].prod()) for volume in volumes)
        count = max(0, int(math.log2(width / finest / config.coarsest_width)))
        # The searches resample both volumes at the level's scale, however large their own voxels are.
        extents = [volume.grid.extent[np.array(volume.grid.shape) > 1] for volume in volumes]
        while max(np.ceil(e / (finest * 2**count)).prod() for e in extents) > config.coarsest_voxel_budget:
            count += 1
        return [finest * 2**n for n in range(count, -1, -1)]

    @cached_property
    def coarse_scales(self) -> list[float]:
        """The scales down to the one on which candidates are compared."""
        return self._get_scales_within(self.config.pyramid.selection_voxel_budget)

    @property
    def polarity_scale(self) -> float:
        return self._get_scales_within(self.config.pyramid.polarity_voxel_budget)[-1]

    @property
    def is_large(self) -> bool:
        """Whether the finest level has too many voxels for a control point at each."""
        return self._count_voxels(self.scales[-1]) > self.config.pyramid.dense_control_point_budget

    def _get_scales_within(self, voxel_budget: int) -> list[float]:
        count = sum(self._count_voxels(scale) <= voxel_budget for scale in self.scales)
        return self.scales[: max(2, count)]

    def _count_voxels(self, scale: float) -> int:
        """Returns the smaller volume's voxel count, so that both directions take the same decisions."""
        return min(compute_grid_at_scale(v.grid, scale).voxel_count for v in (self.fixed, self.moving))

    def swap_volumes(self) -> Pyramid:
        """Returns the pyramid of the opposite direction, which shares the levels and the polarities."""
        swapped = replace(
            self, fixed=self.moving, moving=self.fixed, levels=self.moving_levels, moving_levels=self.levels
        )
        swapped.scales = self.scales
        return swapped

    def get_level(self, scale: float, sampling: Sampling = "default") -> Level:
        config, voxel_count = self.config.pyramid, self._count_voxels(scale)
        layer2_budget = (
            config.multimodal_layer2_voxel_budget if 0 in self.polarities else config.layer2_voxel_budget
        )
        layer_count = 2 if voxel_count <= layer2_budget else 1
        stride = 2 if voxel_count > config.control_point_budget and sampling != "dense" else 1
        sample_budget = int(config.sample_budget * (self.scales[-1] / scale) ** config.sample_decay_exponent)
        if sampling == "sparse":
            sample_budget = config.sparse_sample_count
        return self._get_cached_level(scale, stride, sample_budget, layer_count)

    def get_report_level(self) -> Level:
        """Returns the level on which the similarity is reported. It has both layers under every preset."""
        config = self.config.verdict
        scale = find_scale_within_budget(self.fixed.grid, config.voxel_budget, self.fixed.scale)
        return self._get_cached_level(scale, 2, config.sample_count, 2)

    def _get_cached_level(self, scale: float, stride: int, sample_budget: int, layer_count: int) -> Level:
        key = scale, stride, sample_budget, layer_count
        if key not in self.levels:
            volume = self.fixed.downsample(scale)
            self.levels[key] = Level(
                volume, self.create_extractors(volume, layer_count), stride, sample_budget, self.config
            )
        return self.levels[key]

    def create_extractors(self, volume: Volume, layer_count: int) -> list[FeatureExtractor]:
        """Returns each contrast's extractor of `layer_count` layers, for the grid of `volume`."""
        fraction = 1 if layer_count > 1 else self.config.pyramid.layer1_basis_fraction
        networks = (truncate_filter_basis(network, fraction) for network in self.model.networks)
        return [
            self.extractor_factory(network, volume.tap_spacing, volume.device, layer_count, self.config)
            for network in networks
        ]

    def compute_search_descriptors(self, volume: Volume, reference: Volume, grid: Grid) -> Tensor:
        """Returns the search descriptors of `volume` on `grid`, which has the voxels of `reference`."""
        extractor = self.extractor_factory(
            self.model.networks[0], reference.tap_spacing, volume.device, 1, self.config
        )
        source = volume.downsample(reference.scale)
        return compute_search_descriptors(
            source, grid, reference.tap_spacing, extractor, self.config.search_descriptor
        )

    def build_fine_levels(self, is_symmetric: bool) -> None:
        for pyramid in (self, self.swap_volumes())[: 1 + is_symmetric]:
            for scale in self.scales[:-3:-1]:
                pyramid.get_level(scale)

    def mask_outlines(self, scales: list[float]) -> Pyramid:
        """Returns a pyramid of `scales` in which the outlines of both volumes are masked."""
        fixed, moving = (
            mask_outline(volume.downsample(scales[-1]), scales, self.config.interior)
            for volume in (self.fixed, self.moving)
        )
        masked = replace(self, fixed=fixed, moving=moving, levels={}, moving_levels={}, polarities=[])
        masked.scales = scales
        return masked
