"""The ways of showing a result in the slice views."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Array, Grid
from isareg.spatial.resampling import coarsen_grid, resample_image
from ISARegistrationLib.Display import DeformationMaps, Views
from ISARegistrationLib.Display.SliceSynchronizer import SliceSynchronizer
from ISARegistrationLib.Scene import Geometry, Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import getVolumeError
from ISARegistrationLib.Translation import _

_CHECKERBOARD_SQUARE_COUNT = 10  # along the template's longest axis
_MAX_CHECKERBOARD_VOXELS = 20_000_000


class View(enum.StrEnum):
    """Scenes store the values."""

    FADE = "FADE"
    FLICKER = "FLICKER"
    CHECKERBOARD = "CHECKERBOARD"
    SIDE_BY_SIDE = "SIDE_BY_SIDE"
    JACOBIAN = "JACOBIAN"
    DISPLACEMENT = "DISPLACEMENT"
    MISMATCH = "MISMATCH"
    UNCERTAINTY = "UNCERTAINTY"
    OTHER_RESULT = "OTHER_RESULT"

    @property
    def hasBefore(self) -> bool:
        return self in (View.FADE, View.FLICKER, View.CHECKERBOARD)

    @property
    def hasOpacity(self) -> bool:
        return self not in (View.FLICKER, View.CHECKERBOARD, View.SIDE_BY_SIDE)

    @property
    def hasNonlinearOnly(self) -> bool:
        return self in (View.JACOBIAN, View.DISPLACEMENT)

    @property
    def mapName(self) -> str:
        """The result's map that the engine must compute for this view, or ""."""
        return {View.MISMATCH: "mismatch", View.UNCERTAINTY: "uncertainty"}.get(self, "")


VIEW_LABELS = {
    View.FADE: _("Fade"),
    View.FLICKER: _("Flicker"),
    View.CHECKERBOARD: _("Checkerboard"),
    View.SIDE_BY_SIDE: _("Side by side"),
    View.UNCERTAINTY: _("Estimated error"),
    View.JACOBIAN: _("Jacobian determinant"),
    View.DISPLACEMENT: _("Displacement"),
    View.MISMATCH: _("Feature mismatch"),
    View.OTHER_RESULT: _("Over the compared result"),
}


@dataclass(frozen=True)
class ViewRequest:
    """What to show of the result stored in `transform`. Requests that differ only in `opacity` are equal."""

    transform: slicer.vtkMRMLTransformNode
    view: View = View.FADE
    before: bool = False
    opacity: float = field(default=0.5, compare=False)
    nonlinearOnly: bool = True
    comparedTransform: slicer.vtkMRMLTransformNode | None = None

    def getMissingMap(self) -> str:
        """Return the name of the map that must be computed before this can be shown, or ""."""
        result, name = Result.fromTransform(self.transform), self.view.mapName
        return name if result and name and not result.hasCurrentMap(name) else ""

    def getValidationError(self) -> str:
        """Return why this cannot be shown, or ""."""
        if (result := Result.fromTransform(self.transform)) is None:
            return _("Register a pair first.")
        compared = Result.fromTransform(self.comparedTransform)
        if self.view is View.OTHER_RESULT and compared is None:
            return _("Select a result under Compare with.")
        volumesByView = {
            View.SIDE_BY_SIDE: [result.subject, result.volume],
            View.JACOBIAN: [],
            View.DISPLACEMENT: [],
            View.MISMATCH: [],
            View.UNCERTAINTY: [],
            View.OTHER_RESULT: [result.volume, compared and compared.volume],
        }
        volumes = [
            result.template,
            *volumesByView.get(self.view, [result.subject if self.before else result.volume]),
        ]
        return (
            getVolumeError(*volumes)
            if all(volumes)
            else _("A volume that this view needs is not in the scene.")
        )


class Comparison:
    """Shows one request at a time, and owns the temporary nodes that it needs."""

    def __init__(self) -> None:
        self._temporaryNodes: list[slicer.vtkMRMLNode] = []
        self._synchronizer: SliceSynchronizer | None = None

    def show(
        self,
        request: ViewRequest,
        templateAnnotations: Sequence[slicer.vtkMRMLNode] = (),
        subjectAnnotations: Sequence[slicer.vtkMRMLNode] = (),
    ) -> None:
        """Show a valid `request`. The annotations are the segmentations and markups of each side."""
        self._removeTemporaryState()
        result = Result(request.transform)
        if request.view is not View.SIDE_BY_SIDE:
            if Views.getCurrentLayout() is Views.Layout.BEFORE_AND_AFTER:
                Views.leaveLayout()
            opacity = request.opacity if request.view.hasOpacity else 1.0
            background = result.template
            if request.view is View.OTHER_RESULT:
                background = getRegisteredVolume(Result(request.comparedTransform), self._temporaryNodes)
            Views.showInUserViews(background, self._createForeground(result, request), opacity)
            return
        # The user's views return afterwards, so they must not keep the previous overlay or its legend.
        registered = getRegisteredVolume(result, self._temporaryNodes)
        Views.showInUserViews(result.template, registered, request.opacity)
        Views.enterLayout(Views.Layout.BEFORE_AND_AFTER)
        volumes = {
            Views.TEMPLATE: result.template,
            Views.SUBJECT: result.subject,
            Views.REGISTERED: registered,
        }
        for viewName, volume in volumes.items():
            Views.showLayers(Views.getCompositeNode(viewName), volume)
        Views.restrictAnnotations({Views.TEMPLATE: templateAnnotations, Views.SUBJECT: subjectAnnotations})
        self._synchronizer = SliceSynchronizer(result)
        self._synchronizer.propagateFrom(Views.getSliceNode(Views.TEMPLATE))

    def fitViews(self) -> None:
        """Fit the side-by-side views to the template. Call it once they have their final size."""
        if self._synchronizer:
            Views.fitTemplateView()
            self._synchronizer.propagateFrom(Views.getSliceNode(Views.TEMPLATE))

    @staticmethod
    def setOpacity(opacity: float) -> None:
        for view in Views.getUserCompositeNodes():
            view.SetForegroundOpacity(opacity)

    def toggleForeground(self) -> None:
        """Advance the flicker by one step."""
        self.setOpacity(float(not any(view.GetForegroundOpacity() for view in Views.getUserCompositeNodes())))

    def clear(self) -> None:
        """Remove the temporary nodes, and restore the user's layout."""
        self._removeTemporaryState()
        if Views.getCurrentLayout() is Views.Layout.BEFORE_AND_AFTER:
            Views.leaveLayout()

    def _createForeground(self, result: Result, request: ViewRequest) -> slicer.vtkMRMLVolumeNode | None:
        if request.getMissingMap():
            return None
        match request.view:
            case View.UNCERTAINTY:
                return result.uncertainty
            case View.JACOBIAN:
                volume = DeformationMaps.addLogJacobianOverlay(result, request.nonlinearOnly)
            case View.DISPLACEMENT:
                volume = DeformationMaps.addDisplacementOverlay(result, request.nonlinearOnly)
            case View.MISMATCH:
                volume = DeformationMaps.addMismatchOverlay(result)
            case _:
                volume = (
                    result.subject
                    if request.before and request.view.hasBefore
                    else getRegisteredVolume(result, self._temporaryNodes)
                )
                if request.view is not View.CHECKERBOARD:
                    return volume
                volume = _addCheckerboard(result.template, volume)
        self._temporaryNodes.append(volume)
        return volume

    def _removeTemporaryState(self) -> None:
        if self._synchronizer:
            self._synchronizer.close()
        Nodes.removeNodes(*self._temporaryNodes)
        self._temporaryNodes, self._synchronizer = [], None


def getRegisteredVolume(result: Result, temporaryNodes: list[slicer.vtkMRMLNode]) -> slicer.vtkMRMLVolumeNode:
    """Return the registered volume, or a proxy under the manual transform, which `temporaryNodes` gets."""
    if result.manualTransform is None or result.volume.GetParentTransformNode():
        return result.volume
    temporaryNodes.append(Nodes.addProxyVolume(result.volume, result.manualTransform))
    return temporaryNodes[-1]


def _addCheckerboard(
    template: slicer.vtkMRMLVolumeNode, other: slicer.vtkMRMLVolumeNode
) -> slicer.vtkMRMLScalarVolumeNode:
    grid = coarsen_grid(Geometry.getWorldGrid(template), _MAX_CHECKERBOARD_VOXELS)
    squaresPerVoxel = grid.spacing * _CHECKERBOARD_SQUARE_COUNT / grid.extent.max()
    k, j, i = (
        ((indices + 0.5) * step).astype(int) % 2 == 1
        for indices, step in zip(np.indices(grid.shape, sparse=True), squaresPerVoxel, strict=True)
    )
    voxels = np.where(k ^ j ^ i, _renderGreyLevels(other, grid), _renderGreyLevels(template, grid))
    board = Nodes.addNode("vtkMRMLScalarVolumeNode", _("Checkerboard"), saved=False)
    board.GetDisplayNode().SetAutoWindowLevel(False)
    board.GetDisplayNode().SetWindowLevelMinMax(0, 255)
    Geometry.setVoxels(board, voxels, grid)
    return board


def _renderGreyLevels(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> Array:
    """Return `volume` on `grid` as uint8 under its own window, so that different contrasts are comparable."""
    volume.CreateDefaultDisplayNodes()
    display, image = volume.GetDisplayNode(), Geometry.getWorldImage(volume)
    if not Geometry.isSameGrid(Grid.from_image(image), grid):
        image = resample_image(image, grid, interpolation="nearest")
    if display.IsA("vtkMRMLScalarVolumeDisplayNode"):
        low, high = display.GetWindowLevelMin(), display.GetWindowLevelMax()
    else:
        low, high = volume.GetImageData().GetScalarRange()
    levels, gain = np.empty(grid.shape, np.uint8), 255 / (high - low or 1)
    for index, plane in enumerate(sitk.GetArrayViewFromImage(image)):
        # Unlike `clip`, `fmax` also replaces NaN.
        levels[index] = np.fmin(np.fmax((plane.astype(np.float32) - low) * gain, 0), 255)
    return levels
