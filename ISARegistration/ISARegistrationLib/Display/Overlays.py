"""Scalar volumes that are shown in colour with a legend."""

from __future__ import annotations

from statistics import geometric_mean

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Array
from ISARegistrationLib.Scene import Geometry, Keys, Nodes
from ISARegistrationLib.Translation import _

DIVERGING = "vtkMRMLColorTableNodeFileDivergingBlueRed.txt"
HEAT = "vtkMRMLColorTableNodeFileInferno.txt"
SEQUENTIAL = "vtkMRMLColorTableNodeFileViridis.txt"
_LEGEND_INTERVAL_COUNT, _ERROR_INTERVAL_VOXELS = 4, 2  # Slicer's legends have five labels


def setColorScale(
    volume: slicer.vtkMRMLVolumeNode,
    colorNodeId: str,
    low: float,
    high: float,
    title: str,
    lowerThreshold: float | None = None,
) -> None:
    """Map `low` to `high` onto a colour table with a legend, and hide values below `lowerThreshold`."""
    display = volume.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.SetAndObserveColorNodeID(colorNodeId)
        display.SetAutoWindowLevel(False)
        display.SetWindowLevelMinMax(low, high)
        if lowerThreshold is not None:
            display.SetThreshold(lowerThreshold, np.finfo(np.float32).max)
            display.SetApplyThreshold(True)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(volume)
    with slicer.util.NodeModify(legend):
        legend.SetSaveWithScene(volume.GetSaveWithScene())
        legend.SetTitleText(title)
        legend.SetLabelFormat("%4.3g")  # the font size grows to fill the width
        legend.SetSize(0.1, 0.4)
        legend.SetVisibility3D(False)


def addJacobianMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    return _addMap(name, image, DIVERGING, 2.0, _("Jacobian"))


def addDisplacementMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    return _addMap(name, image, SEQUENTIAL, computeScaleMaximum(sitk.GetArrayViewFromImage(image)), _("mm"))


def computeScaleMaximum(values: Array) -> float:
    """Return the maximum of `values` to two significant digits, or 1 if none is positive."""
    return float(f"{values.max(initial=0):.2g}") or 1.0


def addMismatchMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    return _addMap(name, image, HEAT, 1.0, _("Mismatch"))


def addUncertaintyMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    """Add the estimated errors `image` in millimetres. Errors below one voxel are transparent.

    The colour scale depends only on the voxel size, so that the results of one template are comparable.
    """
    high = _LEGEND_INTERVAL_COUNT * float(
        f"{_ERROR_INTERVAL_VOXELS * geometric_mean(image.GetSpacing()):.1g}"
    )
    return _addMap(name, image, HEAT, high, _("Error (mm)"), lowerThreshold=min(image.GetSpacing()))


def addConfidenceMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    return _addMap(name, image, SEQUENTIAL, 1.0, _("Confidence"))


def addLogJacobianMap(name: str, image: sitk.Image) -> slicer.vtkMRMLScalarVolumeNode:
    """Add the natural logarithms `image`, with a colour scale from half to twice the volume."""
    return _addMap(name, image, DIVERGING, np.log(2), _("ln Jacobian"), low=-np.log(2))


def _addMap(
    name: str,
    image: sitk.Image,
    colorNodeId: str,
    high: float,
    title: str,
    low: float = 0.0,
    lowerThreshold: float | None = None,
) -> slicer.vtkMRMLVolumeNode:
    volume = Nodes.addNode("vtkMRMLScalarVolumeNode", name)
    setColorScale(volume, colorNodeId, low, high, title, lowerThreshold)
    Geometry.setImage(volume, image)
    volume.SetAttribute(Keys.MAP_ATTRIBUTE, "true")
    return volume
