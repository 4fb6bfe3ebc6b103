"""The views in which the user places guides: the template beside the subject, above the current result."""

from __future__ import annotations

from collections.abc import Sequence

import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.Comparison import getRegisteredVolume
from ISARegistrationLib.Display.SliceSynchronizer import SliceSynchronizer
from ISARegistrationLib.Scene import Keys, Nodes
from ISARegistrationLib.Scene.GuidePoints import GuidePair
from ISARegistrationLib.Scene.Result import Result

_OVERLAY_OPACITY = 0.5


class GuideView:
    """Owns the guide layouts from the first `show` until `close`."""

    def __init__(self) -> None:
        self._state: object = None
        self._synchronizer: SliceSynchronizer | None = None
        self._temporaryNodes: list[slicer.vtkMRMLNode] = []
        self._subjectLists: list[slicer.vtkMRMLMarkupsNode] = []

    def show(
        self,
        template: slicer.vtkMRMLVolumeNode,
        subject: slicer.vtkMRMLVolumeNode,
        result: Result | None,
        annotations: tuple[Sequence[slicer.vtkMRMLNode], Sequence[slicer.vtkMRMLNode]],
    ) -> bool:
        """Show the pair, its `result` and each side's `annotations`. Return whether the layout changed."""
        result = result if result and result.volume else None
        errorMap = result.uncertainty if result and result.hasCurrentMap("uncertainty") else None
        resultNodes = result and (result.transform, result.volume, result.manualTransform, errorMap)
        if (state := (template, subject, resultNodes, annotations)) == self._state:
            return False
        self._removeTemporaryState()
        self._state = state
        hasChanged = Views.enterLayout(Views.Layout.GUIDES_AND_RESULT if result else Views.Layout.GUIDES)
        Views.showLayers(Views.getCompositeNode(Views.TEMPLATE), template)
        Views.showLayers(Views.getCompositeNode(Views.SUBJECT), subject)
        annotationsByView = {Views.TEMPLATE: annotations[0], Views.SUBJECT: annotations[1]}
        if result:
            registered = getRegisteredVolume(result, self._temporaryNodes)
            Views.showLayers(Views.getCompositeNode(Views.REGISTERED), registered)
            overlayView = Views.getCompositeNode(Views.OVERLAY)
            Views.showLayers(overlayView, template, errorMap or registered, _OVERLAY_OPACITY)
            points = [node for node in annotations[0] if node.IsA("vtkMRMLMarkupsNode")]
            annotationsByView |= {Views.REGISTERED: annotations[0], Views.OVERLAY: points}
            self._synchronizer = SliceSynchronizer(result)
        # Elsewhere the views show the template's space, in which the subject's guides would mislead.
        self._subjectLists = [n for n in annotations[1] if n.GetAttribute(Keys.GUIDE_SIDE_ATTRIBUTE)]
        Views.restoreAnnotations()
        for node in self._subjectLists:
            node.GetDisplayNode().SetViewNodeIDs([Views.getSliceNode(Views.SUBJECT).GetID()])
            node.SetDisplayVisibility(True)
        Views.restrictAnnotations(annotationsByView)
        return hasChanged

    def fitViews(self) -> None:
        """Fit the views to their volumes. Call it once they have their final size."""
        if Views.getCurrentLayout() not in Views.GUIDE_LAYOUTS:
            return
        Views.fitTemplateView()
        if self._synchronizer:
            Views.refreshLegend(Views.getCompositeNode(Views.OVERLAY))
            self._synchronizer.propagateFrom(Views.getSliceNode(Views.TEMPLATE))
        else:
            Views.alignModuleViews()
            Views.fitView(Views.SUBJECT)

    @staticmethod
    def jumpToPair(pair: GuidePair) -> None:
        """Move the template's and the subject's view to the points of `pair`."""
        Views.jumpToPoint(Views.getSliceNode(Views.TEMPLATE), pair.templatePoint)
        if pair.subjectPoint:
            Views.jumpToPoint(Views.getSliceNode(Views.SUBJECT), pair.subjectPoint)

    def close(self) -> None:
        self._removeTemporaryState()
        if Views.getCurrentLayout() in Views.GUIDE_LAYOUTS:
            Views.leaveLayout()

    def _removeTemporaryState(self) -> None:
        if self._synchronizer:
            self._synchronizer.close()
        for node in filter(Nodes.isPresent, self._subjectLists):
            node.SetDisplayVisibility(False)
        Nodes.removeNodes(*self._temporaryNodes)
        self._synchronizer, self._temporaryNodes, self._subjectLists = None, [], []
