"""Key-point matches as a model: a sphere at each template point, and a line to the matched subject point."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from isareg.data.grid import Array, Grid
from ISARegistrationLib.Scene import Geometry, Nodes, Transforms

_RADII_PER_TEMPLATE_WIDTH = 170


def loadMatches(
    path: str, name: str, transform: vtk.vtkAbstractTransform, template: Grid
) -> slicer.vtkMRMLModelNode | None:
    """Add a model called `name` for the CSV file at `path`, or return None if it has no matches.

    The lines exclude the linear part of `transform`, which would dominate the local displacements. The glyph
    size is proportional to the extent of `template`.
    """
    rows = Path(path).read_text(encoding="utf-8").splitlines()[1:]
    if not rows:
        return None
    pairs = np.loadtxt(rows, delimiter=",").reshape(-1, 2, 3)
    pairs[:, 1] = Geometry.transformPoints(Transforms.getLinearPart(transform).GetInverse(), pairs[:, 1])
    model = Nodes.addNode("vtkMRMLModelNode", name)
    display = model.GetDisplayNode()
    display.SetVisibility(False)
    display.SetVisibility2D(True)
    display.SetSliceIntersectionThickness(2)
    display.SetColor(1.0, 0.8, 0.1)
    model.SetAndObservePolyData(_createGlyphs(pairs, template.extent.max() / _RADII_PER_TEMPLATE_WIDTH))
    return model


def _createGlyphs(pairs: Array, radius: float) -> vtk.vtkPolyData:
    lines = _createPointCloud(pairs.reshape(-1, 3))
    lines.SetLines(vtk.vtkCellArray())
    for start in range(0, 2 * len(pairs), 2):
        lines.GetLines().InsertNextCell(2, (start, start + 1))
    tubes = vtk.vtkTubeFilter()
    tubes.SetInputData(lines)
    tubes.SetRadius(radius / 3)
    sphere = vtk.vtkSphereSource()
    sphere.SetRadius(radius)
    spheres = vtk.vtkGlyph3D()
    spheres.SetInputData(_createPointCloud(pairs[:, 0]))
    spheres.SetSourceConnection(sphere.GetOutputPort())
    appender = vtk.vtkAppendPolyData()
    appender.AddInputConnection(tubes.GetOutputPort())
    appender.AddInputConnection(spheres.GetOutputPort())
    appender.Update()
    return appender.GetOutput()


def _createPointCloud(points: Array) -> vtk.vtkPolyData:
    cloud = vtk.vtkPolyData()
    cloud.SetPoints(vtk.vtkPoints())
    cloud.GetPoints().SetData(numpy_support.numpy_to_vtk(Geometry.convertRasLps(points), deep=True))
    return cloud
