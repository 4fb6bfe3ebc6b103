"""Which nodes belong to a result, and their removal with it.

A result owns the nodes that its run created for as long as they stay in its subject hierarchy folder.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import slicer
import vtk

from ISARegistrationLib.Scene import Keys, Nodes
from ISARegistrationLib.Scene.Result import Result


def createResultFolder(name: str, nodes: Iterable[slicer.vtkMRMLNode]) -> None:
    """Move `nodes` into a new result folder of the Data module."""
    hierarchy = _getHierarchy()
    folderId = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), name)
    hierarchy.SetItemAttribute(folderId, Keys.RESULT_FOLDER_ATTRIBUTE, "true")
    for node in nodes:
        hierarchy.CreateItem(folderId, node)


def addToResultFolder(result: Result, nodes: Iterable[slicer.vtkMRMLNode]) -> None:
    """Move `nodes` into the folder of `result`, creating one if the user has dissolved it."""
    folderIds = (_getParentId(node) for node in (*result.detailNodes, result.transform))
    if (folderId := next(filter(_isResultFolder, folderIds), None)) is None:
        createResultFolder(result.transform.GetName(), nodes)
        return
    for node in nodes:
        _getHierarchy().CreateItem(folderId, node)


def getOwnedNodes(result: Result) -> list[slicer.vtkMRMLNode]:
    """Return the nodes that are removed with `result`, except its transform."""
    nodes = (result.volume, result.inverse, result.model, *result.detailNodes)
    return [node for node in nodes if node and _isInResultFolder(node)]


def getByproducts() -> list[slicer.vtkMRMLNode]:
    """Return the nodes that input selectors omit: the nodes that results own, and maps."""
    volumes = slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    maps = [volume for volume in volumes if volume.GetAttribute(Keys.MAP_ATTRIBUTE) or _isFeatureMap(volume)]
    return [*maps, *(node for result in Result.getAll() for node in getOwnedNodes(result))]


def removeResult(result: Result) -> None:
    """Remove the transform of `result`, and the nodes that it owns."""
    ownedNodes = getOwnedNodes(result)
    Nodes.removeNodes(result.transform)
    removeUnusedNodes(ownedNodes)


def removeUnusedNodes(nodes: Sequence[slicer.vtkMRMLNode]) -> None:
    """Remove `nodes`, their feature maps and empty result folders.

    A node that another data node or a module's parameters reference is moved out of its folder instead.
    """
    hierarchy = _getHierarchy()
    # Transforms go first: an inverse references the result's subject and template.
    for node in sorted(filter(Nodes.isPresent, nodes), key=lambda node: not node.IsA("vtkMRMLTransformNode")):
        referrers = _getReferrers(node)
        if all(map(_isFeatureMap, referrers)):
            Nodes.removeNodes(node, *referrers)
        elif not any(
            node is result.model for result in Result.getAll() if _isSibling(node, result.transform)
        ):
            hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node), hierarchy.GetSceneItemID())
    for itemId in list(filter(_isResultFolder, _getChildIds(hierarchy.GetSceneItemID(), recursive=True))):
        # Without the application, the item of a removed node stays in the hierarchy.
        if not any(
            Nodes.isPresent(hierarchy.GetItemDataNode(childId)) or hierarchy.GetItemLevel(childId)
            for childId in _getChildIds(itemId)
        ):
            hierarchy.RemoveItem(itemId, False)


def _getChildIds(itemId: int, recursive: bool = False) -> list[int]:
    childIds = vtk.vtkIdList()
    _getHierarchy().GetItemChildren(itemId, childIds, recursive)
    return [childIds.GetId(index) for index in range(childIds.GetNumberOfIds())]


def _getReferrers(node: slicer.vtkMRMLNode) -> list[slicer.vtkMRMLNode]:
    """Return the user-visible data nodes and the parameter nodes that reference `node`."""
    dataNodes = [n for n in slicer.util.getNodesByClass("vtkMRMLTransformableNode") if n.GetSaveWithScene()]
    return [
        other
        for other in (*dataNodes, *slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode"))
        if any(other.HasNodeReferenceID(role, node.GetID()) for role in _getReferenceRoles(other))
    ]


def _getReferenceRoles(node: slicer.vtkMRMLNode) -> list[str]:
    return [node.GetNthNodeReferenceRole(index) for index in range(node.GetNumberOfNodeReferenceRoles())]


def _isFeatureMap(node: slicer.vtkMRMLNode) -> bool:
    return any(role.startswith(Keys.FEATURE_ROLE_PREFIXES) for role in _getReferenceRoles(node))


def _isInResultFolder(node: slicer.vtkMRMLNode) -> bool:
    return bool(node.GetAttribute(Keys.OUTPUT_ATTRIBUTE)) and _isResultFolder(_getParentId(node))


def _isSibling(node: slicer.vtkMRMLNode, other: slicer.vtkMRMLNode) -> bool:
    return _getParentId(node) == _getParentId(other)


def _getParentId(node: slicer.vtkMRMLNode) -> int:
    """Return the ID of the parent item, or 0 if `node` has no item."""
    hierarchy = _getHierarchy()
    itemId = hierarchy.GetItemByDataNode(node)
    return int(itemId and hierarchy.GetItemParent(itemId))


def _isResultFolder(itemId: int) -> bool:
    hierarchy = _getHierarchy()
    if not itemId or hierarchy.GetItemLevel(itemId) != "Folder":
        return False
    if hierarchy.HasItemAttribute(itemId, Keys.RESULT_FOLDER_ATTRIBUTE):
        return True
    name = hierarchy.GetItemName(itemId)
    return bool(name.endswith(Keys.RESULT_FOLDER_SUFFIX) and hierarchy.GetNumberOfItemChildren(itemId))


def _getHierarchy() -> slicer.vtkMRMLSubjectHierarchyNode:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
