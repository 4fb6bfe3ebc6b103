"""Through the logic and the real engine."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.io.models import read_model
from ISARegistrationLib import Example
from ISARegistrationLib.Labels import Mask
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry, ModelNodes, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Request import Request
from samples import (
    assert_same_volume,
    create_noise_image,
    create_oblique_image,
    get_voxels,
    run_command,
    write_file,
)
from scenes import (
    addLinear,
    addNode,
    addSegmentation,
    addThinPlate,
    addVolume,
    getNodeIds,
    getTableRows,
    getVoxels,
    mapPoints,
    pollUntil,
)


@pytest.fixture
def brain(scene):
    image = Geometry.getWorldImage(Example.load(size=40)[0][0])
    scene.Clear(False)
    return image


def getForegroundPoints(image):
    return Grid.from_image(image).to_points(np.argwhere(get_voxels(image) > 300)[::40])


def test_tiny_oblique_doubles_register_as_seen_and_the_result_survives_saving(
    scene, redView, brain, tmp_path
):
    image = create_oblique_image(get_voxels(brain) / 1e6, spacing=(0.08, 0.08, 0.1), origin=(3, 1, -2))
    template, subject = addVolume(image, 'tête "1"'), addVolume(image, "頭; 100%")
    subject.AddDefaultStorageNode(str(tmp_path / "mine.nrrd"))
    parent = addLinear((4, -3, 2), 100)
    subject.SetAndObserveTransformNodeID(parent.GetID())

    job = Logic().register(template, subject, wait=True)

    result, points = (
        job.result,
        getForegroundPoints(create_oblique_image(get_voxels(brain), (0.08, 0.08, 0.1), origin=(3, 1, -2))),
    )
    truth = Geometry.transformPoints(parent.GetTransformToParent(), points)
    mapped = mapPoints(result.transform, points)
    assert np.linalg.norm(mapped - truth, axis=1).mean() < 0.04
    assert np.linalg.norm(mapPoints(result.inverse, mapped) - points, axis=1).mean() < 0.008
    assert np.median(getVoxels(result.jacobian)) == pytest.approx(1, abs=0.05)
    assert getVoxels(result.volume).dtype == np.float64
    assert np.corrcoef(getVoxels(result.volume).ravel(), get_voxels(image).ravel())[0, 1] > 0.98
    assert (redView.GetBackgroundVolumeID(), redView.GetForegroundVolumeID()) == (
        template.GetID(),
        result.volume.GetID(),
    )
    assert subject.GetParentTransformNode() is parent
    assert subject.GetStorageNode().GetFileName() == str(tmp_path / "mine.nrrd")
    assert_same_volume(Geometry.getWorldImage(template), image)
    assert not job.directory.exists()

    rows, report, model = getTableRows(result.table), result.report, result.model.GetText()
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    Transforms.restoreInterpolation()
    (reopened,) = Result.getAll()
    assert (getTableRows(reopened.table), reopened.report, reopened.model.GetText()) == (rows, report, model)
    assert reopened.subject.GetName() == "頭; 100%"
    np.testing.assert_allclose(mapPoints(reopened.transform, points), mapped, atol=1e-5)


def test_masks_a_thin_plate_start_and_given_outputs_reach_the_engine(scene, brain):
    """The subject is 400 mm away and no linear stage runs, so only the initial transform can find it."""
    template, warped = addVolume(brain), addVolume(brain)
    start = addThinPlate(template, 8.0)
    start.SetAndObserveTransformNodeID(addLinear((400, 0, 0), 60).GetID())
    warped.SetAndObserveTransformNodeID(start.GetID())
    points, image = getForegroundPoints(brain), Geometry.getWorldImage(warped)
    expected = Geometry.transformPoints(Geometry.getTransformToWorld(warped), points)
    scene.RemoveNode(warped)
    grid = Grid.from_image(image)
    lesion = np.zeros(grid.shape, bool)
    lesion[
        tuple(slice(index - 3, index + 3) for index in grid.to_indices(expected.mean(axis=0)).astype(int))
    ] = True
    subject = addVolume(grid.to_image(np.where(lesion, 900, get_voxels(image)).astype(np.int16)))
    initial = addNode("Transform", "start")
    initial.SetAndObserveTransformFromParent(start.GetTransformToParent())
    chain = addLinear((400, 0, 0), 60)
    chain.Inverse()
    chain.SetAndObserveTransformNodeID(initial.GetID())
    volume, transform = addNode("ScalarVolume"), addNode("Transform")
    transformCount = scene.GetNumberOfNodesByClass("vtkMRMLTransformNode")
    mask = Mask(addSegmentation(subject, lesion=lesion), "lesion", excluded=True)
    settings = {"subjectMask": mask, "initialTransform": chain, "stages": ("deformable",), "show": False}

    result = Logic().register(template, subject, volume, transform, True, **settings).result

    assert (result.volume, result.transform) == (volume, transform)
    assert scene.GetNumberOfNodesByClass("vtkMRMLTransformNode") == transformCount + 1
    assert np.linalg.norm(mapPoints(transform, points) - expected, axis=1).mean() < brain.GetSpacing()[0] / 2
    assert result.settings == {
        "Preset": "default",
        "Stages": "deformable",
        "Contrast": "auto",
        "Regularization": "auto",
        "Smoothness": "1",
        "Subject mask": "all but lesion",
        "Initial transform": chain.GetName(),
    }


def test_the_before_column_does_not_depend_on_the_initial_transform(brain):
    template, subject = addVolume(brain), addVolume(brain)
    subject.SetAndObserveTransformNodeID(addLinear((20, 0, 0)).GetID())
    plain = Logic().register(template, subject, wait=True, preset="fast", stages=("rigid",)).result
    settings = {"initialTransform": addLinear((-20, 0, 0)), "model": plain.model, "stages": ("rigid",)}
    started = Logic().register(template, subject, wait=True, preset="fast", **settings).result
    assert started.report.similarity_before == pytest.approx(plain.report.similarity_before, abs=0.02)


def test_a_label_map_subject_is_not_blended(brain):
    labels = sitk.Cast(brain / 100, sitk.sitkInt16) * 10
    template, subject = addVolume(labels), addVolume(labels, kind="LabelMapVolume")
    subject.SetAndObserveTransformNodeID(addLinear((3, 2, 1), 10).GetID())
    Geometry.setImage(template, sitk.SmoothingRecursiveGaussian(labels, 3.0))
    volume = Logic().register(template, subject, wait=True, preset="fast", stages=("rigid",)).result.volume
    assert volume.IsA("vtkMRMLLabelMapVolumeNode")
    assert set(np.unique(getVoxels(volume))) <= set(np.unique(get_voxels(labels)))


def test_the_preview_shows_the_deformable_levels(redView):  # noqa: ARG001
    (template, _), (subject, _) = Example.load(size=40)
    points, displacements = getForegroundPoints(Geometry.getWorldImage(template)), []

    def recordPreview(transform):
        warp = Transforms.getNonlinearPart(transform.GetTransformFromParent())
        displacements.append(np.abs(Geometry.transformPoints(warp, points) - points).max())

    job = Logic().runRequest(Request(template, subject), onPreview=recordPreview)
    pollUntil(job, lambda: max(displacements, default=0) > 1)
    job.cancel()


def test_a_single_slice_with_a_mask_of_everything(scene):  # noqa: ARG001
    image = Geometry.getWorldImage(Example.load(size=64)[0][0])[:, :, 32:33]
    template, subject = addVolume(image), addVolume(image)
    subject.SetOrigin(np.add(subject.GetOrigin(), (9, -6, 0)))
    everything = addVolume(image >= -1, kind="LabelMapVolume")
    result = Logic().register(template, subject, wait=True, templateMask=everything).result
    points = getForegroundPoints(image)
    assert np.linalg.norm(mapPoints(result.transform, points) - points - (-9, 6, 0), axis=1).mean() < 1.5
    assert getVoxels(result.volume).shape == (1, 64, 64)


def test_a_second_contrast_gets_a_network_of_its_own(brain, tmp_path):
    first, second = addVolume(brain), addVolume(sitk.Abs(brain - 350))
    contrasts = {"templateContrasts": [second], "subjectContrasts": [second]}
    result = Logic().register(first, first, wait=True, stages=("rigid",), **contrasts).result
    assert len(read_model(ModelNodes.writeModel(result.model, str(tmp_path / "model.npz"))).networks) == 2
    assert "for both volumes" in Request(first, first, templateContrasts=[second]).getValidationError()


def test_cancelling_after_a_level_leaves_the_scene_and_views_as_they_were(redView, brain):
    template, subject = addVolume(brain), addVolume(brain)
    redView.SetBackgroundVolumeID(subject.GetID())
    before, levels = getNodeIds(), []
    job = Logic().runRequest(Request(template, subject), onPreview=levels.append)
    pollUntil(job, lambda: levels)
    assert slicer.mrmlScene.GetNodeByID(redView.GetForegroundVolumeID()).GetParentTransformNode() is levels[0]
    job.cancel()
    assert getNodeIds() == before
    assert (redView.GetBackgroundVolumeID(), redView.GetForegroundVolumeID()) == (subject.GetID(), None)


def test_a_refusal_has_the_command_lines_words_with_the_nodes_name(scene, tmp_path):
    colour = sitk.Compose([create_noise_image(dtype=np.uint8)] * 3)
    path = write_file(colour, tmp_path / "photo.nrrd")
    expected = run_command("register", path, path)[-1].message.replace(str(path), "photo")
    photo = addVolume(colour, "photo", "VectorVolume")
    before = scene.GetNumberOfNodes()
    with pytest.raises(IsaregError) as error:
        Logic().register(photo, photo, wait=True)
    assert str(error.value) == expected
    assert scene.GetNumberOfNodes() == before


@pytest.mark.usefixtures("scene")
def test_an_empty_mask_and_a_damaged_model_are_named():
    volume = addVolume(create_noise_image())
    with pytest.raises(IsaregError, match=r"^nothing yet: every voxel is 0"):
        Logic().register(volume, volume, wait=True, templateMask=addNode("Segmentation", "nothing yet"))
    corruptModel = addNode("Text", "torn")
    corruptModel.SetText("UEsD")
    with pytest.raises(IsaregError, match=r"^torn: not an isareg model"):
        Logic().register(volume, volume, wait=True, model=corruptModel)


@pytest.mark.usefixtures("scene")
def test_no_output_may_change_an_input():
    template, subject, parent = (
        addVolume(create_noise_image(), "atlas"),
        addVolume(create_noise_image()),
        addLinear(name="by hand"),
    )
    subject.SetAndObserveTransformNodeID(parent.GetID())
    other = addLinear()
    assert Request(template, subject).getValidationError() == ""
    assert "atlas is an input" in Request(template, subject, outputVolume=template).getValidationError()
    assert "by hand moves an input" in Request(template, subject, outputTransform=parent).getValidationError()
    assert (
        "is an input"
        in Request(template, subject, outputInverse=other, initialTransform=other).getValidationError()
    )
    assert (
        "different"
        in Request(template, subject, outputTransform=other, outputInverse=other).getValidationError()
    )
    assert "hollow has no voxels" in Request(template, addNode("ScalarVolume", "hollow")).getValidationError()
