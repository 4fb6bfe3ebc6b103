"""The operations on one pair of volumes: registration, refinement, matching and feature maps."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import slicer

from isareg.errors import IsaregError
from isareg.options import Options
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.LivePreview import LivePreview
from ISARegistrationLib.Logic.JobRunner import JobRunner
from ISARegistrationLib.Logic.Settings import createOptions, createRequest
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, ModelNodes, Ownership
from ISARegistrationLib.Scene.GuidePoints import GuidePoints, PairStatus
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import getModelError, getPairError, raiseIfInvalid
from ISARegistrationLib.Tasks import (
    Evaluation,
    Features,
    Proposals,
    Registration,
)
from ISARegistrationLib.Tasks.Guides import Guides
from ISARegistrationLib.Tasks.Request import Request
from ISARegistrationLib.Translation import _


class PairLogic(JobRunner):
    def register(
        self,
        template: slicer.vtkMRMLScalarVolumeNode,
        subject: slicer.vtkMRMLScalarVolumeNode,
        outputVolume: slicer.vtkMRMLScalarVolumeNode | None = None,
        outputTransform: slicer.vtkMRMLTransformNode | None = None,
        wait: bool = False,
        *,
        show: bool = True,
        **settings: Any,
    ) -> Job:
        """Register `subject` to `template`. The job's result is a Result.

        `settings` are further fields of Request and of `isareg.Options`. With `show`, the slice views follow
        the run and then show its result.
        """
        outputs = {"outputVolume": outputVolume, "outputTransform": outputTransform}
        return self.runRequest(createRequest(template, subject, **outputs, **settings), wait, show)

    def refine(
        self, result: Result, guides: Guides, wait: bool = False, *, show: bool = True, **settings: Any
    ) -> Job:
        """Correct `result` so that it follows `guides`. The job's result is a new Result.

        `settings` are as for `register`. The model defaults to that of `result`.
        """
        raiseIfInvalid(Evaluation.getRegisteredPairError(result))
        request = createRequest(result.template, result.subject, guides=guides, **settings)
        return self.runRequest(replace(request, refinedResult=result), wait, show)

    def undoRefinement(self, result: Result) -> Result:
        """Remove the refined `result`, and show and return the result that it started from."""
        previous = Result.fromTransform(result.previousTransform)
        if previous is None:
            raise IsaregError(_("This result was not refined from one that is still in the scene."))
        self.showResult(previous)
        self.removeResult(result)
        return previous

    def runRequest(
        self,
        request: Request,
        wait: bool = False,
        show: bool = True,
        onPreview: Callable[[slicer.vtkMRMLTransformNode], None] | None = None,
    ) -> Job:
        """Like `register`. With `show`, `onPreview` receives the preview transform after each level."""

        def registerWithPreview(job: Job) -> Steps[Result]:
            with LivePreview(request.template, request.subject, onPreview) as preview:
                result = yield from Registration.registerPair(job, request, preview.showTransform)
                self.showResult(result)
            return result

        raiseIfInvalid(request.getValidationError())
        if request.refinedResult and request.model is None:
            model = ModelNodes.selectModel(request.refinedResult.model, 1 + len(request.templateContrasts))
            request = replace(request, model=model)
        task = registerWithPreview if show else partial(Registration.registerPair, request=request)
        return self.startJob(task, [*request.inputs, *request.outputs, request.model], wait)

    def proposePartners(
        self,
        template: slicer.vtkMRMLScalarVolumeNode,
        subject: slicer.vtkMRMLScalarVolumeNode,
        points: Evaluation.NodePair,
        result: Result | None = None,
        model: slicer.vtkMRMLTextNode | None = None,
        device: str = Options.device,
        wait: bool = False,
    ) -> Job:
        """Propose a partner for each template point of `points` that has no accepted one.

        The search is around where `result` maps the point. The job's result is a list of Proposal.
        """
        raiseIfInvalid(
            getPairError(template, subject)
            or getModelError(model)
            or Evaluation.getAnnotationTypeError((None, None), points, "points")
            or ("" if all(points) else _("Select guides for both volumes, or for neither."))
            or (Evaluation.getRegisteredPairError(result) if result else "")
        )
        guidePoints = GuidePoints(*points)
        positions = [p.templatePoint for p in guidePoints.getPairs() if p.status is not PairStatus.ACCEPTED]
        positions = list(itertools.compress(positions, Geometry.containsPoints(template, positions)))
        raiseIfInvalid("" if positions else _("No point inside the template lacks a partner."))
        task = partial(
            Proposals.proposePartners,
            volumes=(template, subject),
            guidePoints=guidePoints,
            points=positions,
            result=result,
            model=model,
            device=createOptions(device=device).device,
        )
        return self.startJob(task, [template, subject, *points, model, result and result.transform], wait)

    def features(
        self,
        template: slicer.vtkMRMLScalarVolumeNode,
        subject: slicer.vtkMRMLScalarVolumeNode,
        model: slicer.vtkMRMLTextNode | None = None,
        device: str = Options.device,
        wait: bool = False,
        *,
        maxVoxelCount: int | None = None,
    ) -> Job:
        """Compute the feature maps of both volumes. The job's result is a PairFeatures.

        `maxVoxelCount` replaces the engine's limit on the size of each map.
        """
        raiseIfInvalid(getPairError(template, subject) or getModelError(model))
        device = createOptions(device=device).device
        task = partial(
            Features.computeFeatures,
            template=template,
            subject=subject,
            model=model,
            device=device,
            maxVoxelCount=maxVoxelCount,
        )
        return self.startJob(task, [template, subject, model], wait)

    def showResult(self, result: Result) -> None:
        """Show the registered volume of `result` over its template, in the user's layout.

        The layouts for placing guides stay, because they show the result too.
        """
        if Views.getCurrentLayout() not in Views.GUIDE_LAYOUTS:
            Views.leaveLayout()
        Views.showInUserViews(result.template, result.volume, 0.5)

    def removeResult(self, result: Result) -> None:
        """Remove `result` with the nodes that its run created, except those that are in use elsewhere."""
        Ownership.removeResult(result)
