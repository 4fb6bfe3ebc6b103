"""The task that maps another node through a result, into a new node."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtk.util import numpy_support

from isareg.api.resampling import apply_to_points
from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.composition import get_grid_points, map_points
from isareg.spatial.inversion import solve_inverse_points
from isareg.spatial.resampling import coarsen_grid, expand_grid, select_interpolation
from ISARegistrationLib import Labels
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Keys, Nodes, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import getTypeError, getVolumeError
from ISARegistrationLib.Tasks.Export import exportTransform, exportVolume
from ISARegistrationLib.Translation import _

_NODE_CLASSES = ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLModelNode", "vtkMRMLMarkupsNode")
_BOUNDS_SAMPLE_COUNT = 30_000


def getValidationError(result: Result | None, node: slicer.vtkMRMLNode | None, toTemplate: bool) -> str:
    """Return why `node` cannot be carried through `result`, or ""."""
    if not isinstance(result, Result):
        return _("Register a pair first.")
    if node is None:
        return _("Select what to carry.")
    if (target := getTargetVolume(result, toTemplate)) is None:
        return _("The volume to carry it onto was deleted.")
    if typeError := getTypeError("node", node, *_NODE_CLASSES):
        return typeError
    volumes = [target, node] if node.IsA("vtkMRMLVolumeNode") else [target]
    return getVolumeError(*volumes) or result.getDoubleTransformError(node, target)


def getTargetVolume(result: Result, toTemplate: bool) -> slicer.vtkMRMLVolumeNode:
    return result.template if toTemplate else result.subject


def carryNode(
    job: Job, result: Result, node: slicer.vtkMRMLNode, toTemplate: bool
) -> Steps[slicer.vtkMRMLNode]:
    """Add a copy of `node`, mapped from the subject onto the template or, unless `toTemplate`, back.

    Both directions use the forward transform as the user sees it, and the engine inverts it where needed.
    The result's inverse node would be stale once the user has adjusted or hardened the transform.
    """
    yield
    carrier = _Carrier(job, result, node, toTemplate)
    if node.IsA("vtkMRMLVolumeNode"):
        return (yield from carrier.carryVolume())
    yield
    copy = type(node)()
    copy.CopyContent(node)
    if node.IsA("vtkMRMLSegmentationNode"):
        yield from carrier.transformSegmentation(copy)
    elif node.IsA("vtkMRMLMarkupsNode"):
        carrier.transformMarkups(copy)
    elif node.GetMesh():
        carrier.transformMesh(copy.GetMesh())
    output = Nodes.addNode(node.GetClassName(), carrier.outputName)
    output.CopyContent(copy)
    if node.GetDisplayNode():
        output.GetDisplayNode().CopyContent(node.GetDisplayNode())
        output.SetDisplayVisibility(True)
    if output.IsA("vtkMRMLSegmentationNode"):
        output.SetReferenceImageGeometryParameterFromVolumeNode(carrier.target)
    return output


class _Carrier:
    """Maps the content of `node` through `result`."""

    def __init__(self, job: Job, result: Result, node: slicer.vtkMRMLNode, toTemplate: bool) -> None:
        self._job, self._result, self._node, self._toTemplate = job, result, node, toTemplate
        self.target = getTargetVolume(result, toTemplate)
        self.outputName = _("{node} on {volume}").format(node=node.GetName(), volume=self.target.GetName())
        self._transform = Transforms.convertToItk(
            result.getTransformFromWorld(),
            Geometry.getWorldGrid(result.template or self.target),
            result.transform.GetName(),
        )

    def carryVolume(self) -> Steps[slicer.vtkMRMLVolumeNode]:
        """Add the volume resampled onto the target's grid."""
        node = self._node
        if node.GetImageData().GetNumberOfScalarComponents() > 1:
            raise IsaregError(
                _("{name} has several values per voxel: carry one component.").format(name=node.GetName())
            )
        # Decided on the stored voxels, before a non-linear parent transform resamples them.
        isLabelMap = (
            node.IsA("vtkMRMLLabelMapVolumeNode")
            or select_interpolation(Geometry.getLocalImage(node)) == "nearest"
        )
        image = Geometry.getWorldImage(node, isLabelMap)
        image = yield from self._resampleImage(image, Geometry.getWorldGrid(self.target), isLabelMap)
        volume = Nodes.addNode(node.GetClassName(), self.outputName)
        volume.SetAttribute(Keys.INTERPOLATION_ATTRIBUTE, "nearest" if isLabelMap else "linear")
        volume.SetVoxelValueQuantity(node.GetVoxelValueQuantity())
        volume.SetVoxelValueUnits(node.GetVoxelValueUnits())
        Nodes.copyAppearance(node, volume)
        Geometry.setImage(volume, image)
        return volume

    def transformSegmentation(self, copy: slicer.vtkMRMLSegmentationNode) -> Steps[None]:
        """Transform the source representation of `copy`, layer by layer, and recompute the others."""
        segmentation = copy.GetSegmentation()
        sourceName = segmentation.GetSourceRepresentationName()
        representationNames: list[str] = []
        segmentation.GetContainedRepresentationNames(representationNames)
        if segmentation.IsSourceRepresentationPolyData():
            for segmentId in segmentation.GetSegmentIDs():
                self.transformMesh(segmentation.GetSegment(segmentId).GetRepresentation(sourceName))
        else:
            layers = Labels.getLayers(self._node)
            segmentation.CreateRepresentation(Labels.LABELMAP)
            segmentation.SetSourceRepresentationName(Labels.LABELMAP)
            for layer in layers:
                image = yield from self._resampleImage(layer.image, self._computeLayerGrid(layer), True)
                Labels.setLayerImage(segmentation, layer, image)
        segmentation.InvalidateNonSourceRepresentations()
        for representationName in representationNames:
            segmentation.CreateRepresentation(representationName)

    def transformMarkups(self, copy: slicer.vtkMRMLMarkupsNode) -> None:
        """Transform the placed control points of `copy`. Unplaced and skipped points keep their status."""
        indices = [
            index
            for index in range(copy.GetNumberOfControlPoints())
            if copy.GetNthControlPointPositionStatus(index) == copy.PositionDefined
        ]
        positions = self._mapPoints(
            np.reshape([copy.GetNthControlPointPosition(i) for i in indices], (-1, 3))
        )
        if copy.IsA("vtkMRMLMarkupsROINode") or copy.IsA("vtkMRMLMarkupsPlaneNode"):
            # These have an orientation too. `_mapPoints` has checked that the transform is invertible here.
            fromWorld = self._result.getTransformFromWorld()
            transform = fromWorld.GetInverse() if self._toTemplate else fromWorld
            copy.ApplyTransform(
                Transforms.concatenateTransforms([Geometry.getTransformToWorld(self._node), transform])
            )
            return
        with slicer.util.NodeModify(copy):
            for index, position in zip(indices, positions, strict=True):
                copy.SetNthControlPointPosition(index, position)

    def transformMesh(self, mesh: vtk.vtkPointSet | None) -> None:
        """Transform the points of `mesh` in place, and recompute its point normals if it has any."""
        if mesh is None or not mesh.GetNumberOfPoints():
            return
        positions = self._mapPoints(numpy_support.vtk_to_numpy(mesh.GetPoints().GetData()))
        mesh.GetPoints().SetData(numpy_support.numpy_to_vtk(positions, deep=True))
        mesh.GetCellData().SetNormals(None)
        if mesh.IsA("vtkPolyData") and mesh.GetPointData().GetNormals():
            mesh.GetPointData().SetNormals(None)
            normals = vtk.vtkPolyDataNormals()
            normals.SetInputData(mesh)
            normals.SplittingOff()
            normals.Update()
            mesh.GetPointData().SetNormals(normals.GetOutput().GetPointData().GetNormals())
        mesh.Modified()

    def _mapPoints(self, localPoints: Array) -> Array:
        """Map RAS points (N, 3) in the node's own coordinates to RAS world points on the target."""
        if not len(localPoints):
            return localPoints
        toWorld = Geometry.getTransformToWorld(self._node)
        points = Geometry.transformPoints(toWorld, Geometry.convertRasLps(localPoints))
        try:
            return Geometry.convertRasLps(
                apply_to_points(points, self._transform, reverse=not self._toTemplate)
            )
        except IsaregError as error:
            raise IsaregError(f"{self._node.GetName()}: {error}") from error

    def _computeLayerGrid(self, layer: Labels.Layer) -> Grid:
        """Return a grid on the target's lattice that contains the whole mapped `layer`.

        The lattice is subdivided if the layer's voxels are smaller than the target's.
        """
        source, target = Grid.from_image(layer.image), Geometry.getWorldGrid(self.target)
        samples = get_grid_points(coarsen_grid(source, _BOUNDS_SAMPLE_COUNT).pad(1))
        if self._toTemplate:
            points, isConverged = solve_inverse_points(self._transform, samples)
            points = points[isConverged]
        else:
            points = map_points(self._transform, samples)
        if not len(points):
            return target
        step = 1 / max(round(np.cbrt(target.spacing.prod() / source.spacing.prod())), 1)
        lattice = target.get_sublattice((step - 1) / 2, step, (1, 1, 1))
        firstVoxel = lattice.get_sublattice(np.rint(lattice.to_indices(points[0])), 1, (1, 1, 1))
        return expand_grid(firstVoxel, points).pad(1)

    def _resampleImage(self, image: sitk.Image, grid: Grid, isLabelMap: bool) -> Steps[sitk.Image]:
        """Run `isareg apply` to resample `image` onto `grid`."""
        job, outputPath = self._job, self._job.getPath("output.nrrd")
        reference = grid.to_image(np.zeros(grid.shape, np.uint8))
        arguments = [
            exportVolume(job, "input", self._node, image),
            f"--reference={exportVolume(job, 'reference', self.target, reference)}",
            f"--output={outputPath}",
        ]
        yield
        arguments.append(
            f"--transform={exportTransform(job, 'transform', self._result.transform, self._transform)}"
        )
        arguments += ["--interpolation=nearest", "--fill=0"] if isLabelMap else ["--interpolation=linear"]
        yield from job.run("apply", *arguments, *([] if self._toTemplate else ["--reverse"]))
        return sitk.ReadImage(outputPath)
