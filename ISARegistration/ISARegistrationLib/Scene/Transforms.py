"""Converts between transform nodes and ITK transforms. A node's `FromParent` is the ITK transform."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtk.util import numpy_support

from isareg.data.grid import Array, Grid
from isareg.data.mapping import Field, Mapping
from isareg.errors import IsaregError
from isareg.io.transform_files import read_itk_transform
from isareg.spatial.composition import (
    compose_transforms,
    compute_affine_matrix,
    decompose_transform,
    get_grid_points,
)
from isareg.spatial.resampling import coarsen_grid
from ISARegistrationLib.Scene import Geometry, Keys
from ISARegistrationLib.Translation import _

_MAX_FIELD_SAMPLES = 500_000
_FIELD_MARGIN_VOXELS = 4
_INVERSE_TOLERANCE_VOXELS = 0.25


def readTransform(path: str) -> vtk.vtkAbstractTransform:
    """Read an ITK transform file as a `FromParent` transform."""
    parts = decompose_transform(read_itk_transform(path))
    # Slicer's reader parses a file three times, so it is used only for other parts, such as B-splines.
    if all(part.GetDimension() == 3 and (part.IsLinear() or _isItkField(part)) for part in parts):
        converted = [_convertItkPart(part) for part in reversed(parts)]
        return converted[0] if len(converted) == 1 else concatenateTransforms(converted)
    node, storage = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(path)
    if not storage.ReadData(node):
        raise IsaregError(_("{path} could not be read as a transform.").format(path=path))
    return node.GetTransformFromParent()


def assignTransform(node: slicer.vtkMRMLTransformNode, fromParent: vtk.vtkAbstractTransform) -> None:
    """Store `fromParent` in `node`, with linear interpolation of its fields and no parent transform."""
    _setLinearInterpolation(fromParent)
    markLinearInterpolation(node)
    node.SetAndObserveTransformNodeID(None)
    node.SetAndObserveTransformFromParent(fromParent)


def markLinearInterpolation(node: slicer.vtkMRMLNode) -> None:
    """Mark a transform node or a sequence of transforms for `restoreInterpolation`."""
    node.SetAttribute(Keys.LINEAR_INTERPOLATION_ATTRIBUTE, "true")


def restoreInterpolation() -> None:
    """Set marked transforms to linear interpolation after a scene is loaded. Files do not store it."""
    for node in slicer.util.getNodesByClass("vtkMRMLTransformNode"):
        if node.GetAttribute(Keys.LINEAR_INTERPOLATION_ATTRIBUTE):
            _setLinearInterpolation(node.GetTransformFromParent())
    for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
        if sequence.GetAttribute(Keys.LINEAR_INTERPOLATION_ATTRIBUTE):
            browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
            frames = map(sequence.GetNthDataNode, range(sequence.GetNumberOfDataNodes()))
            for node in (*frames, *filter(None, (browser.GetProxyNode(sequence) for browser in browsers))):
                _setLinearInterpolation(node.GetTransformFromParent())


def concatenateTransforms(parts: list[vtk.vtkAbstractTransform]) -> vtk.vtkGeneralTransform:
    """Return the transform that applies `parts` in order."""
    transform = vtk.vtkGeneralTransform()
    transform.PostMultiply()
    for part in parts:
        transform.Concatenate(part)
    return transform


def getLinearPart(transform: vtk.vtkAbstractTransform) -> vtk.vtkGeneralTransform:
    return concatenateTransforms(
        [part for part in _flattenTransform(transform) if part.IsA("vtkLinearTransform")]
    )


def getNonlinearPart(transform: vtk.vtkAbstractTransform) -> vtk.vtkGeneralTransform:
    return concatenateTransforms(
        [part for part in _flattenTransform(transform) if not part.IsA("vtkLinearTransform")]
    )


def getTransformFromWorld(node: slicer.vtkMRMLTransformNode) -> vtk.vtkGeneralTransform:
    transform = vtk.vtkGeneralTransform()
    node.GetTransformFromWorld(transform)
    return transform


def isExactlyConvertible(transform: vtk.vtkAbstractTransform) -> bool:
    """Return whether `convertToItk` converts `transform` without sampling it, and so needs no region."""
    return all(
        part.IsA("vtkLinearTransform") or _isLinearField(part) for part in _flattenTransform(transform)
    )


def convertToItk(transform: vtk.vtkAbstractTransform, region: Grid | None, name: str) -> sitk.Transform:
    """Convert any chain of VTK transforms to an ITK transform that is valid over `region`.

    Matrices and linearly interpolated fields are converted exactly. A chain with any other part, such as a
    thin-plate spline or an inverted field, is sampled on a grid. Raises IsaregError, naming `name`, if an
    inverted part does not converge in `region`.
    """
    parts = _flattenTransform(transform)
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(
        concatenateTransforms(parts), matrix := vtk.vtkTransform()
    ):
        return Mapping(Geometry.convertMatrixToLps(matrix.GetMatrix())).to_transform()
    if isExactlyConvertible(transform):
        return compose_transforms([_convertPart(part) for part in reversed(parts)])
    assert region is not None
    grid = coarsen_grid(region, _MAX_FIELD_SAMPLES).pad(_FIELD_MARGIN_VOXELS)
    points = mappedPoints = get_grid_points(grid)
    isInRegion = np.pad(
        np.ones(np.subtract(grid.shape, 2 * _FIELD_MARGIN_VOXELS), bool), _FIELD_MARGIN_VOXELS
    )
    for part in parts:
        sources, mappedPoints = mappedPoints, Geometry.transformPoints(part, mappedPoints)
        if part.IsA("vtkWarpTransform") and part.GetInverseFlag():
            residuals = Geometry.transformPoints(part.GetInverse(), mappedPoints) - sources
            _requireConvergence(residuals[isInRegion.ravel()], grid, name)
    return Mapping(np.eye(4), Field((mappedPoints - points).reshape(*grid.shape, 3), grid)).to_transform()


def _requireConvergence(residuals: Array, grid: Grid, name: str) -> None:
    """Check the round-trip `residuals` (N, 3), in millimetres, of an iteratively computed inverse."""
    maxResidual = np.linalg.norm(residuals, axis=1).max()
    if not maxResidual <= _INVERSE_TOLERANCE_VOXELS * grid.spacing.min():
        message = _("{name} cannot be inverted: it folds, and its inverse is off by up to {error:.3g} mm.")
        raise IsaregError(message.format(name=name, error=maxResidual))


def _isLinearField(part: vtk.vtkAbstractTransform) -> bool:
    return bool(
        part.IsA("vtkOrientedGridTransform")
        and not part.GetInverseFlag()
        and part.GetInterpolationMode() == vtk.VTK_LINEAR_INTERPOLATION
    )


def _convertPart(part: vtk.vtkAbstractTransform) -> sitk.Transform:
    """Convert a linear transform or a displacement field."""
    if part.IsA("vtkLinearTransform"):
        return Mapping(Geometry.convertMatrixToLps(part.GetMatrix())).to_transform()
    field, volume = part.GetDisplacementGrid(), slicer.vtkMRMLVectorVolumeNode()
    lattice = vtk.vtkImageData()  # a volume node holds the origin and spacing itself
    lattice.SetExtent(field.GetExtent())
    volume.SetAndObserveImageData(lattice)
    volume.SetOrigin(field.GetOrigin())
    volume.SetSpacing(field.GetSpacing())
    volume.SetIJKToRASDirectionMatrix(part.GetGridDirectionMatrix())
    grid = Geometry.getLocalGrid(volume)
    vectors = numpy_support.vtk_to_numpy(field.GetPointData().GetScalars())
    vectors = Geometry.convertRasLps(vectors * part.GetDisplacementScale() + part.GetDisplacementShift())
    return sitk.DisplacementFieldTransform(grid.to_image(vectors.reshape(*grid.shape, 3)))


def _isItkField(part: sitk.Transform) -> bool:
    return isinstance(part, sitk.DisplacementFieldTransform)


def _convertItkPart(part: sitk.Transform) -> vtk.vtkAbstractTransform:
    """Convert a 3D linear transform or displacement field. This is the inverse of `_convertPart`."""
    if part.IsLinear():
        linear = vtk.vtkTransform()
        linear.SetMatrix(Geometry.convertMatrixToRas(compute_affine_matrix(part)))
        return linear
    image, field, direction = part.GetDisplacementField(), vtk.vtkImageData(), np.eye(4)
    field.SetDimensions(image.GetSize())
    field.SetOrigin(Geometry.convertRasLps(image.GetOrigin()))
    field.SetSpacing(image.GetSpacing())
    vectors = Geometry.convertRasLps(sitk.GetArrayViewFromImage(image).reshape(-1, 3))
    field.GetPointData().SetScalars(numpy_support.numpy_to_vtk(vectors, deep=True))
    direction[:3, :3] = Geometry.convertRasLps(np.reshape(image.GetDirection(), (3, 3)).T).T
    warp = slicer.vtkOrientedGridTransform()
    warp.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    warp.SetDisplacementGridData(field)
    return warp


def _setLinearInterpolation(transform: vtk.vtkAbstractTransform) -> None:
    # Slicer reads every field as cubic, which would move points away from where ITK puts them.
    for part in _flattenTransform(transform):
        if part.IsA("vtkGridTransform"):
            part.SetInterpolationModeToLinear()


def _flattenTransform(transform: vtk.vtkAbstractTransform) -> list[vtk.vtkAbstractTransform]:
    parts = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, transform)
    return list(parts)
