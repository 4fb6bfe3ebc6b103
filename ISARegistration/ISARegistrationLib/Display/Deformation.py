"""Draws a transform as a grid, arrows or contours."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import slicer
import vtk

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Scene import Geometry, Nodes, Transforms
from ISARegistrationLib.Translation import _

# Colours by displacement, in percent of the template's width.
_COLORS = {0.0: (0.2, 0.35, 0.55), 1.0: (0.2, 0.9, 0.4), 2.0: (1.0, 0.9, 0.1), 4.0: (1.0, 0.2, 0.1)}
_CONTOUR_COUNT = 8


class DeformationStyle(enum.StrEnum):
    """Scenes store the values."""

    GRID = "GRID"
    ARROWS = "ARROWS"
    CONTOURS = "CONTOURS"


STYLE_LABELS = {
    DeformationStyle.GRID: _("Grid"),
    DeformationStyle.ARROWS: _("Arrows"),
    DeformationStyle.CONTOURS: _("Contours"),
}
_MODES = {
    DeformationStyle.GRID: "GRID",
    DeformationStyle.ARROWS: "GLYPH",
    DeformationStyle.CONTOURS: "CONTOUR",
}


@dataclass(frozen=True)
class DeformationOptions:
    style: DeformationStyle = DeformationStyle.GRID
    spacingPercent: float = 3.0  # of the template's width
    nonlinearOnly: bool = True
    in3D: bool = False


class DeformationDisplay:
    """Displays one transform at a time, through a temporary node that holds the displayed part."""

    def __init__(self) -> None:
        self.node: slicer.vtkMRMLTransformNode = None
        self._displayed: tuple[vtk.vtkAbstractTransform, DeformationOptions] | None = None

    def show(
        self,
        transform: slicer.vtkMRMLTransformNode,
        template: slicer.vtkMRMLVolumeNode,
        options: DeformationOptions,
    ) -> None:
        """Display `transform` over the extent of `template`. Does nothing if it is already displayed so."""
        fromParent = transform.GetTransformFromParent()
        if self._displayed == (fromParent, options):
            return
        self._displayed = fromParent, options
        if not Nodes.isPresent(self.node):
            self.node = Nodes.addNode("vtkMRMLTransformNode", _("Deformation"), saved=False)
        display = self.node.GetDisplayNode()
        display.SetVisibility(False)
        part = Transforms.getNonlinearPart(fromParent) if options.nonlinearOnly else fromParent
        self.node.SetAndObserveTransformFromParent(part)
        percent = Geometry.getLocalGrid(template).extent.max() / 100
        with slicer.util.NodeModify(display):
            _setColors(display, percent)
            _setSpacing(display, options.spacingPercent * percent)
            display.SetVisualizationMode(display.ConvertVisualizationModeFromString(_MODES[options.style]))
            # In 3D, grids and glyphs are limited to the red slice to avoid occlusion.
            display.SetAndObserveRegionNode(
                template if options.style is DeformationStyle.CONTOURS else Views.getSliceNode("Red")
            )
            display.SetVisibility3D(options.in3D)
            display.SetVisibility2D(True)
            display.SetVisibility(True)

    def hide(self) -> None:
        if Nodes.isPresent(self.node):
            Nodes.removeNodes(self.node, self.node.GetDisplayNode().GetColorNode())
        self.node = self._displayed = None


def _setColors(display: slicer.vtkMRMLTransformDisplayNode, percent: float) -> None:
    colors = vtk.vtkColorTransferFunction()
    for displacement, color in _COLORS.items():
        colors.AddRGBPoint(displacement * percent, *color)
    display.SetColorMap(colors)
    display.GetColorNode().SetSaveWithScene(False)


def _setSpacing(display: slicer.vtkMRMLTransformDisplayNode, spacing: float) -> None:
    display.SetGridSpacingMm(spacing)
    display.SetGridResolutionMm(spacing / 3)
    display.SetGridLineDiameterMm(spacing / 10)
    display.SetGlyphSpacingMm(spacing)
    display.SetGlyphDiameterMm(spacing / 3)
    display.SetGlyphDisplayRangeMinMm(spacing / 50)
    display.SetGlyphDisplayRangeMaxMm(spacing * 1000)
    display.SetContourResolutionMm(spacing / 2)
    display.SetContourLevelsMmFromString(" ".join(str(spacing / 3 * (n + 1)) for n in range(_CONTOUR_COUNT)))
