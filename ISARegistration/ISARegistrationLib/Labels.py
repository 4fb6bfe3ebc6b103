"""Segmentations and label maps as the engine's label images and masks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.resampling import resample_image
from ISARegistrationLib.Scene import Geometry
from ISARegistrationLib.Translation import _

LABELMAP = "Binary labelmap"
# Slicer's default colour tables. Their names, such as "bone" for 2, say nothing about a user's label map.
_GENERIC_COLOR_NODE_IDS = (
    "vtkMRMLColorTableNodeFileGenericAnatomyColors.txt",
    "vtkMRMLColorTableNodeFileGenericColors.txt",
    "vtkMRMLColorTableNodeLabels",
)


@dataclass(frozen=True)
class Mask:
    """A label map or a segmentation, or one segment of it. If `excluded`, everything else is the mask."""

    node: slicer.vtkMRMLNode
    segmentId: str = ""
    excluded: bool = False

    def createImage(self, grid: Grid) -> sitk.Image:
        """Return the mask on `grid` as a uint8 image of 0 and 1."""
        if self.segmentId and self.segmentId not in getSegmentNames(self.node):
            message = _("{name} has no segment with the ID {segmentId}.")
            raise IsaregError(message.format(name=self.node.GetName(), segmentId=self.segmentId))
        inside = np.zeros(grid.shape, bool)
        for layer in getLayers(self.node):
            values = [label.value for label in layer.labels if self.segmentId in ("", label.segmentId)]
            if values:
                inside |= np.isin(layer.resampleToGrid(grid), values)
        return grid.to_image((inside ^ self.excluded).view(np.uint8))


@dataclass(frozen=True)
class Label:
    value: int
    name: str
    segmentId: str = ""


@dataclass(frozen=True)
class Layer:
    """Labels that do not overlap."""

    image: sitk.Image
    labels: list[Label]

    def resampleToGrid(self, grid: Grid) -> Array:
        """Return the label values (k, j, i) on `grid`, by nearest-neighbour interpolation."""
        return np.asarray(sitk.GetArrayFromImage(resample_image(self.image, grid, None, "nearest", 0)))


def getLayers(node: slicer.vtkMRMLNode) -> list[Layer]:
    """Return the labels of `node` in world coordinates: one layer, or several if segments overlap."""
    if node.IsA("vtkMRMLSegmentationNode"):
        return list(_getSegmentationLayers(node))
    if node.GetImageData() is None:
        return []
    image = Geometry.getWorldImage(node, isLabelMap=True)
    values = np.unique(sitk.GetArrayViewFromImage(image))
    if not (np.isfinite(values).all() and np.array_equal(values, np.rint(values))):
        raise IsaregError(
            _("{name} is not a label map: it has non-integer values.").format(name=node.GetName())
        )
    return [Layer(image, [Label(int(value), f"label {value:.0f}") for value in values if value])]


def createLabelMap(node: slicer.vtkMRMLNode, grid: Grid) -> sitk.Image:
    """Merge the layers of a segmentation or label map into one image on `grid`, keeping the label values.

    Raises IsaregError if segments overlap or share a value.
    """
    layers, voxels = getLayers(node), np.zeros(grid.shape, np.int32)
    values = [label.value for layer in layers for label in layer.labels]
    for layer in layers:
        layerVoxels = layer.resampleToGrid(grid)
        if len(set(values)) < len(values) or voxels[layerVoxels != 0].any():
            message = _("{name} cannot be paired by label value: its segments overlap or share a value.")
            raise IsaregError(message.format(name=node.GetName()))
        voxels += layerVoxels.astype(np.int32)
    return grid.to_image(voxels)


def setLayerImage(segmentation: slicer.vtkSegmentation, layer: Layer, image: sitk.Image) -> None:
    """Replace the voxels of the layer of `segmentation` that holds the segments of `layer` by `image`."""
    voxels = _convertToOrientedImage(image)
    segmentation.GetSegment(layer.labels[0].segmentId).GetRepresentation(LABELMAP).ShallowCopy(voxels)


def createSegment(node: slicer.vtkMRMLNode, label: Label) -> slicer.vtkSegment:
    """Return a segment without voxels that has the name, colour and terminology of `label` in `node`."""
    segment = slicer.vtkSegment()
    if label.segmentId:
        segment.DeepCopyMetadata(node.GetSegmentation().GetSegment(label.segmentId))
        return segment
    segment.SetName(label.name)
    colorNode = node.GetDisplayNode().GetColorNode() if node.GetDisplayNode() else None
    if colorNode and 0 <= label.value < colorNode.GetNumberOfColors():
        colorNode.GetColor(label.value, rgba := [0.0] * 4)
        segment.SetColor(rgba[:3])
        name = colorNode.GetColorName(label.value)
        if colorNode.GetID() not in _GENERIC_COLOR_NODE_IDS and name and name != colorNode.GetNoName():
            segment.SetName(name)
    return segment


def addSegments(
    node: slicer.vtkMRMLSegmentationNode, segments: Mapping[int, slicer.vtkSegment], image: sitk.Image
) -> None:
    """Add `segments`, keyed by their values in the label map `image`, to `node` as one layer."""
    voxels = _convertToOrientedImage(image)
    with slicer.util.NodeModify(node):
        for value, segment in segments.items():
            segment.SetLabelValue(value)
            segment.AddRepresentation(LABELMAP, voxels)
            node.GetSegmentation().AddSegment(segment)


def getSegmentNames(node: slicer.vtkMRMLNode | None) -> dict[str, str]:
    """Return segment names by segment ID. Empty unless `node` is a segmentation."""
    if node is None or not node.IsA("vtkMRMLSegmentationNode"):
        return {}
    segmentation = node.GetSegmentation()
    return {key: segmentation.GetSegment(key).GetName() for key in segmentation.GetSegmentIDs()}


def _convertToOrientedImage(image: sitk.Image) -> slicer.vtkOrientedImageData:
    volume, ijkToRas = slicer.vtkMRMLLabelMapVolumeNode(), vtk.vtkMatrix4x4()
    Geometry.setImage(volume, image)
    volume.GetIJKToRASMatrix(ijkToRas)
    voxels = slicer.vtkOrientedImageData()
    voxels.ShallowCopy(volume.GetImageData())
    voxels.SetGeometryFromImageToWorldMatrix(ijkToRas)
    return voxels


def _getSegmentationLayers(node: slicer.vtkMRMLSegmentationNode) -> Iterator[Layer]:
    segmentation = node.GetSegmentation()
    if not segmentation.ContainsRepresentation(LABELMAP):
        segmentation = slicer.vtkSegmentation()
        segmentation.DeepCopy(node.GetSegmentation())
        segmentation.CreateRepresentation(LABELMAP)
    for index in range(segmentation.GetNumberOfLayers(LABELMAP)):
        voxels = segmentation.GetLayerDataObject(index, LABELMAP)
        if voxels is None or voxels.IsEmpty():
            continue
        volume = slicer.vtkMRMLLabelMapVolumeNode()
        slicer.vtkSlicerSegmentationsModuleLogic.CreateLabelmapVolumeFromOrientedImageData(voxels, volume)
        Geometry.applyTransform(volume, Geometry.getTransformToWorld(node))
        segments = {key: segmentation.GetSegment(key) for key in segmentation.GetSegmentIDsForLayer(index)}
        labels = [Label(segment.GetLabelValue(), segment.GetName(), key) for key, segment in segments.items()]
        yield Layer(Geometry.getWorldImage(volume), labels)
