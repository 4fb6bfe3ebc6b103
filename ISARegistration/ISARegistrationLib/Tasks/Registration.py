"""The task that registers one pair."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import SimpleITK as sitk
import slicer
import vtk

from isareg.data.grid import Grid
from isareg.io.images import read_volume
from isareg.io.paths import FilePath
from isareg.io.transforms import read_transform
from isareg.report import Report
from isareg.spatial.resampling import resample_image
from ISARegistrationLib.Display import Matches, Overlays
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, ModelNodes, Nodes, Ownership, Transforms
from ISARegistrationLib.Scene.GuideRecord import GuideRecord
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Request import Request
from ISARegistrationLib.Translation import _

_MAP_FACTORIES = {
    "jacobian": Overlays.addJacobianMap,
    "displacement": Overlays.addDisplacementMap,
    "mismatch": Overlays.addMismatchMap,
    "uncertainty": Overlays.addUncertaintyMap,
}
_TRANSFORM_NAMES = ("transform", "inverse")


def registerPair(job: Job, request: Request, onPreview: Callable[[str], None] | None = None) -> Steps[Result]:
    """Run `isareg register` or `refine`. `onPreview` receives the path of the transform after each level."""
    guides = yield from request.guides.exportFiles(job)
    settings = request.describeSettings() | guides.settings
    record = guides.record.mergeWith(GuideRecord.readFromNode(request.startTransform))
    arguments = [*(yield from request.exportInputs(job)), *guides.arguments]
    names = ["output", "transform", *request.extraOutputs, *(["inverse"] if request.outputInverse else [])]
    paths = {name: getOutputPath(job, name) for name in names}
    paths["matches"] = job.getPath("matches.csv")
    if "inverse" in paths:  # the full report computes the inverse
        paths["report"] = job.getPath("report.json")
    if request.model is None:
        paths["save-model"] = job.getPath("learned.npz")
    if onPreview:
        arguments.append(f"--previews={job.directory}")
    arguments += [f"--{flag}={path}" for flag, path in paths.items()]
    command = "refine" if request.refinedResult else "register"
    finished = yield from job.run(command, *arguments, onPreview=onPreview)
    outputs = yield from Outputs(paths).readFiles(job, request.subject)
    result = outputs.addToScene(request, Report.from_dict(finished.result), settings)
    record.writeToNode(result.transform)
    return result


def getOutputPath(job: Job, name: str) -> str:
    """Return the path for the volume or transform that the engine's flag `name` writes."""
    return job.getPath(f"{name}.h5" if name in _TRANSFORM_NAMES else f"{name}.nrrd")


def readRegisteredImage(
    path: FilePath, transformPath: FilePath, subject: slicer.vtkMRMLVolumeNode | None
) -> sitk.Image:
    """Read the registered volume at `path`.

    If `subject` is a label map node, which its exported file does not record, it is resampled again onto
    that volume's grid by nearest-neighbour interpolation.
    """
    image = read_volume(path)
    if subject is None or not subject.IsA("vtkMRMLLabelMapVolumeNode"):
        return image
    transform = read_transform(transformPath)
    return resample_image(Geometry.getWorldImage(subject), Grid.from_image(image), transform, "nearest", 0)


class Outputs:
    """A registration's output files. `paths` is keyed by flag."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = paths
        self._images: dict[str, sitk.Image] = {}
        self._transforms: dict[str, vtk.vtkAbstractTransform] = {}

    def readFiles(self, job: Job, subject: slicer.vtkMRMLVolumeNode | None = None) -> Steps[Outputs]:
        """Read one file per step, without modifying the scene."""
        job.stage = _("Loading the result")
        for name, path in self._paths.items():
            yield
            if name == "output":
                self._images[name] = readRegisteredImage(path, self._paths["transform"], subject)
            elif name in _MAP_FACTORIES:
                self._images[name] = read_volume(path)
            elif name in _TRANSFORM_NAMES:
                self._transforms[name] = Transforms.readTransform(path)
        yield
        return self

    def addToScene(
        self, request: Request, report: Report, settings: Mapping[str, str] | None = None
    ) -> Result:
        """Fill the output nodes of `request`, and put the nodes that are created into one folder.

        It needs the files "output" and "transform".
        """
        previous = Result.fromTransform(request.outputTransform)
        staleNodes = [
            node
            for node in (Ownership.getOwnedNodes(previous) if previous else ())
            if previous and node in (previous.inverse, *previous.detailNodes)
        ]
        for other in Result.getAll():
            other.releaseNodes(request.outputs)
        Ownership.removeUnusedNodes([node for node in staleNodes if node not in request.outputs])

        result = self._addMainNodes(request)
        name, paths = result.transform.GetName(), self._paths
        self.addExtraNodes(result, request.outputInverse)
        if "matches" in paths:
            grid = Geometry.getLocalGrid(request.template)
            result.matches = Matches.loadMatches(
                paths["matches"], f"{name} matches", self._transforms["transform"], grid
            )
        learnedModel = (
            ModelNodes.loadModel(paths["save-model"], f"{name} model") if "save-model" in paths else None
        )
        result.model = request.model or learnedModel
        result.setReport(report, settings)
        nodes = (result.volume, result.transform, result.inverse, *result.detailNodes, learnedModel)
        Ownership.createResultFolder(name, [node for node in nodes if node and node not in request.outputs])
        return result

    def addExtraNodes(
        self, result: Result, inverseNode: slicer.vtkMRMLTransformNode | None = None
    ) -> list[slicer.vtkMRMLNode]:
        """Give `result` the maps and the inverse that were read, and return their nodes."""
        nodes = []
        for kind in filter(self._images.__contains__, _MAP_FACTORIES):
            name = f"{result.transform.GetName()} {kind.capitalize()}"
            nodes.append(_MAP_FACTORIES[kind](name, self._images[kind]))
            result.stampMap(nodes[-1])
            setattr(result, kind, nodes[-1])
        if "inverse" in self._transforms:
            name = f"{result.template.GetName()} to {result.subject.GetName()}"
            result.inverse = inverseNode or Nodes.addNode("vtkMRMLTransformNode", name)
            Transforms.assignTransform(result.inverse, self._transforms["inverse"])
            reverse = Result(result.inverse)
            reverse.template, reverse.subject = result.subject, result.template
            nodes.append(result.inverse)
        return nodes

    def _addMainNodes(self, request: Request) -> Result:
        templateName, subjectName = request.template.GetName(), request.subject.GetName()
        name = f"{subjectName} to {templateName}{' refined' if request.refinedResult else ''}"
        result = Result(request.outputTransform or Nodes.addNode("vtkMRMLTransformNode", name))
        result.previousTransform = request.refinedResult and request.refinedResult.transform
        result.template, result.subject = request.template, request.subject
        Transforms.assignTransform(result.transform, self._transforms["transform"])

        result.volume = request.outputVolume or Nodes.addNode(
            request.subject.GetClassName(),
            f"{subjectName} {'refined' if request.refinedResult else 'registered'}",
        )
        result.volume.SetAndObserveTransformNodeID(None)
        Nodes.copyAppearance(request.subject, result.volume)
        Geometry.setImage(result.volume, self._images["output"])
        return result
