"""A search over translations and sizes, for pairs of different modalities, anatomies and fields of view."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from isareg.core.diagnostics import log_decision
from isareg.core.isa.descriptors import compute_energy, correlate_descriptors
from isareg.core.ops.filtering import resize_volume
from isareg.core.preprocessing.volume import Volume, find_scale_within_budget
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.stages.pose_search import compute_header_transform
from isareg.data.grid import Array, Grid


class _Peak(NamedTuple):
    score: float
    matrix: Array
    energy_offset: Tensor  # penalizes a small overlap


class DescriptorSearch:
    """Finds the `matrix` in the headers' orientation whose search descriptors correlate best.

    The descriptors are computed on a fine grid and then pooled, so they resolve more than the outlines.
    Unless `is_rigid`, the moving volume is also stretched along one axis after the other.
    """

    def __init__(self, pyramid: Pyramid, *, is_rigid: bool) -> None:
        self._pyramid, config = pyramid, pyramid.config.pose_search
        volumes = pyramid.fixed, pyramid.moving
        scale = max(
            find_scale_within_budget(v.grid, config.descriptor_voxel_budget, v.scale) for v in volumes
        )
        self._reference = pyramid.fixed.downsample(scale)
        fine = self._reference.grid
        self._fixed, self._grid = self._describe_volume(pyramid.fixed, fine)
        header = compute_header_transform(fine, pyramid.moving.grid)
        corners = fine.apply_matrix(header).to_indices(pyramid.moving.grid.corners)
        box = fine.get_sublattice(corners.min(0), 1, np.round(np.ptp(corners, axis=0)) + 1)
        self._fine_box = box.apply_matrix(header)
        moving, box = self._describe_volume(pyramid.moving, self._fine_box)

        stretch = np.ones(3)
        best = self._find_peak(moving, box, stretch)
        for axis in () if is_rigid else np.flatnonzero(self._reference.tap_spacing)[::-1]:
            for exponent in (1, -1, 2, -2):
                trial = stretch.copy()
                trial[axis] = config.stretch_factor**exponent
                if abs(exponent) > 1 and stretch[axis] != config.stretch_factor ** (exponent // 2):
                    continue  # only a direction that gained goes further
                peak = self._find_peak(moving, box, trial)
                if peak.score > config.stretch_margin * best.score:
                    best, stretch = peak, trial
        log_decision("descriptor search", f"stretch {stretch.round(2).tolist()}", score=best.score)
        (self._peak_score, self.matrix, self._energy_offset), self._stretch = best, stretch

    def compare_reflection(self) -> float:
        """Returns the ratio of the peak with left and right exchanged, which are along i, to that without."""
        box = self._fine_box
        reflected = box.get_sublattice((0, 0, box.shape[2] - 1), (1, 1, -1), box.shape)
        score = self._find_peak(*self._describe_volume(self._pyramid.moving, reflected), self._stretch).score
        log_decision("descriptor search", "reflected", score=score)
        return score / max(self._peak_score, 1e-6)

    def score_pose(self, matrix: Array) -> float:
        """Returns the descriptors' correlation within the overlap under any `matrix` (4, 4)."""
        moving, _ = self._describe_volume(self._pyramid.moving, self._reference.grid.apply_matrix(matrix))
        return correlate_descriptors(self._fixed, moving, self._energy_offset)

    def _find_peak(self, moving: Tensor, box: Grid, stretch: Array) -> _Peak:
        """Returns the best translation of the descriptors `moving`, on `box`, resampled by `stretch` (3,)."""
        grid, stretched = self._grid, box.get_sublattice(0, stretch, np.ceil(np.array(box.shape) / stretch))
        moving = resize_volume(moving, box, stretched)
        size = [
            8 * -(-(a + b - 1) // 8) if a + b > 2 else 1
            for a, b in zip(grid.shape, stretched.shape, strict=True)
        ]
        fixed_spectra, moving_spectra = (
            torch.fft.rfftn(torch.cat(channels), size)
            for channels in (
                (self._fixed[:-1], compute_energy(self._fixed), self._fixed[-1:]),
                (moving, compute_energy(moving)),
            )
        )
        spectra = moving_spectra.mul_(fixed_spectra.conj())
        products, *energies = torch.fft.irfftn(torch.cat([spectra[:-2].sum(0)[None], spectra[-2:]]), size)
        energy = (energies[0].clamp(min=0) * energies[1].clamp(min=0)).sqrt()
        offset = self._pyramid.config.pose_search.descriptor_overlap_offset * energy.max() + 1e-9
        scores = products / (energy + offset)
        lag = np.array(np.unravel_index(int(scores.argmax()), size))
        shifted = stretched.get_sublattice(np.where(lag >= stretched.shape, lag - size, lag), 1, grid.shape)
        return _Peak(float(scores.max()), shifted.matrix @ np.linalg.inv(grid.matrix), offset)

    def _describe_volume(self, volume: Volume, grid: Grid) -> tuple[Tensor, Grid]:
        """Returns the descriptors of `volume` on `grid`, pooled, and the pooled grid."""
        descriptors = self._pyramid.compute_search_descriptors(volume, self._reference, grid)
        width = self._pyramid.config.pose_search.descriptor_cell_width
        steps = np.maximum(1, width * self._reference.tap_spacing)
        pooled = grid.get_sublattice((steps - 1) / 2, steps, np.maximum(1, np.round(grid.shape / steps)))
        return resize_volume(descriptors, grid, pooled), pooled
