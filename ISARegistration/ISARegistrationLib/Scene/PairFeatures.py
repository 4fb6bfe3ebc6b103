"""The feature maps of a pair of volume nodes."""

from __future__ import annotations

from dataclasses import dataclass

import slicer

from isareg.data.model import Layer
from isareg.featuremaps import FeatureMaps
from ISARegistrationLib.Scene import Geometry


@dataclass(frozen=True, eq=False)
class PairFeatures:
    """`volumes` and `maps` hold the template's and then the subject's. `layers` are the network's layers."""

    volumes: tuple[slicer.vtkMRMLVolumeNode, slicer.vtkMRMLVolumeNode]
    maps: tuple[FeatureMaps, ...]
    layers: tuple[Layer, Layer]
    fingerprint: object

    def isCurrent(self, *nodes: slicer.vtkMRMLNode | None) -> bool:
        """Return whether the maps describe the present state of `nodes` (template, subject, model)."""
        return self.fingerprint == computeFingerprint(*nodes)


def computeFingerprint(*nodes: slicer.vtkMRMLNode | None) -> object:
    """Return a value that changes with the identity, voxels or world position of `nodes`."""
    return [(node, _getModificationStamp(node)) for node in nodes if node]


def _getModificationStamp(node: slicer.vtkMRMLNode) -> object:
    if not node.IsA("vtkMRMLVolumeNode") or not node.GetImageData():
        return None
    corners = Geometry.transformPoints(
        Geometry.getTransformToWorld(node), Geometry.getLocalGrid(node).corners
    )
    return node.GetImageData().GetPointData().GetScalars().GetMTime(), corners.tolist()
