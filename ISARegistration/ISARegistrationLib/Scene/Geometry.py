"""Converts between Slicer's nodes (RAS, under parent transforms) and the engine's images and points (LPS)."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util import numpy_support

from isareg.data.grid import Array, Grid
from isareg.spatial.domain import contains_points

_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
_REVERSE_AXES = np.eye(4)[[2, 1, 0, 3]]


def convertRasLps(points: ArrayLike) -> Array:
    """Convert points or vectors (..., 3) from RAS to LPS, or from LPS to RAS."""
    return np.asarray(np.asarray(points) * _FLIP.diagonal()[:3])


def convertMatrixToLps(matrix: vtk.vtkMatrix4x4) -> Array:
    """Convert a linear transform of RAS points to a matrix (4, 4) for LPS points."""
    return np.asarray(_FLIP @ slicer.util.arrayFromVTKMatrix(matrix) @ _FLIP)


def convertMatrixToRas(matrix: Array) -> vtk.vtkMatrix4x4:
    """Convert a matrix (4, 4) for LPS points to a linear transform of RAS points."""
    return slicer.util.vtkMatrixFromArray(_FLIP @ matrix @ _FLIP)


def transformPoints(transform: vtk.vtkAbstractTransform, points: Array) -> Array:
    """Map LPS `points` (N, 3), in millimetres, through a VTK `transform` of RAS points."""
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    source.SetData(numpy_support.numpy_to_vtk(convertRasLps(points), deep=True))
    target.SetDataTypeToDouble()
    transform.TransformPoints(source, target)
    return convertRasLps(numpy_support.vtk_to_numpy(target.GetData()))


def isUnderTransform(
    node: slicer.vtkMRMLTransformableNode, transform: slicer.vtkMRMLTransformNode | None
) -> bool:
    """Return whether `transform` is an ancestor of `node`."""
    parent = node.GetParentTransformNode()
    return parent is not None and (parent is transform or isUnderTransform(parent, transform))


def getTransformToWorld(node: slicer.vtkMRMLTransformableNode) -> vtk.vtkAbstractTransform:
    """Return the parent chain of `node`, as a linear transform if possible, which avoids resampling."""
    general, linear = vtk.vtkGeneralTransform(), vtk.vtkTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, general)
    return linear if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(general, linear) else general


def createHardenedCopy(
    volume: slicer.vtkMRMLVolumeNode, isLabelMap: bool = False
) -> slicer.vtkMRMLVolumeNode:
    """Return `volume` in world coordinates, as a node outside the scene.

    The copy shares the voxels unless a parent is non-linear. It is then resampled, by nearest neighbour if
    `volume` is a label map node or `isLabelMap` is set.
    """
    copy = slicer.vtkMRMLLabelMapVolumeNode() if isLabelMap else type(volume)()
    copy.CopyOrientation(volume)
    voxels = vtk.vtkImageData()
    voxels.ShallowCopy(volume.GetImageData())
    copy.SetAndObserveImageData(voxels)
    applyTransform(copy, getTransformToWorld(volume))
    return copy


def applyTransform(volume: slicer.vtkMRMLVolumeNode, transform: vtk.vtkAbstractTransform) -> None:
    """Harden `transform` into `volume`, which must not be in the scene."""
    if transform.IsA("vtkLinearTransform"):
        volume.ApplyTransform(transform)
        return
    # Slicer finds the extent of a warped volume only through a parent node, and that needs a scene.
    scene = slicer.vtkMRMLScene()
    parent = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    parent.SetAndObserveTransformToParent(transform)
    scene.AddNode(volume).SetAndObserveTransformNodeID(parent.GetID())
    volume.HardenTransform()
    scene.RemoveNode(volume)


def getLocalGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    """Return the grid of `volume`, ignoring its parent transforms."""
    ijkToRas = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijkToRas)
    voxels = volume.GetImageData()
    matrix = _FLIP @ slicer.util.arrayFromVTKMatrix(ijkToRas) @ _REVERSE_AXES
    shape = voxels.GetDimensions()[::-1]
    return Grid(shape, matrix).get_sublattice(voxels.GetExtent()[4::-2], 1, shape)


def getWorldGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    return getLocalGrid(createHardenedCopy(volume))


def isSameGrid(grid: Grid, other: Grid) -> bool:
    return grid.shape == other.shape and np.allclose(grid.matrix, other.matrix)


def containsPoints(volume: slicer.vtkMRMLVolumeNode, points: ArrayLike) -> Array:
    """Return for each of the world LPS `points` (N, 3) whether it lies in a voxel of `volume`."""
    return contains_points(getWorldGrid(volume), np.reshape(points, (-1, 3)))


def getWorldImage(volume: slicer.vtkMRMLVolumeNode, isLabelMap: bool = False) -> sitk.Image:
    """Return `volume` with its parent transforms applied. See `createHardenedCopy` for `isLabelMap`."""
    return getLocalImage(createHardenedCopy(volume, isLabelMap))


def getLocalImage(volume: slicer.vtkMRMLVolumeNode) -> sitk.Image:
    """Return a copy of the voxels of `volume`, ignoring its parent transforms."""
    grid, voxels = getLocalGrid(volume), volume.GetImageData().GetPointData().GetScalars()
    array = numpy_support.vtk_to_numpy(voxels)
    return grid.to_image(array.reshape(grid.shape + array.shape[1:]))


def setVoxels(volume: slicer.vtkMRMLVolumeNode, array: Array, grid: Grid) -> None:
    """Copy `array`, (k, j, i) or (k, j, i, components), into `volume` with the geometry of `grid`."""
    voxels = vtk.vtkImageData()
    voxels.SetDimensions(grid.shape[::-1])
    scalars = numpy_support.numpy_to_vtk(array.reshape(grid.voxel_count, -1), deep=True)
    voxels.GetPointData().SetScalars(scalars)
    with slicer.util.NodeModify(volume):
        volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(_FLIP @ grid.matrix @ _REVERSE_AXES))
        volume.SetAndObserveImageData(voxels)


def setImage(volume: slicer.vtkMRMLVolumeNode, image: sitk.Image) -> None:
    setVoxels(volume, sitk.GetArrayViewFromImage(image), Grid.from_image(image))
