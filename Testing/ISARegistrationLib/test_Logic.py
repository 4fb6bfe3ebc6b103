"""Invalid arguments raise IsaregError, which names the cause, before any job starts."""

import pytest

from isareg import IsaregError
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene import Keys
from ISARegistrationLib.Tasks.Guides import Guides
from samples import create_block_labels, create_sinusoidal_transform
from scenes import addKnownResult, addNode, addPoints, addVolume

IMAGE = create_block_labels()
INVALID_CALLS = {
    "not a str": lambda r: Logic().register("template.nrrd", r.subject),
    "not a vtkMRMLSegmentationNode": lambda r: Logic().register(r.template, addNode("Segmentation")),
    "Unknown setting presett": lambda r: Logic().register(r.template, r.subject, presett="fast"),
    "smoothness must be a number": lambda r: Logic().register(r.template, r.subject, smoothness="high"),
    "outputTransform must be": lambda r: Logic().register(r.template, r.subject, None, r.volume),
    "subjectMask must be": lambda r: Logic().register(r.template, r.subject, subjectMask="mask.nrrd"),
    "must be lists of volumes": lambda r: Logic().register(r.template, r.subject, subjectContrasts=r.volume),
    "model must be": lambda r: Logic().features(r.template, r.subject, "model.npz"),
    "node must be": lambda r: Logic().carry(r, r.table),
    "labels must be a pair": lambda r: Logic().evaluate(r, r.volume),
    "landmarks must be a vtkMRML": lambda r: Logic().evaluate(r, landmarks=(r.volume, r.volume)),
    "for both volumes": lambda r: Logic().evaluate(r, (r.template, r.subject), (addPoints([]), None)),
    "guides must be a Guides": lambda r: Logic().refine(r, (r.template, r.subject)),
    "points must be a vtkMRML": lambda r: Logic().refine(r, Guides((r.template, r.subject))),
    "guides for both volumes": lambda r: Logic().refine(r, Guides((addPoints([]), None))),
    "Add a pair of points": lambda r: Logic().refine(r, Guides()),
    "was not refined": lambda r: Logic().undoRefinement(r),
    "must be a list of inverse": lambda r: Logic().addExtraOutputs(r, "inverse"),
    "must be a Cohort": lambda r: Logic().train([r.subject]),
    "paths must be lists": lambda _: Logic().buildTemplate(Cohort(paths="scans")),
    "sequence must be": lambda r: Logic().registerSequence(r.subject),
}


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    return addKnownResult(addVolume(IMAGE), addVolume(IMAGE), create_sinusoidal_transform(IMAGE), tmp_path)


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_an_invalid_argument_is_named(result, message):
    with pytest.raises(IsaregError, match=message):
        INVALID_CALLS[message](result)
    assert not Job.running


def test_a_corrupt_stored_report_is_named(result):
    result.transform.SetAttribute(Keys.REPORT_ATTRIBUTE, "{")
    with pytest.raises(IsaregError, match=r"known: .*report"):
        result.report.summary()
