"""The user's slice views, and the module's own layouts, which leave the user's views unchanged."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

import numpy as np
import slicer
from numpy.typing import ArrayLike

from isareg.data.grid import Array
from ISARegistrationLib.Scene import Geometry, Keys
from ISARegistrationLib.Translation import _

TEMPLATE, SUBJECT, REGISTERED, OVERLAY = "ISATemplate", "ISASubject", "ISARegistered", "ISAOverlay"
PLOT = "ISAPlot"
_MODULE_SLICE_VIEWS = (TEMPLATE, SUBJECT, REGISTERED, OVERLAY)
_VIEW_GROUP = 5170
_ANNOTATION_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLModelNode", "vtkMRMLMarkupsNode")


class Layout(enum.IntEnum):
    PAIR = 5171
    PAIR_AND_PLOT = 5172
    BEFORE_AND_AFTER = 5173
    GUIDES = 5174
    GUIDES_AND_RESULT = 5175


FEATURE_LAYOUTS = (Layout.PAIR, Layout.PAIR_AND_PLOT)
GUIDE_LAYOUTS = (Layout.GUIDES, Layout.GUIDES_AND_RESULT)


def addLayouts() -> None:
    template = _formatSliceView(TEMPLATE, _("Template"), "#8FB8DE")
    subject = _formatSliceView(SUBJECT, _("Subject"), "#F2B880")
    registered = _formatSliceView(REGISTERED, _("Registered"), "#9AD1A0")
    overlay = _formatSliceView(OVERLAY, _("Overlay"), "#E79A9A")
    pair = f'<layout type="horizontal">{template}{subject}</layout>'
    plot = f'<view class="vtkMRMLPlotViewNode" singletontag="{PLOT}"/>'
    descriptions = {
        Layout.PAIR: pair,
        Layout.PAIR_AND_PLOT: f'<layout type="vertical" split="true"><item splitSize="650">{pair}</item>'
        f'<item splitSize="350">{plot}</item></layout>',
        Layout.BEFORE_AND_AFTER: f'<layout type="horizontal">{subject}{template}{registered}</layout>',
        Layout.GUIDES: pair,
        Layout.GUIDES_AND_RESULT: f'<layout type="vertical"><item>{pair}</item>'
        f'<item><layout type="horizontal">{registered}{overlay}</layout></item></layout>',
    }
    node = _getLayoutNode()
    if missingLayouts := [layout for layout in Layout if node and not node.IsLayoutDescription(layout)]:
        with slicer.util.NodeModify(node):  # each change of the node rebuilds the layout
            for layout in missingLayouts:
                node.AddLayoutDescription(layout, descriptions[layout])


def getCurrentLayout() -> Layout | None:
    """Return the module's layout that is active, or None for any of the user's."""
    node = _getLayoutNode()
    return next((layout for layout in Layout if node and node.GetViewArrangement() == layout), None)


def enterLayout(layout: Layout) -> bool:
    """Switch to `layout`, remembering the user's. Return whether the layout changed."""
    node, current = _getLayoutNode(), getCurrentLayout()
    if current is layout:
        return False
    with slicer.util.NodeModify(node):
        addLayouts()
        if current is None:
            node.SetAttribute(Keys.USER_LAYOUT_ATTRIBUTE, str(node.GetViewArrangement()))
        node.SetViewArrangement(layout)
    for view in filter(None, map(getCompositeNode, _MODULE_SLICE_VIEWS)):
        # SliceSynchronizer links the side-by-side views instead.
        view.SetLinkedControl(layout in FEATURE_LAYOUTS)
        view.SetHotLinkedControl(True)
        view.SetDoPropagateVolumeSelection(False)
    return True


def leaveLayout() -> None:
    """Restore the user's layout and the visibility of annotations."""
    restoreAnnotations()
    if getCurrentLayout():
        node = _getLayoutNode()
        node.SetViewArrangement(
            int(node.GetAttribute(Keys.USER_LAYOUT_ATTRIBUTE) or node.SlicerLayoutFourUpView)
        )


def restrictAnnotations(annotationsByView: Mapping[str, Sequence[slicer.vtkMRMLNode]] | None = None) -> None:
    """Show each segmentation, model and markup only in the module's view of the volume that it belongs to.

    A node belongs to a view if `annotationsByView` lists it under that view's name, or if it is a
    segmentation of that view's background volume. Nodes with their own view list are left as they are.
    """
    restoreAnnotations()
    views = slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")
    userViewIds = [view.GetID() for view in views if view.GetLayoutName() not in _MODULE_SLICE_VIEWS]
    for display in slicer.util.getNodesByClass("vtkMRMLDisplayNode"):
        node = display.GetDisplayableNode()
        if (
            node
            and node.GetSaveWithScene()
            and any(map(node.IsA, _ANNOTATION_CLASSES))
            and not display.GetNumberOfViewNodeIDs()
        ):
            viewNames = [name for name, nodes in (annotationsByView or {}).items() if node in nodes]
            viewIds = [getSliceNode(name).GetID() for name in viewNames or _findViewsOfSourceVolume(node)]
            display.SetAttribute(Keys.RESTRICTED_VIEWS_ATTRIBUTE, "true")
            display.SetViewNodeIDs([*userViewIds, *viewIds])


def restoreAnnotations() -> None:
    """Undo `restrictAnnotations`, also in a scene that was saved while it was in effect."""
    for display in slicer.util.getNodesByClass("vtkMRMLDisplayNode"):
        if display.GetAttribute(Keys.RESTRICTED_VIEWS_ATTRIBUTE):
            display.RemoveAttribute(Keys.RESTRICTED_VIEWS_ATTRIBUTE)
            display.RemoveAllViewNodeIDs()


def _findViewsOfSourceVolume(node: slicer.vtkMRMLNode) -> list[str]:
    """Return the names of the module's views whose background is the source volume of a segmentation."""
    volumeId = node.GetNodeReferenceID(
        slicer.vtkMRMLSegmentationNode.GetReferenceImageGeometryReferenceRole()
    )
    views = filter(None, map(getCompositeNode, _MODULE_SLICE_VIEWS))
    return [view.GetLayoutName() for view in views if volumeId and view.GetBackgroundVolumeID() == volumeId]


def getSliceNode(name: str) -> slicer.vtkMRMLSliceNode:
    return slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")


def getCompositeNode(name: str) -> slicer.vtkMRMLSliceCompositeNode:
    return slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")


def getUserCompositeNodes() -> list[slicer.vtkMRMLSliceCompositeNode]:
    views = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    return [view for view in views if view.GetLayoutName() not in _MODULE_SLICE_VIEWS]


def showLayers(
    view: slicer.vtkMRMLSliceCompositeNode,
    background: slicer.vtkMRMLVolumeNode | None,
    foreground: slicer.vtkMRMLVolumeNode | None = None,
    opacity: float = 0.5,
) -> None:
    # Colour legends come and go only on changes that carry this flag.
    view.SetInteractionFlags(view.ForegroundVolumeFlag)
    with slicer.util.NodeModify(view):
        view.SetBackgroundVolumeID(background.GetID() if background else None)
        view.SetForegroundVolumeID(foreground.GetID() if foreground else None)
        view.SetForegroundOpacity(opacity)
    view.SetInteractionFlags(0)


def refreshLegend(view: slicer.vtkMRMLSliceCompositeNode) -> None:
    """Show the layers of `view` again. A view that has just been created ignores their colour legends."""
    view.SetInteractionFlags(view.ForegroundVolumeFlag)
    view.Modified()
    view.SetInteractionFlags(0)


def showInUserViews(
    template: slicer.vtkMRMLVolumeNode, volume: slicer.vtkMRMLVolumeNode | None, opacity: float
) -> None:
    """Show `volume` over `template`. Views that already show `template` keep their position and zoom."""
    for view in getUserCompositeNodes():
        wasShown = view.GetBackgroundVolumeID() == template.GetID()
        showLayers(view, template, volume, opacity)
        if not wasShown:
            fitView(view.GetLayoutName())


def fitModuleViews() -> None:
    """Fit the feature views to the template."""
    if getCurrentLayout() in FEATURE_LAYOUTS:
        fitTemplateView()
        alignModuleViews()


def fitTemplateView() -> None:
    """Fit the template's view to its volume, on the red view's slice if that shows the same volume."""
    fitView(TEMPLATE)
    red, view = getCompositeNode("Red"), getSliceNode(TEMPLATE)
    if red and red.GetBackgroundVolumeID() == getCompositeNode(TEMPLATE).GetBackgroundVolumeID():
        view.GetSliceToRAS().DeepCopy(getSliceNode("Red").GetSliceToRAS())
        view.UpdateMatrices()


def alignModuleViews() -> None:
    """Give the subject's view the geometry of the template's."""
    source = getSliceNode(TEMPLATE)
    copyViewGeometry(source, getSliceNode(SUBJECT), slicer.util.arrayFromVTKMatrix(source.GetSliceToRAS()))


def copyViewGeometry(
    source: slicer.vtkMRMLSliceNode, target: slicer.vtkMRMLSliceNode, sliceToRas: Array
) -> None:
    """Give `target` the pan and zoom of `source`, on the plane `sliceToRas` (4, 4)."""
    width, (columnCount, rowCount, _sliceCount) = source.GetFieldOfView()[0], target.GetDimensions()
    with slicer.util.NodeModify(target):
        slicer.util.updateVTKMatrixFromArray(target.GetSliceToRAS(), sliceToRas)
        target.SetXYZOrigin(*source.GetXYZOrigin())
        target.SetFieldOfView(width, width * rowCount / columnCount, target.GetFieldOfView()[2])
        target.UpdateMatrices()


def jumpToPoint(view: slicer.vtkMRMLSliceNode, point: ArrayLike) -> None:
    """Move `view` to the slice through the LPS `point` (3,), and pan it only if the point is out of sight."""
    position = Geometry.convertRasLps(point)
    view.JumpSliceByOffsetting(*position)
    pixel = np.linalg.solve(slicer.util.arrayFromVTKMatrix(view.GetXYToRAS()), [*position, 1])[:2]
    if not ((pixel > 0) & (pixel < view.GetDimensions()[:2])).all():
        view.JumpSliceByCentering(*position)


def startPlacing(markups: slicer.vtkMRMLMarkupsNode, index: int | None = None) -> None:
    """Let the next click in a view place the control point `index` of `markups`, or else a new one."""
    selection = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSelectionNode")
    selection.SetReferenceActivePlaceNodeClassName(markups.GetClassName())
    selection.SetActivePlaceNodeID(markups.GetID())
    if index is not None:
        markups.UnsetNthControlPointPosition(index)
        markups.SetControlPointPlacementStartIndex(index)
    slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLInteractionNode").SwitchToSinglePlaceMode()


def isPlacing(markups: slicer.vtkMRMLMarkupsNode | None) -> bool:
    """Return whether the next click in a view places a point of `markups`."""
    selection = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSelectionNode")
    interaction = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLInteractionNode")
    isPlaceMode = interaction.GetCurrentInteractionMode() == interaction.Place
    return bool(markups and isPlaceMode and selection.GetActivePlaceNodeID() == markups.GetID())


def stopPlacing(*markups: slicer.vtkMRMLMarkupsNode | None) -> None:
    """Leave place mode if it places a point of one of `markups`."""
    if any(map(isPlacing, markups)):
        slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLInteractionNode").SwitchToViewTransformMode()


def fitView(name: str) -> None:
    """Fit the view `name` to its background volume."""
    # The slicer-core wheel has no application, and no window to fit.
    if hasattr(slicer, "app") and (logic := slicer.app.applicationLogic().GetSliceLogic(getSliceNode(name))):
        if name in _MODULE_SLICE_VIEWS:
            logic.RotateSliceToLowestVolumeAxes()
        logic.FitSliceToBackground()
        logic.SnapSliceOffsetToIJK()


def _getLayoutNode() -> slicer.vtkMRMLLayoutNode:
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")


def _formatSliceView(name: str, label: str, color: str) -> str:
    properties = {"orientation": "Axial", "viewlabel": label, "viewcolor": color, "viewgroup": _VIEW_GROUP}
    text = "".join(f'<property name="{k}" action="default">{v}</property>' for k, v in properties.items())
    return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{text}</view></item>'
