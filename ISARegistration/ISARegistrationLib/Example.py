"""A synthetic pair of brains with labels, for trying the module without data or a network."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Array, Grid
from ISARegistrationLib.Scene import Geometry

_WIDTH_MM = 192.0
_TISSUES = {"Cortex": (0.85, 0.55, 0.45), "White matter": (0.95, 0.92, 0.8), "Ventricles": (0.35, 0.6, 0.9)}
_TISSUE_INTENSITIES = np.array([0, 420, 680, 130], np.float32)


def load(size: int = 112) -> list[tuple[slicer.vtkMRMLScalarVolumeNode, slicer.vtkMRMLSegmentationNode]]:
    """Add the template and the rotated, warped subject, each of `size` voxels along every axis.

    Returns (volume, segmentation) for the template and then for the subject.
    """
    random = np.random.default_rng(0)
    grid = _createCubicGrid(size)
    tissues = _generateTissueLabels(grid, random)
    coarse = _createCubicGrid(7)
    displacements = sitk.Resample(
        coarse.to_image(random.normal(0, 4.0, (*coarse.shape, 3))), _createEmptyImage(_createCubicGrid(28))
    )
    warp = sitk.DisplacementFieldTransform(
        sitk.Cast(sitk.SmoothingRecursiveGaussian(displacements, 8.0), displacements.GetPixelID())
    )
    transform = sitk.CompositeTransform([sitk.Euler3DTransform((0, 0, 0), 0.1, -0.05, 0.2, (6, -8, 4)), warp])
    labels = grid.to_image(tissues)
    noiseless = sitk.SmoothingRecursiveGaussian(
        grid.to_image(_TISSUE_INTENSITIES[tissues]), 0.6 * grid.spacing[0]
    )
    return [
        _addVolumeAndSegmentation("Example template", noiseless, labels, random),
        _addVolumeAndSegmentation(
            "Example subject",
            sitk.Resample(noiseless, transform),
            sitk.Resample(labels, transform, sitk.sitkNearestNeighbor),
            random,
        ),
    ]


def _createCubicGrid(size: int) -> Grid:
    spacing = _WIDTH_MM / size
    matrix = np.eye(4)
    matrix[:3] = np.c_[np.eye(3)[::-1] * spacing, np.full(3, (spacing - _WIDTH_MM) / 2)]
    return Grid((size, size, size), matrix)


def _createEmptyImage(grid: Grid) -> sitk.Image:
    return grid.to_image(np.zeros(grid.shape, np.uint8))


def _generateTissueLabels(grid: Grid, random: np.random.Generator) -> Array:
    z, y, x = (np.indices(grid.shape, np.float32) + 0.5) * grid.spacing[0] - _WIDTH_MM / 2
    noise = sitk.SmoothingRecursiveGaussian(grid.to_image(random.standard_normal(grid.shape)), 4.5)
    folds = sitk.GetArrayFromImage(sitk.Normalize(noise))
    radius = np.sqrt((x / (62 + 0.08 * y)) ** 2 + (y / 78) ** 2 + (z / (56 + 0.1 * y)) ** 2)
    # Sulci follow the zeros of smooth noise, and the midline.
    fromSulcus = np.minimum(np.abs(folds), np.abs(x) / 7) + 3.0 * (0.7 - radius).clip(min=0)
    tissues = np.where((fromSulcus < 0.55) | (radius > 0.95), 1, 2)
    tissues[((np.abs(x) - 8 - y**2 / 130) / 5.5) ** 2 + (y / 30) ** 2 + (z / 11) ** 2 < 1] = 3
    tissues[(radius > 1) | (fromSulcus < 0.13)] = 0
    return np.asarray(tissues, np.uint8)


def _addVolumeAndSegmentation(
    name: str, noiseless: sitk.Image, labels: sitk.Image, random: np.random.Generator
) -> tuple[slicer.vtkMRMLScalarVolumeNode, slicer.vtkMRMLSegmentationNode]:
    scene, grid = slicer.mrmlScene, Grid.from_image(noiseless)
    voxels = sitk.GetArrayFromImage(noiseless)
    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", scene.GenerateUniqueName(name))
    Geometry.setVoxels(volume, (voxels * random.normal(1, 0.025, grid.shape)).astype(np.int16), grid)
    volume.CreateDefaultDisplayNodes()

    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", f"{volume.GetName()} tissues")
    segmentation.CreateDefaultDisplayNodes()
    segmentation.SetDisplayVisibility(False)
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    labelMap = slicer.vtkMRMLLabelMapVolumeNode()
    Geometry.setImage(labelMap, labels)
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    oriented = logic.CreateOrientedImageDataFromVolumeNode(labelMap)
    oriented.UnRegister(None)
    logic.ImportLabelmapToSegmentationNode(oriented, segmentation)
    for index, (tissue, color) in enumerate(_TISSUES.items()):
        segment = segmentation.GetSegmentation().GetNthSegment(index)
        segment.SetName(tissue)
        segment.SetColor(color)
    return volume, segmentation
