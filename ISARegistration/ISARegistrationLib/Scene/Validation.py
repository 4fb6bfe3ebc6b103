"""Checks of input nodes. Each `get...Error` function returns a message, or "" if the input is valid."""

from __future__ import annotations

import slicer

from isareg.errors import IsaregError
from ISARegistrationLib.Translation import _

LABEL_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")


def raiseIfInvalid(validationError: str) -> None:
    if validationError:
        raise IsaregError(validationError)


def getTypeError(parameterName: str, node: object, *classNames: str) -> str:
    """Check that `node` is None or an instance of one of the MRML classes `classNames`."""
    if node is None or (isinstance(node, slicer.vtkMRMLNode) and any(map(node.IsA, classNames))):
        return ""
    return _("{parameter} must be a {expected}, not a {actual}.").format(
        parameter=parameterName, expected=" or ".join(classNames), actual=type(node).__name__
    )


def getVolumeError(*volumes: slicer.vtkMRMLVolumeNode) -> str:
    """Check that each of `volumes` is a volume node with at least one voxel."""
    for volume in volumes:
        if not isinstance(volume, slicer.vtkMRMLVolumeNode):
            return _("Expected a volume node, not a {actual}.").format(actual=type(volume).__name__)
        voxels = volume.GetImageData()
        if voxels is None or voxels.GetNumberOfPoints() == 0:
            return _("{name} has no voxels.").format(name=volume.GetName())
        if voxels.GetPointData().GetScalars() is None:
            return _("{name} is a tensor volume, which is not supported.").format(name=volume.GetName())
    return ""


def getModelError(model: slicer.vtkMRMLTextNode | None) -> str:
    return getTypeError("model", model, "vtkMRMLTextNode")


def getTemplateError(template: slicer.vtkMRMLVolumeNode | None) -> str:
    if template is None:
        return _("Select a template: the volume that stays fixed.")
    return getVolumeError(template)


def getPairError(template: slicer.vtkMRMLVolumeNode | None, subject: slicer.vtkMRMLVolumeNode | None) -> str:
    if template is not None and subject is None:
        return _("Select a subject: the volume that moves.")
    return getTemplateError(template) or getVolumeError(subject)
