"""Creates and removes the nodes that this module adds to the scene."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from isareg.data.grid import Array
from ISARegistrationLib.Scene import Geometry, Keys


def addNode(className: str, name: str, saved: bool = True) -> slicer.vtkMRMLNode:
    """Add a node with its display nodes. Unless `saved`, it is hidden from selectors and not saved."""
    scene = slicer.mrmlScene
    node = getattr(slicer, className)()
    node.SetName(scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name)
    node.SetAttribute(Keys.OUTPUT_ATTRIBUTE, "true")
    node.SetSaveWithScene(saved)
    node.SetHideFromEditors(not saved)
    scene.AddNode(node)
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetSaveWithScene(saved)
    return node


def getOrCreateNode(owner: slicer.vtkMRMLNode, role: str, className: str, name: str) -> slicer.vtkMRMLNode:
    """Return the node that references `owner` in `role`, adding one if needed. `owner` is not modified."""
    for node in slicer.util.getNodesByClass(className):
        if node.GetNodeReference(role) is owner:
            return node
    node = addNode(className, name)
    node.SetNodeReferenceID(role, owner.GetID())
    return node


def addProxyVolume(
    volume: slicer.vtkMRMLVolumeNode, parent: slicer.vtkMRMLTransformNode
) -> slicer.vtkMRMLNode:
    """Add a temporary volume that shows the voxels of `volume` under `parent`, without moving `volume`."""
    proxyVolume = addNode("vtkMRMLScalarVolumeNode", f"{volume.GetName()} moved", saved=False)
    copyAppearance(volume, proxyVolume)
    source = Geometry.createHardenedCopy(volume)
    proxyVolume.CopyOrientation(source)
    proxyVolume.SetAndObserveImageData(source.GetImageData())
    proxyVolume.SetAndObserveTransformNodeID(parent.GetID())
    return proxyVolume


def isPresent(node: slicer.vtkMRMLNode | None) -> bool:
    return node is not None and bool(slicer.mrmlScene.IsNodePresent(node))


def removeNodes(*nodes: slicer.vtkMRMLNode | None) -> None:
    """Remove those of `nodes` that are in the scene, with their display and storage nodes."""
    for node in filter(None, nodes):
        if not isPresent(node):
            continue
        roles = ("display", "storage")
        owned = [
            node.GetNthNodeReference(r, n) for r in roles for n in range(node.GetNumberOfNodeReferences(r))
        ]
        slicer.mrmlScene.RemoveNode(node)
        removeNodes(*owned)


def getInputVolumes() -> list[slicer.vtkMRMLScalarVolumeNode]:
    """Return the non-empty scalar volumes that this module did not create."""
    return [
        node
        for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
        if node.GetClassName() == "vtkMRMLScalarVolumeNode"
        and node.GetImageData()
        and not (node.GetHideFromEditors() or node.GetAttribute(Keys.OUTPUT_ATTRIBUTE))
    ]


def copyAppearance(source: slicer.vtkMRMLVolumeNode, target: slicer.vtkMRMLVolumeNode) -> None:
    """Copy the colour table, window and level from `source` to `target`."""
    target.CreateDefaultDisplayNodes()
    sourceDisplay, display = source.GetDisplayNode(), target.GetDisplayNode()
    if sourceDisplay is None or sourceDisplay.GetClassName() != display.GetClassName():
        return
    display.SetAndObserveColorNodeID(sourceDisplay.GetColorNodeID())
    if sourceDisplay.IsA("vtkMRMLScalarVolumeDisplayNode"):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel(sourceDisplay.GetWindow(), sourceDisplay.GetLevel())


def fillTable(table: slicer.vtkMRMLTableNode, columns: Mapping[str, Sequence[str] | Array]) -> None:
    """Replace the content of `table`. In `columns`, arrays become numeric columns and sequences text."""
    content = vtk.vtkTable()
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            column = numpy_support.numpy_to_vtk(values.astype(float), deep=True)
        else:
            column = vtk.vtkStringArray()
            for value in values:
                column.InsertNextValue(value)
        column.SetName(name)
        content.AddColumn(column)
    with slicer.util.NodeModify(table):
        table.SetAndObserveTable(content)
        table.SetUseColumnTitleAsColumnHeader(True)
        table.SetLocked(True)
