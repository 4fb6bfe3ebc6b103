"""A pair's feature maps, side by side in linked views."""

from __future__ import annotations

import enum

import numpy as np
import slicer
import vtk

from isareg.data.grid import Array
from ISARegistrationLib.Display import Overlays, Views
from ISARegistrationLib.Scene import Geometry, Keys, Nodes
from ISARegistrationLib.Scene.PairFeatures import PairFeatures
from ISARegistrationLib.Translation import _

_VIEWS = (Views.TEMPLATE, Views.SUBJECT)


class FeatureMode(enum.StrEnum):
    """Scenes store the values."""

    OVERVIEW = "OVERVIEW"
    SUBSPACE = "SUBSPACE"
    PROBE = "PROBE"


MODE_LABELS = {
    FeatureMode.OVERVIEW: _("Overview"),
    FeatureMode.SUBSPACE: _("One subspace"),
    FeatureMode.PROBE: _("Probe"),
}


class FeatureView:
    """The overlays are ordinary volumes that stay in the scene. `close` removes everything else."""

    def __init__(self, features: PairFeatures) -> None:
        self.features = features
        self.offset = _computeViewOffset(features)
        self.backgrounds = list(features.volumes)
        self._shift = self._proxyVolume = None
        if self.offset.any():
            self._shift = Nodes.addNode("vtkMRMLTransformNode", "ISA view shift", saved=False)
            shift = vtk.vtkTransform()
            shift.Translate(Geometry.convertRasLps(self.offset))
            self._shift.SetAndObserveTransformToParent(shift)
            self._proxyVolume = self.backgrounds[1] = Nodes.addProxyVolume(features.volumes[1], self._shift)
        self._overlays: dict[tuple[int, str], slicer.vtkMRMLVolumeNode] = {}
        showPair(*self.backgrounds)

    def showOverview(self, layer: int, opacity: float) -> None:
        """Show the three leading components of `layer` (1 or 2) as RGB."""
        for side, maps in enumerate(self.features.maps):
            volume = self.getOverlay(side, "feature overview", "vtkMRMLVectorVolumeNode")
            volume.SetVoxelVectorType(volume.VoxelVectorTypeColorRGB)
            volume.GetDisplayNode().SetAutoWindowLevel(False)
            volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)
            Geometry.setVoxels(volume, (maps.overview1, maps.overview2)[layer - 1], maps.grid)
            self.show(side, volume, opacity)

    def showSubspace(self, layer: int, subspace: int, opacity: float) -> None:
        """Show the response of one subspace, in percent. `layer` and `subspace` are 1-based."""
        title = _("Layer {layer}, subspace {subspace} (%)").format(layer=layer, subspace=subspace)
        for side, maps in enumerate(self.features.maps):
            volume = self.getOverlay(side, "feature map")
            Overlays.setColorScale(volume, Overlays.SEQUENTIAL, 0, 100, title, lowerThreshold=1)
            Geometry.setVoxels(volume, (maps.layer1, maps.layer2)[layer - 1][..., subspace - 1], maps.grid)
            self.show(side, volume, opacity)

    def getOverlay(
        self, side: int, kind: str, className: str = "vtkMRMLScalarVolumeNode"
    ) -> slicer.vtkMRMLNode:
        """Return the volume for one `kind` of map of the template (`side` 0) or the subject (`side` 1)."""
        if not Nodes.isPresent(self._overlays.get((side, kind))):
            source = self.features.volumes[side]
            role = f"{Keys.FEATURE_ROLE_PREFIXES[side]}{kind.replace(' ', '-')}"
            volume = Nodes.getOrCreateNode(source, role, className, f"{source.GetName()} {kind}")
            volume.SetAndObserveTransformNodeID(self._shift.GetID() if side and self._shift else None)
            self._overlays[side, kind] = volume
        return self._overlays[side, kind]

    def show(self, side: int, overlay: slicer.vtkMRMLVolumeNode | None, opacity: float) -> None:
        Views.showLayers(Views.getCompositeNode(_VIEWS[side]), self.backgrounds[side], overlay, opacity)

    def close(self) -> None:
        for overlay in self._overlays.values():
            overlay.SetAndObserveTransformNodeID(None)
        Nodes.removeNodes(self._proxyVolume, self._shift)
        hidePair()


def showPair(template: slicer.vtkMRMLVolumeNode, subject: slicer.vtkMRMLVolumeNode) -> None:
    """Show both volumes side by side without maps. Views that already do keep their position."""
    isNewLayout = Views.enterLayout(Views.Layout.PAIR)
    wasShown = Views.getCompositeNode(Views.TEMPLATE).GetBackgroundVolumeID() == template.GetID()
    for viewName, volume in zip(_VIEWS, (template, subject), strict=True):
        Views.showLayers(Views.getCompositeNode(viewName), volume)
    Views.restrictAnnotations()
    if isNewLayout or not wasShown:
        Views.fitModuleViews()


def hidePair() -> None:
    """Restore the user's layout, unless another has replaced that of the feature maps."""
    if Views.getCurrentLayout() in Views.FEATURE_LAYOUTS:
        Views.leaveLayout()


def _computeViewOffset(features: PairFeatures) -> Array:
    """Return the LPS translation (3,), in millimetres, that shows the subject beside the template.

    It is zero for volumes that already overlap.
    """
    template, subject = (maps.grid for maps in features.maps)
    distance = template.centre - subject.centre
    return distance if np.linalg.norm(distance) > template.extent.max() / 8 else np.zeros(3)
