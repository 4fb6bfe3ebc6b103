"""Steps through the regions of a result where the estimated error is largest."""

from __future__ import annotations

import SimpleITK as sitk
import slicer
import vtk

from isareg.metrics.error_regions import ErrorRegion, find_error_regions
from isareg.spatial.resampling import coarsen_grid, resample_image
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.DeformationMaps import computeBodyMask
from ISARegistrationLib.Scene import Geometry, Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import getVolumeError
from ISARegistrationLib.Translation import _

_MARKER_COLOR = (0.3, 0.9, 1.0)
_SPHERE_RESOLUTION = 48
_MAX_VOXEL_COUNT = 1_000_000
_MAX_REGION_COUNT, _MAX_CANDIDATE_COUNT = 10, 30


class ErrorRegions:
    """The worst regions of the estimated error of `result`. One at a time is circled in the slice views.

    Regions outside the template's foreground or the subject are omitted: no guide can correct them.
    """

    def __init__(self, result: Result) -> None:
        self.errorMap = result.uncertainty
        grid = coarsen_grid(Geometry.getLocalGrid(self.errorMap), _MAX_VOXEL_COUNT)
        image = resample_image(Geometry.getLocalImage(self.errorMap), grid, interpolation="nearest")
        errors = sitk.GetArrayViewFromImage(image) * computeBodyMask(result.template, grid)
        regions = find_error_regions(errors, grid, _MAX_CANDIDATE_COUNT)
        self.regions = [region for region in regions if _isCovered(region, result)][:_MAX_REGION_COUNT]
        self._marker: slicer.vtkMRMLModelNode = None
        self._index: int | None = None

    @property
    def currentRegion(self) -> ErrorRegion | None:
        return None if self._index is None else self.regions[self._index]

    def stepRegion(self, step: int) -> None:
        """Show the region `step` ranks further down, cyclically. The first call shows the worst one."""
        if self.regions:
            self._index = 0 if self._index is None else (self._index + step) % len(self.regions)
            self.showRegion()

    def showRegion(self) -> None:
        """Circle the current region, and move the views that show the template's space to it."""
        if (region := self.currentRegion) is None:
            return
        if not Nodes.isPresent(self._marker):
            self._marker = _addMarker()
        viewNames = [view.GetLayoutName() for view in Views.getUserCompositeNodes()] + [Views.TEMPLATE]
        views = list(filter(None, map(Views.getSliceNode, viewNames)))
        for view in views:
            Views.jumpToPoint(view, region.point)
        views += filter(None, map(Views.getSliceNode, (Views.REGISTERED, Views.OVERLAY)))
        sphere = vtk.vtkSphereSource()
        sphere.SetCenter(Geometry.convertRasLps(region.point))
        sphere.SetRadius(region.radius_mm)
        sphere.SetPhiResolution(_SPHERE_RESOLUTION)
        sphere.SetThetaResolution(_SPHERE_RESOLUTION)
        sphere.Update()
        self._marker.SetAndObservePolyData(sphere.GetOutput())
        self._marker.GetDisplayNode().SetViewNodeIDs([view.GetID() for view in views])

    def formatStatus(self) -> str:
        if (region := self.currentRegion) is None:
            return "" if self.regions else _("No region stands out.")
        assert self._index is not None
        message = _("Region {rank} of {count}: the error is about {error:g} mm.")
        return message.format(
            rank=self._index + 1, count=len(self.regions), error=float(f"{region.error_mm:.2g}")
        )

    def close(self) -> None:
        Nodes.removeNodes(self._marker)


def _isCovered(region: ErrorRegion, result: Result) -> bool:
    if getVolumeError(result.subject):
        return True
    mapped = Geometry.transformPoints(result.getTransformFromWorld(), region.point[None])
    return bool(Geometry.containsPoints(result.subject, mapped).all())


def _addMarker() -> slicer.vtkMRMLModelNode:
    marker = Nodes.addNode("vtkMRMLModelNode", _("Worst region"), saved=False)
    display = marker.GetDisplayNode()
    display.SetColor(_MARKER_COLOR)
    display.SetVisibility2D(True)
    display.SetSliceIntersectionThickness(2)
    return marker
