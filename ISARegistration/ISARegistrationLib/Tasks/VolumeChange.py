"""The task that measures a result's local and regional change of volume."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk
import slicer

from isareg.errors import IsaregError
from isareg.io.images import read_volume
from ISARegistrationLib import Labels
from ISARegistrationLib.Display import Overlays
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import LABEL_CLASSES, getTypeError
from ISARegistrationLib.Tasks import Evaluation, Tables
from ISARegistrationLib.Tasks.Export import exportVolume
from ISARegistrationLib.Translation import _

# The title and the number of decimals of each column of `--volume-change` that the table shows.
_COLUMN_FORMATS = {
    "change_percent": (_("Change (%)"), 2),
    "nonlinear_change_percent": (_("Non-linear (%)"), 2),
    "template_volume_mm3": (_("Template (mm³)"), 3),
    "jacobian_volume_mm3": (_("Subject (mm³)"), 3),
    "jacobian_min": (_("Jacobian minimum"), 3),
    "jacobian_max": (_("Jacobian maximum"), 3),
}


@dataclass(frozen=True)
class VolumeChangeResult:
    """`logJacobian` holds natural logarithms on the template's grid. Without regions, `table` is None."""

    logJacobian: slicer.vtkMRMLScalarVolumeNode
    table: slicer.vtkMRMLTableNode | None


def getValidationError(result: Result | None, regions: slicer.vtkMRMLNode | None) -> str:
    """Return why the volume change of `result` cannot be measured in `regions`, or ""."""
    return getTypeError("regions", regions, *LABEL_CLASSES) or Evaluation.getResultError(result, regions)


def measureVolumeChange(
    job: Job, result: Result, regions: slicer.vtkMRMLNode | None, excludeAffine: bool
) -> Steps[VolumeChangeResult]:
    """Run `isareg evaluate` once for each layer of `regions`, so that segments may overlap."""
    command = yield from Evaluation.exportCommand(job, result)
    mapPath, tablePath = job.getPath("log-jacobian.nrrd"), job.getPath("volume-change.csv")
    mapArguments = [f"--log-jacobian={mapPath}", *(["--exclude-affine"] if excludeAffine else [])]
    layers = Labels.getLayers(regions) if regions else []
    layers = [layer for layer in layers if sitk.GetArrayViewFromImage(layer.image).any()]
    if regions is None:
        yield from job.run(*command, *mapArguments)
    elif not layers:
        raise IsaregError(_("{name} has no labelled voxel.").format(name=regions.GetName()))
    names, rows = [], []
    for layer in layers:
        labelsPath = exportVolume(job, "regions", regions, layer.image)
        yield from job.run(
            *command, f"--template-labels={labelsPath}", f"--volume-change={tablePath}", *mapArguments
        )
        mapArguments = []
        rowsByValue = {int(row["label"]): row for row in Tables.readRows(tablePath)}
        for label in layer.labels:
            if label.value in rowsByValue:
                names.append(Labels.createSegment(regions, label).GetName())
                rows.append(rowsByValue[label.value])
    image = read_volume(mapPath)
    yield
    name, table = result.transform.GetName(), None
    mapName = _("{name} non-linear log Jacobian") if excludeAffine else _("{name} log Jacobian")
    logJacobian = Overlays.addLogJacobianMap(mapName.format(name=name), image)
    if regions:
        table = Nodes.addNode("vtkMRMLTableNode", _("{name} volume change").format(name=name))
        columns = {
            title: Tables.parseColumn(rows, key).round(decimals)
            for key, (title, decimals) in _COLUMN_FORMATS.items()
        }
        Nodes.fillTable(table, {_("Region"): names, **columns})
    return VolumeChangeResult(logJacobian, table)
