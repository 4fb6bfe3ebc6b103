"""Shows the subject moving onto the template as each level finishes."""

from __future__ import annotations

from collections.abc import Callable

import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Scene import Nodes, Transforms


class LivePreview:
    """A context manager that restores the slice views if the run fails or is cancelled.

    `subject` is not modified: a proxy moves instead. `onChange` receives the transform node of each preview.
    """

    def __init__(
        self,
        template: slicer.vtkMRMLVolumeNode,
        subject: slicer.vtkMRMLVolumeNode,
        onChange: Callable[[slicer.vtkMRMLTransformNode], None] | None,
    ) -> None:
        self._template, self._subject, self._onChange = template, subject, onChange
        self._transform = self._proxyVolume = None
        self._savedLayers: list[tuple[slicer.vtkMRMLSliceCompositeNode, str, str, float]] = []

    def __enter__(self) -> LivePreview:
        return self

    def __exit__(self, errorType: type | None, *_: object) -> None:
        if errorType:
            getNode = slicer.mrmlScene.GetNodeByID
            for view, background, foreground, opacity in self._savedLayers:
                Views.showLayers(view, getNode(background or ""), getNode(foreground or ""), opacity)
        Nodes.removeNodes(self._proxyVolume, self._transform)

    def showTransform(self, path: str) -> None:
        """Show the subject under the transform file at `path`."""
        if self._transform is None:
            self._transform = Nodes.addNode("vtkMRMLTransformNode", "ISA preview", saved=False)
            self._proxyVolume = Nodes.addProxyVolume(self._subject, self._transform)
            self._savedLayers = [
                (v, v.GetBackgroundVolumeID(), v.GetForegroundVolumeID(), v.GetForegroundOpacity())
                for v in Views.getUserCompositeNodes()
            ]
            Views.showInUserViews(self._template, self._proxyVolume, 0.5)
        Transforms.assignTransform(self._transform, Transforms.readTransform(path))
        if self._onChange:
            self._onChange(self._transform)
