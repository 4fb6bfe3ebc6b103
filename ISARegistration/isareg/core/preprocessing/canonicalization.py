"""Converts a scan to a working volume: one axis order, cropped, normalized, and of bounded size."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from isareg.cache import memoize
from isareg.core.config import PreprocessingConfig
from isareg.core.ops.filtering import create_resize_matrices, inpaint_volume, resize_volume
from isareg.core.preprocessing.intensity import compute_intensity_statistics, equalize_histogram
from isareg.core.preprocessing.volume import Volume, compute_grid_at_scale, find_scale_within_budget
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Array, Grid
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.spatial.slabs import split_into_slabs

_MIN_SLAB_DEPTH = 4
_MAX_COPY_RATIO = 2  # of the voxels that are normalized at once, to those of the working volume


class AnalyzedScan:
    """A scan with its intensity statistics, its bounding box, and the finest `scale` that it supports."""

    def __init__(self, scan: Scan, config: PreprocessingConfig) -> None:
        self._scan, self._config = scan, config
        self._first = _SourceImage(scan.images[0], scan.name, config)
        self.bounding_grid = box = self._first.compute_bounding_grid()
        # The median spacing suits both thick slices and one finely sampled axis.
        native_scale = float(np.sort(box.spacing[np.array(box.shape) > 1])[-2:][0])
        self.scale = find_scale_within_budget(box, config.voxel_budget, native_scale)
        self.working_grid = compute_grid_at_scale(box, self.scale)

    @memoize
    def create_volume(self, scale: float, device: torch.device) -> Volume:
        """Returns the working volume at `scale` millimetres."""
        scan, config, first = self._scan, self._config, self._first
        grid = compute_grid_at_scale(self.bounding_grid, scale)
        further = (
            _SourceImage(_resample_like(image, first.image), scan.name, config) for image in scan.images[1:]
        )
        values, backgrounds = zip(
            *(
                equalize_histogram(
                    source.resize_to(grid, device), source.statistics.background, config.intensity
                )
                for source in (first, *further)
            ),
            strict=True,
        )
        mask = None
        if scan.mask is not None:
            binary = sitk.Resample(scan.mask != 0, first.image, interpolator=sitk.sitkNearestNeighbor)
            voxels, mask_grid = _crop_voxels(*_reorient_voxels(binary), grid)
            if not voxels.all():  # the rounding of a full mask alone would change the result
                mask = resize_volume(to_tensor(voxels, device)[None], mask_grid, grid)
                if not (mask > 0.5).any():
                    raise IsaregError(
                        f"{scan.name}: its mask is empty, or covers none of the volume's content."
                    )
        background, truncated_faces = to_tensor(backgrounds, device), first.statistics.truncated_faces
        volume = Volume(torch.stack(values), grid, scale, background, truncated_faces, mask, scale, config)
        if mask is None:
            return volume
        # What the mask excludes would otherwise reach the filters around it, most of all on coarse levels.
        sigmas = [sigma * volume.tap_spacing for sigma in config.inpainting_sigmas]
        return replace(volume, values=inpaint_volume(volume.values, mask, sigmas))


@memoize
def create_working_volume(
    scan: Scan, device: torch.device, config: PreprocessingConfig, min_scale: float = 0.0
) -> Volume:
    """Returns `scan` at its own resolution, or as near as the voxel budget and `min_scale` (mm) allow."""
    analyzed = AnalyzedScan(scan, config)
    return analyzed.create_volume(max(analyzed.scale, min_scale), device)


def require_comparable_sizes(template: Scan, subject: Scan, config: PreprocessingConfig) -> None:
    """Rejects a pair whose physical sizes are too different to be registered."""
    grids = [(scan.name, Grid.from_image(scan.images[0])) for scan in (template, subject)]
    (small_name, small), (large_name, large) = sorted(grids, key=lambda item: item[1].extent.max())
    extent, other_extent = small.extent.max(), large.extent.max()
    if extent < min(other_extent / config.max_extent_ratio, config.min_extent_voxels * large.spacing.max()):
        raise IsaregError(
            f"{small_name} is {extent:.3g} mm long, but {large_name} is {other_extent:.3g} mm long, in "
            f"voxels of up to {large.spacing.max():.3g} mm. Check the unit of the spacing in both headers."
        )


class _SourceImage:
    """One image at full size. Only its cropped part is copied."""

    def __init__(self, image: sitk.Image, name: str, config: PreprocessingConfig) -> None:
        self.image, self._config = image, config
        voxels, self._grid = _reorient_voxels(image)
        self.statistics = compute_intensity_statistics(voxels, name, config.intensity)

    def compute_bounding_grid(self) -> Grid:
        """Returns the foreground's bounding box, with a margin of background."""
        (low, high), truncated_faces = self.statistics.bounds, self.statistics.truncated_faces
        extent = ((high - low + 1) * self._grid.spacing).max()
        margin = np.ceil(self._config.margin_fraction * extent / self._grid.spacing).astype(int)
        low = np.where(truncated_faces[0], 0, low - margin)
        high = np.where(truncated_faces[1], np.array(self._grid.shape) - 1, high + margin)
        return self._grid.get_sublattice(low, 1, high - low + 1)

    def resize_to(self, grid: Grid, device: torch.device) -> Tensor:
        """Returns the normalized values (k, j, i) on `grid`."""
        voxels, source = _crop_voxels(*_reorient_voxels(self.image), grid)  # a view must not outlive the call
        # A face that is not truncated gets a layer of background, which resizing extrapolates.
        margins, background = (~self.statistics.truncated_faces).astype(int), self.statistics.background
        padded_grid = source.get_sublattice(-margins[0], 1, source.shape + margins.sum(0))
        if source.voxel_count <= _MAX_COPY_RATIO * grid.voxel_count:
            values = self.statistics.normalize_voxels(voxels, device)
            padded = torch.nn.functional.pad(values, margins.T[::-1].ravel().tolist(), value=background)
            return resize_volume(padded, padded_grid, grid)
        # Reduce k in slabs, without a copy at full size. The padding is 0 once `background` is subtracted.
        matrices = create_resize_matrices(padded_grid, grid, torch.device("cpu"))
        along_k, along_j, along_i = (
            matrix.narrow(1, start, length)
            for matrix, start, length in zip(matrices, margins[0].tolist(), source.shape, strict=True)
        )
        reduced = torch.zeros(len(along_k), voxels[0].size, device=device)
        for slab in split_into_slabs(voxels.shape, _MIN_SLAB_DEPTH):
            if indices := along_k[:, slab].any(1).nonzero().flatten().tolist():
                rows = slice(indices[0], indices[-1] + 1)
                values = self.statistics.normalize_voxels(voxels[slab], device).sub_(background)
                reduced[rows].addmm_(along_k[rows, slab].to(device), values.flatten(1))
        reduced = reduced.view(-1, *source.shape[1:]) @ along_i.T.to(device)
        return (along_j.to(device) @ reduced).add_(background)


def _reorient_voxels(image: sitk.Image) -> tuple[Array, Grid]:
    """Returns a view of the voxels with k, j, i nearest to z, y, x, so that storage order has no effect."""
    voxels, grid = sitk.GetArrayViewFromImage(image), Grid.from_image(image)
    directions = (grid.matrix[:3, :3] / grid.spacing)[::-1]
    order = max(itertools.permutations(range(3)), key=lambda p: np.abs(directions[(0, 1, 2), p]).sum())
    signs = np.where(directions[(0, 1, 2), order] < 0, -1, 1)
    voxels = voxels.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    permuted = Grid(voxels.shape, grid.matrix[:, [*order, 3]])
    return voxels, permuted.get_sublattice((signs < 0) * (np.array(voxels.shape) - 1), signs, voxels.shape)


def _crop_voxels(voxels: Array, grid: Grid, target: Grid) -> tuple[Array, Grid]:
    """Returns the part of `voxels`, on `grid`, that resizing to `target` reads."""
    corners = grid.to_indices(target.corners).round(3)
    radius = np.floor(target.spacing / grid.spacing).astype(int)
    low = (np.floor(corners.min(0)).astype(int) - radius).clip(min=0)
    high = np.ceil(corners.max(0)).astype(int) + radius + 1
    cropped = voxels[tuple(map(slice, low, high))]
    return cropped, grid.get_sublattice(low, 1, cropped.shape)


def _resample_like(image: sitk.Image, reference: sitk.Image) -> sitk.Image:
    return sitk.Resample(
        image, reference, outputPixelType=sitk.sitkFloat32, useNearestNeighborExtrapolator=True
    )
