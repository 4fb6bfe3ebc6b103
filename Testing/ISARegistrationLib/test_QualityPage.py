import pytest
import SimpleITK as sitk

from isareg.errors import IsaregError
from ISARegistrationLib.Logic import Logic
from samples import (
    apply_transform,
    create_block_labels,
    create_sinusoidal_transform,
    get_voxels,
    sample_interior_points,
)
from scenes import addKnownResult, addPoints, addSegmentation, addVolume

SUBJECT = create_block_labels()
TRANSFORM = create_sinusoidal_transform(SUBJECT)
TEMPLATE = sitk.Resample(SUBJECT, TRANSFORM, sitk.sitkNearestNeighbor)


@pytest.fixture
def result(scene, tmp_path):  # noqa: ARG001
    return addKnownResult(
        addVolume(TEMPLATE, "../baseline"), addVolume(SUBJECT, "follow-up"), TRANSFORM, tmp_path
    )


def test_the_page_names_the_nodes_and_scores_segments_and_landmarks(result, tmp_path):
    fixed, moving = get_voxels(TEMPLATE), get_voxels(SUBJECT)
    labels = (
        addSegmentation(result.template, **{"<b>Zoë": fixed == 3, "kidney": fixed == 700}),
        addSegmentation(result.subject, **{"Kidney": moving == 700, "<b>Zoë": moving == 3}),
    )
    points = sample_interior_points(TEMPLATE, 3)
    landmarks = addPoints(points, "a"), addPoints(apply_transform(TRANSFORM, points) + 0.71, "b")

    path = Logic().saveQualityPage(result, tmp_path / "page.html", labels, landmarks, wait=True).result

    page = path.read_text("utf-8")
    for expected in ("baseline", "follow-up", "kidney", "&lt;b&gt;Zoë", "1.000", "1.23", "data:image/png"):
        assert expected in page


def test_overlapping_segments_are_rejected(result, tmp_path):
    fixed = get_voxels(TEMPLATE)
    labels = addSegmentation(result.template, "organs", left=fixed == 3, both=fixed > 0)
    with pytest.raises(IsaregError, match="segments of organs overlap"):
        Logic().saveQualityPage(result, tmp_path / "page.html", (labels, labels), wait=True)
    assert not (tmp_path / "page.html").exists()
