"""Matches template points in the subject, computing only the ISA descriptors that each search reads."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from torch import Tensor
from torch.nn import functional

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.isa.extractor import compute_descriptors
from isareg.core.isa.network import IsaExtractor
from isareg.core.preprocessing.volume import Volume, find_scale_within_budget
from isareg.core.resampled_pair import WorkingPair, resample_volume
from isareg.core.runtime.tensors import sum_channels, to_array
from isareg.data.grid import Array, transform_points
from isareg.data.model import Network
from isareg.spatial.composition import get_grid_points
from isareg.spatial.domain import map_points_in_domain
from isareg.spatial.patch_matching import Candidates, Descriptors, MatchingConfig, PatchMatcher
from isareg.spatial.resampling import coarsen_grid

# Signed descriptors are distinctive enough for small patches, which seldom span a sliding interface.
_SIGNED_MATCHING = MatchingConfig((2, 2.3), (2, 4), ((1.2, 4),), strain_weight=0.3, distance_weight=3e-4)
_UNSIGNED_MATCHING = MatchingConfig(distance_weight=2e-4)


@dataclass(frozen=True)
class ProposalConfig:
    box_radius: int = 26  # in voxels; it holds the search's range and the patches
    whole_voxel_budget: int = 500_000  # of each volume, if there is no transform
    linear_sample_count: int = 1000
    # Above this correlation of layer 1's responses at a candidate, the descriptors include their sign.
    min_polarity_correlation: float = 0.1
    signed: MatchingConfig = _SIGNED_MATCHING
    unsigned: MatchingConfig = _UNSIGNED_MATCHING


def find_candidates(
    pair: WorkingPair, points: Array, transform: sitk.Transform | None, config: ProposalConfig | None = None
) -> list[Candidates | None]:
    """Returns the subject's matches for each of the template's `points` (N, 3), or None if it is constant.

    With `transform` each search is local. The subject is then resampled only by the transform's overall
    linear part, because a field is most distorted where it is wrong.
    """
    config = config or ProposalConfig()
    if transform is None:
        return list(map(_create_whole_matcher(pair, config).find_candidates, points))
    linear = _fit_linear_part(pair.fixed, transform, config)
    results = []
    for point, registered_point in zip(points, map_points_in_domain(transform, points)[0], strict=True):
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([linear, registered_point - linear @ point])
        candidates = _match_locally(pair, point, matrix, config)
        results.append(candidates and replace(candidates, points=transform_points(matrix, candidates.points)))
    return results


def _fit_linear_part(volume: Volume, transform: sitk.Transform, config: ProposalConfig) -> Array:
    """Returns the matrix (3, 3) of the least-squares affine fit to `transform` over `volume`."""
    points = get_grid_points(coarsen_grid(volume.grid, config.linear_sample_count))
    mapped, is_defined = map_points_in_domain(transform, points)
    design = np.column_stack([points - volume.grid.centre, np.ones(len(points))])
    # Fitting displacements rather than positions leaves the normal of a single slice unchanged.
    fit = np.linalg.lstsq(design[is_defined], (mapped - points)[is_defined], rcond=1e-9)[0]
    return np.asarray(np.eye(3) + fit[:3].T)


def _create_whole_matcher(pair: WorkingPair, config: ProposalConfig) -> PatchMatcher:
    volumes, network = (pair.fixed, pair.moving), pair.model.networks[0]
    scale = max(find_scale_within_budget(v.grid, config.whole_voxel_budget, v.scale) for v in volumes)
    template, subject = (
        _describe_volume(volume, _extract_layers(volume, network), network, 0)
        for volume in (pair.fixed.downsample(scale), pair.moving.downsample(scale))
    )
    return PatchMatcher(template, subject, config.unsigned)


def _match_locally(
    pair: WorkingPair, point: Array, matrix: Array, config: ProposalConfig
) -> Candidates | None:
    """Matches in a box around `point`, in the subject resampled through `matrix` (4, 4)."""
    network, radii = pair.model.networks[0], np.ceil(config.box_radius * pair.fixed.tap_spacing)
    grid = pair.fixed.grid.get_sublattice(
        np.rint(pair.fixed.grid.to_indices(point)) - radii, 1, 2 * radii + 1
    )
    fixed = resample_volume(pair.fixed, grid)
    moving = replace(resample_volume(pair.moving, grid.apply_matrix(matrix)), grid=grid)
    fixed_layers, moving_layers = (_extract_layers(volume, network) for volume in (fixed, moving))

    def search_box(polarity: int, matching: MatchingConfig) -> Candidates | None:
        template = _describe_volume(fixed, fixed_layers, network, abs(polarity))
        subject = _describe_volume(moving, moving_layers, network, polarity)
        return PatchMatcher(template, subject, matching).find_candidates(point, point)

    if (candidates := search_box(0, config.unsigned)) is None:
        return None
    shifts = np.rint(grid.to_indices(candidates.points[0]) - grid.to_indices(point)).astype(int)
    centre = tuple(slice(int(radius) // 2, int(radius) * 3 // 2 + 1) for radius in radii)
    aligned = moving_layers[0].roll((-shifts).tolist(), (0, 1, 2))
    directions = (functional.normalize(responses[centre], dim=-1) for responses in (fixed_layers[0], aligned))
    correlation = float(sum_channels(next(directions) * next(directions)).mean())
    if abs(correlation) < config.min_polarity_correlation:
        return candidates
    return search_box(int(np.sign(correlation)), config.signed)


def _extract_layers(volume: Volume, network: Network) -> list[Tensor]:
    extractor = IsaExtractor(network, volume.tap_spacing, volume.device, 2, DEFAULT_CONFIG)
    return extractor.extract_features(volume.values[0])


def _describe_volume(volume: Volume, layers: list[Tensor], network: Network, polarity: int) -> Descriptors:
    values = compute_descriptors(layers, network.layer1.subspace_size, DEFAULT_CONFIG.descriptor, polarity)
    return Descriptors(to_array(values), to_array(volume.tissue), volume.grid)
