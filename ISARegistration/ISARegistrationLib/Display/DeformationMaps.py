"""Temporary colour overlays of a result, transparent outside the template's foreground."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Array, Grid
from isareg.metrics.foreground import compute_foreground_mask
from isareg.metrics.jacobian import compute_jacobian_determinant
from isareg.spatial.composition import compute_displacement_field
from isareg.spatial.resampling import coarsen_grid, resample_image
from ISARegistrationLib.Display import Overlays
from ISARegistrationLib.Scene import Geometry, Nodes, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Translation import _

_MAX_VOXEL_COUNT = 2_000_000
_MAX_LOG_JACOBIAN = 1.0  # the colour scale spans half to twice the volume
_MIN_DETERMINANT = 2.0**-10  # folded voxels get the colour of the strongest compression
_TRANSPARENT_VALUE = -100.0
_AIR_THRESHOLD = 0.1  # as a fraction of the intensity range


def addLogJacobianOverlay(result: Result, nonlinearOnly: bool) -> slicer.vtkMRMLScalarVolumeNode:
    """Add log2 of the Jacobian determinant: +1 where the subject has twice the volume, -1 for half."""
    transform, grid = _getTransformAndGrid(result, nonlinearOnly)
    values = np.log2(compute_jacobian_determinant(transform, grid).clip(min=_MIN_DETERMINANT))
    volume, _foregroundValues = _addOverlay(result, _("Log Jacobian"), values, grid)
    _setColorScale(volume, Overlays.DIVERGING, -_MAX_LOG_JACOBIAN, _MAX_LOG_JACOBIAN, _("log2 Jacobian"))
    return volume


def addDisplacementOverlay(result: Result, nonlinearOnly: bool) -> slicer.vtkMRMLScalarVolumeNode:
    """Add the length of the displacement, in millimetres."""
    transform, grid = _getTransformAndGrid(result, nonlinearOnly)
    values = sitk.GetArrayFromImage(sitk.VectorMagnitude(compute_displacement_field(transform, grid)))
    volume, foregroundValues = _addOverlay(result, _("Displacement"), values, grid)
    _setColorScale(volume, Overlays.SEQUENTIAL, 0, Overlays.computeScaleMaximum(foregroundValues), _("mm"))
    return volume


def addMismatchOverlay(result: Result) -> slicer.vtkMRMLScalarVolumeNode:
    """Add the feature mismatch, from 0 to 1."""
    image = Geometry.getWorldImage(result.mismatch)
    volume, _foregroundValues = _addOverlay(
        result, _("Mismatch"), sitk.GetArrayFromImage(image), Grid.from_image(image)
    )
    _setColorScale(volume, Overlays.HEAT, 0, 1, _("Mismatch"))
    return volume


def _getTransformAndGrid(result: Result, nonlinearOnly: bool) -> tuple[sitk.Transform, Grid]:
    grid = coarsen_grid(Geometry.getWorldGrid(result.template), _MAX_VOXEL_COUNT)
    fromWorld = result.getTransformFromWorld()
    if nonlinearOnly:
        fromWorld = Transforms.getNonlinearPart(fromWorld)
    return Transforms.convertToItk(fromWorld, grid, result.transform.GetName()), grid


def _addOverlay(
    result: Result, name: str, values: Array, grid: Grid
) -> tuple[slicer.vtkMRMLScalarVolumeNode, Array]:
    """Add `values` (k, j, i) on `grid`. Returns the volume, and the values inside the foreground."""
    isForeground = computeBodyMask(result.template, grid)
    volume = Nodes.addNode("vtkMRMLScalarVolumeNode", name, saved=False)
    Geometry.setVoxels(volume, np.where(isForeground, values, _TRANSPARENT_VALUE).astype(np.float32), grid)
    return volume, values[isForeground]


def computeBodyMask(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> Array:
    """Return the foreground (k, j, i) of `volume` on `grid`, without noisy air or holes within a slice."""
    image = resample_image(Geometry.getWorldImage(volume), grid, interpolation="nearest")
    voxels, mask = sitk.GetArrayViewFromImage(image), compute_foreground_mask(image)
    if not mask.any():
        return ~mask
    low, high = np.percentile(voxels[mask], (1, 99))
    mask &= voxels >= low + _AIR_THRESHOLD * (high - low)
    return _fillHolesInSlices(mask)


def _fillHolesInSlices(mask: Array) -> Array:
    """Return `mask` (k, j, i) with the background that is not connected to the edge of its slice."""
    # The padded slices form one 2D image, in which the exterior of all of them is a single component.
    isBackground = np.pad(~mask, ((0, 0), (1, 1), (1, 1)), constant_values=True)
    mosaic = sitk.GetImageFromArray(isBackground.view(np.uint8).reshape(-1, isBackground.shape[2]))
    components = sitk.GetArrayFromImage(sitk.ConnectedComponent(mosaic)).reshape(isBackground.shape)
    return np.asarray(components[:, 1:-1, 1:-1] != components[0, 0, 0])


def _setColorScale(
    volume: slicer.vtkMRMLVolumeNode, colorNodeId: str, low: float, high: float, title: str
) -> None:
    Overlays.setColorScale(volume, colorNodeId, low, high, title, lowerThreshold=_TRANSPARENT_VALUE / 2)
    # Interpolation would blend the transparent value into the foreground's edge.
    volume.GetDisplayNode().SetInterpolate(False)
