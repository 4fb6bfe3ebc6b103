"""Keeps the side-by-side views on corresponding anatomy."""

from __future__ import annotations

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from isareg.data.grid import Array
from isareg.spatial.composition import get_grid_points
from isareg.spatial.resampling import coarsen_grid
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Scene import Geometry
from ISARegistrationLib.Scene.Result import Result

_FIT_SAMPLE_COUNT = 500


class SliceSynchronizer:
    """Links the views of the current layout through `result`, until `close` is called.

    Slicer's own linking shows one world position in every view, which is other anatomy in an unregistered
    subject. Here the centre of the subject's view is the mapped centre of the template's, and its
    orientation follows the rotation that fits the transform best. While guides are placed, the subject's view
    follows the others but does not move them, because the transform is then known to be wrong.
    """

    def __init__(self, result: Result) -> None:
        self._toSubject = result.getTransformFromWorld()
        self._rotation = _fitRotation(self._toSubject, result.template)
        self._isUpdating = False
        self._layout = Views.getCurrentLayout()
        overlay = [Views.OVERLAY] if self._layout in Views.GUIDE_LAYOUTS else []
        self._views = [*map(Views.getSliceNode, (Views.TEMPLATE, Views.REGISTERED, *overlay, Views.SUBJECT))]
        self._observerTags = [view.AddObserver("ModifiedEvent", self._onViewModified) for view in self._views]
        self._states = {view: _getViewState(view) for view in self._views}

    def propagateFrom(self, source: slicer.vtkMRMLSliceNode) -> None:
        """Copy the position, orientation and zoom of `source` to the other views."""
        self._isUpdating = True
        try:
            subject = self._views[-1]
            sliceToRas = slicer.util.arrayFromVTKMatrix(source.GetSliceToRAS())
            mapped, panOffset = sliceToRas.copy(), np.array(source.GetXYZOrigin())
            isSubject = source is subject
            transform = self._toSubject.GetInverse() if isSubject else self._toSubject
            mapped[:3, :3] = (self._rotation.T if isSubject else self._rotation) @ sliceToRas[:3, :3]
            centre = transform.TransformDoublePoint(sliceToRas[:3, 3] + sliceToRas[:3, :3] @ panOffset)
            mapped[:3, 3] = centre - mapped[:3, :3] @ panOffset
            for view in self._views:
                if view is not source:
                    Views.copyViewGeometry(
                        source, view, mapped if isSubject or view is subject else sliceToRas
                    )
            self._states = {view: _getViewState(view) for view in self._views}
        finally:
            self._isUpdating = False

    def close(self) -> None:
        for view, tag in zip(self._views, self._observerTags, strict=True):
            view.RemoveObserver(tag)

    def _onViewModified(self, view: slicer.vtkMRMLSliceNode, _event: str) -> None:
        if Views.getCurrentLayout() is not self._layout:
            return  # another section has taken over the views
        if self._isUpdating or (state := _getViewState(view)) == self._states[view]:
            return
        # Resizing a view changes its field of view, which is not a navigation by the user.
        isResized = state[0] != self._states[view][0]
        if isResized or view is not self._views[-1] or self._layout not in Views.GUIDE_LAYOUTS:
            self.propagateFrom(self._views[0] if isResized else view)


def _getViewState(view: slicer.vtkMRMLSliceNode) -> tuple[object, ...]:
    sliceToRas = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
    return view.GetDimensions(), sliceToRas.tolist(), view.GetXYZOrigin(), view.GetFieldOfView()[0]


def _fitRotation(transform: vtk.vtkAbstractTransform, template: slicer.vtkMRMLVolumeNode) -> Array:
    """Return the RAS rotation (3, 3) of the rigid least-squares fit to `transform` over `template`."""
    grid = Geometry.getWorldGrid(template).pad(1)
    points = Geometry.convertRasLps(get_grid_points(coarsen_grid(grid, _FIT_SAMPLE_COUNT)))
    sources, targets = vtk.vtkPoints(), vtk.vtkPoints()
    sources.SetData(numpy_support.numpy_to_vtk(points, deep=True))
    transform.TransformPoints(sources, targets)
    fit = vtk.vtkLandmarkTransform()
    fit.SetModeToRigidBody()
    fit.SetSourceLandmarks(sources)
    fit.SetTargetLandmarks(targets)
    return np.asarray(slicer.util.arrayFromVTKMatrix(fit.GetMatrix())[:3, :3])
