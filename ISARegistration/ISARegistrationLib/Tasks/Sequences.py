"""The task that corrects the motion in a volume sequence."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Grid
from isareg.data.series import Timing
from isareg.io.images import require_within_voxel_limit
from isareg.io.nrrd import format_nrrd_header
from isareg.io.series import open_series
from isareg.io.transforms import read_transform
from isareg.options import Options
from isareg.spatial.resampling import expand_grid, resample_image
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Nodes, Transforms
from ISARegistrationLib.Scene.Validation import getTypeError, getVolumeError
from ISARegistrationLib.Tasks import Tables
from ISARegistrationLib.Tasks.Export import exportMethodArguments
from ISARegistrationLib.Translation import _

type Reference = int | Literal["mean"]  # the 0-based index of the fixed frame, or the aligned frames' mean


@dataclass(frozen=True)
class SequenceResult:
    """`volumes` and `transforms` play along with the input. `proxyVolume` shows the current frame.

    `table` has the rigid parameters and the framewise displacement of each frame.
    """

    volumes: slicer.vtkMRMLSequenceNode
    transforms: slicer.vtkMRMLSequenceNode
    proxyVolume: slicer.vtkMRMLScalarVolumeNode
    doubtfulFrames: list[int]
    table: slicer.vtkMRMLTableNode


def getValidationError(sequence: slicer.vtkMRMLSequenceNode | None, frame: Reference) -> str:
    """Return why `sequence` cannot be registered to its 0-based `frame`, or ""."""
    if sequence is None:
        return _("Select a sequence of volumes.")
    if typeError := getTypeError("sequence", sequence, "vtkMRMLSequenceNode"):
        return typeError
    count = sequence.GetNumberOfDataNodes()
    if count < 2 or not sequence.GetNthDataNode(0).IsA("vtkMRMLScalarVolumeNode"):
        return _("{name} does not hold two or more volumes.").format(name=sequence.GetName())
    if frame != "mean" and frame not in range(count):
        return _("Choose a frame from 0 to {last}.").format(last=count - 1)
    frames = list(map(sequence.GetNthDataNode, range(count)))
    if volumeError := getVolumeError(*frames):
        return volumeError
    if any(node.GetImageData().GetNumberOfScalarComponents() > 1 for node in frames):
        return _("{name} has several values per voxel: extract one component.").format(
            name=sequence.GetName()
        )
    return ""


def registerSequence(
    job: Job,
    sequence: slicer.vtkMRMLSequenceNode,
    frame: Reference,
    options: Options,
    model: slicer.vtkMRMLTextNode | None,
) -> Steps[SequenceResult]:
    """Run `isareg motion`, and add its outputs to the browser of `sequence`."""
    indices = range(sequence.GetNumberOfDataNodes())
    frames = list(map(sequence.GetNthDataNode, indices))
    indexValues = list(map(sequence.GetNthIndexValue, indices))
    isLabelMap = frames[0].IsA("vtkMRMLLabelMapVolumeNode")
    fixedGrid = Geometry.getLocalGrid(frames[0 if frame == "mean" else int(frame)])
    hasOneGrid = all(Geometry.isSameGrid(Geometry.getLocalGrid(node), fixedGrid) for node in frames)
    seriesPath = job.getPath("series.nrrd", sequence)
    yield from _writeSeries(seriesPath, frames, None if hasOneGrid else _computeCommonGrid(frames, fixedGrid))
    names = {"output": "corrected.nrrd", "parameters": "motion.tsv", "transforms": "transforms"}
    paths = {flag: job.getPath(name) for flag, name in names.items()}
    finished = yield from job.run(
        "motion",
        seriesPath,
        f"--reference={frame}",
        f"--interpolation={'nearest' if isLabelMap else 'auto'}",
        *(f"--{flag}={path}" for flag, path in paths.items()),
        *exportMethodArguments(job, options, model),
    )

    job.stage = _("Loading the result")
    volumes, transforms = slicer.vtkMRMLSequenceNode(), slicer.vtkMRMLSequenceNode()
    for output in (volumes, transforms):
        output.SetIndexName(sequence.GetIndexName())
        output.SetIndexUnit(sequence.GetIndexUnit())
        output.SetIndexType(sequence.GetIndexType())
    Transforms.markLinearInterpolation(transforms)
    with closing(open_series(paths["output"]).read_frames()) as correctedImages:
        for index, image in enumerate(correctedImages):
            yield
            transformPath = str(Path(paths["transforms"], f"frame-{index:04}.h5"))
            volume, transform = type(frames[index])(), slicer.vtkMRMLTransformNode()
            if hasOneGrid:
                Geometry.setImage(volume, image)
            else:  # the engine's output has been interpolated twice
                Geometry.setImage(
                    volume, _resampleFrame(frames[index], fixedGrid, read_transform(transformPath))
                )
            Transforms.assignTransform(transform, Transforms.readTransform(transformPath))
            volumes.SetDataNodeAtValue(volume, indexValues[index])
            transforms.SetDataNodeAtValue(transform, indexValues[index])
    rows = Tables.readRows(paths["parameters"], "\t")
    table = Nodes.addNode("vtkMRMLTableNode", _("{name} motion").format(name=sequence.GetName()))
    Nodes.fillTable(
        table, {"frame": np.array(indices)} | {name: Tables.parseColumn(rows, name) for name in rows[0]}
    )
    proxyVolume = _addToBrowser(sequence, volumes, transforms)
    return SequenceResult(volumes, transforms, proxyVolume, finished.result["doubtful_frames"], table)


def _computeCommonGrid(frames: Sequence[slicer.vtkMRMLVolumeNode], fixedGrid: Grid) -> Grid:
    """Return `fixedGrid`, expanded to contain all `frames`. A 4D file has one grid, unlike a sequence."""
    grid = expand_grid(fixedGrid, np.vstack([Geometry.getLocalGrid(node).corners for node in frames]))
    require_within_voxel_limit(grid.shape[::-1], _("The grid that spans all frames"))
    return grid


def _resampleFrame(
    node: slicer.vtkMRMLVolumeNode, grid: Grid, transform: sitk.Transform | None = None
) -> sitk.Image:
    image = Geometry.getLocalImage(node)
    if node.IsA("vtkMRMLLabelMapVolumeNode"):
        return resample_image(image, grid, transform, "nearest", 0)
    return resample_image(image, grid, transform)


def _writeSeries(path: str, frames: Sequence[slicer.vtkMRMLVolumeNode], grid: Grid | None) -> Steps[None]:
    """Write `frames`, one per step, as a 4D NRRD file. With a `grid`, they are resampled onto it."""
    hasOneType = len({node.GetImageData().GetScalarType() for node in frames}) == 1
    with Path(path).open("wb") as file:
        for index, node in enumerate(frames):
            yield
            image = Geometry.getLocalImage(node) if grid is None else _resampleFrame(node, grid)
            image = image if hasOneType else sitk.Cast(image, sitk.sitkFloat32)
            if index == 0:
                file.write(format_nrrd_header(image, len(frames), Timing(), False))
            file.write(sitk.GetArrayViewFromImage(image).data)


def _addToBrowser(
    sequence: slicer.vtkMRMLSequenceNode,
    volumes: slicer.vtkMRMLSequenceNode,
    transforms: slicer.vtkMRMLSequenceNode,
) -> slicer.vtkMRMLScalarVolumeNode:
    """Add both output sequences to the scene and to the browser of `sequence`. Return the volumes' proxy."""
    browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    browser = next((b for b in browsers if b.IsSynchronizedSequenceNode(sequence, True)), None)
    if browser is None:
        browser = Nodes.addNode("vtkMRMLSequenceBrowserNode", f"{sequence.GetName()} browser")
        browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    for output, kind in ((volumes, "registered"), (transforms, "transforms")):
        output.SetName(slicer.mrmlScene.GenerateUniqueName(f"{sequence.GetName()} {kind}"))
        slicer.mrmlScene.AddNode(output)
        browser.AddSynchronizedSequenceNode(output)
    browser.Modified()  # makes the proxies
    inputProxy, proxyVolume = browser.GetProxyNode(sequence), browser.GetProxyNode(volumes)
    Nodes.copyAppearance(inputProxy, proxyVolume)
    proxyVolume.SetAndObserveTransformNodeID(inputProxy.GetTransformNodeID())
    return proxyVolume
