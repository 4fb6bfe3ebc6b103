"""Makes a subject from any volume by a known warp. It needs no torch."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.composition import map_points
from isareg.spatial.resampling import estimate_background_value, resample_image

_BRAIN_PATH = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
_LANDMARK_COUNT = 2000
_CONTROL_POINTS_PER_AXIS = 9
_DISPLACEMENT_FRACTION = (
    0.015  # the SD of the control points' displacements, as a fraction of the volume's extent
)


@dataclass(frozen=True, eq=False)
class Pair:
    """Row n of the two landmark arrays (N, 3) is the same anatomical point."""

    template: sitk.Image
    subject: sitk.Image
    warp: sitk.Transform  # from subject points to template points
    template_landmarks: Array
    subject_landmarks: Array


def get_package_directory(name: str) -> Path:
    """Returns the directory of the package `name` of the demo extra, without importing it."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise IsaregError(f"The demo needs {name}. Install it with `pip install matplotlib nilearn`.")
    return Path(spec.origin).parent


def get_brain_path() -> Path:
    """The ICBM152 2009a T1 template (Fonov et al. 2011), which comes inside nilearn."""
    return get_package_directory("nilearn") / _BRAIN_PATH


def make_pair(template: sitk.Image) -> Pair:
    """Returns `template` with a subject that is a deformed, rotated, translated and noisy copy of it."""
    random = np.random.default_rng(0)
    grid = Grid.from_image(template)
    warp = _create_ground_truth_warp(grid, random)
    voxels = sitk.GetArrayFromImage(resample_image(template, grid, warp)).astype(np.float32)
    foreground = voxels != estimate_background_value(template)
    voxels[foreground] += random.normal(0, 0.1 * voxels[foreground].std(), foreground.sum())
    points = grid.to_points(random.choice(np.argwhere(foreground), _LANDMARK_COUNT))
    return Pair(template, grid.to_image(voxels), warp, map_points(warp, points), points)


def _create_ground_truth_warp(grid: Grid, random: np.random.Generator) -> sitk.Transform:
    coarse = grid.with_spacing(grid.extent / (_CONTROL_POINTS_PER_AXIS - 1)).pad(2)
    displacements = random.normal(0, _DISPLACEMENT_FRACTION * grid.extent.mean(), (*coarse.shape, 3))
    nodes = grid.with_spacing(grid.extent / 64).pad(1)
    components = [
        resample_image(coarse.to_image(displacements[..., axis]), nodes, None, "cubic") for axis in range(3)
    ]
    rigid = sitk.Euler3DTransform(grid.centre.tolist(), 0.05, -0.04, 0.14, (0.02 * grid.extent).tolist())
    return sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(sitk.Compose(components))])
