import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.data.mapping import Field, Mapping
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Geometry, Transforms
from samples import (
    apply_transform,
    create_block_labels,
    create_oblique_image,
    create_sinusoidal_transform,
    sample_interior_points,
    write_file,
)
from scenes import RAS, addKnownResult, addLinear, addThinPlate, addVolume, mapPoints

pytestmark = pytest.mark.usefixtures("scene")


def createRoughMapping(seed, isInverse=False):
    """A field that changes by a third of a voxel from node to node, on a random oblique grid."""
    random = np.random.default_rng(seed)
    spacing = random.uniform(0.5, 3, 3) * 10.0 ** random.integers(-2, 1)
    image = create_oblique_image(
        np.zeros((9, 11, 13)), spacing, random.uniform(-3, 3, 3), random.uniform(-500, 500, 3)
    )
    grid = Grid.from_image(image)
    if seed % 2:
        grid = grid.get_sublattice((8, 0, 0), (-1, 1, 1), grid.shape)  # left-handed
    matrix = np.eye(4)
    matrix[:3, :3] += random.normal(0, 0.05, (3, 3))
    matrix[:3, 3] = grid.centre - matrix[:3, :3] @ grid.centre
    field = Field(random.normal(0, spacing.min() / 3, (*grid.shape, 3)), grid)
    return Mapping(matrix, field, isInverse).to_transform(), sample_interior_points(image, 200), spacing.min()


def loadTransform(transform, directory):
    return Logic().loadTransform(write_file(transform, directory / "loaded.h5"))


@pytest.mark.parametrize("seed", range(12))
def test_slicer_and_itk_agree_on_random_oblique_grids(seed, tmp_path):
    transform, points, voxel = createRoughMapping(seed, isInverse=seed % 3 == 0)
    difference = mapPoints(loadTransform(transform, tmp_path), points) - apply_transform(transform, points)
    assert np.abs(difference).max() < 0.001 * voxel


@pytest.mark.parametrize("kind", ["rigid", "field", "chain", "spline"])
def test_reading_a_file_equals_slicers_own_reader(kind, tmp_path):
    chain, points, voxel = createRoughMapping(1)
    spline = sitk.BSplineTransformInitializer(chain.GetNthTransform(1).GetDisplacementField(), (2, 2, 2))
    spline.SetParameters(np.random.default_rng(0).normal(0, voxel, spline.GetNumberOfParameters()))
    transforms = {
        "rigid": sitk.Euler3DTransform((5, 6, 7), 0.1, 0.2, 0.3, (1, 2, 3)),
        "field": chain.GetNthTransform(1),
        "chain": chain,
        "spline": spline,
    }
    path = str(write_file(transforms[kind], tmp_path / "transform.h5"))
    expected, actual = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformNode()
    storage = slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(path)
    assert storage.ReadData(expected)
    Transforms.assignTransform(expected, expected.GetTransformFromParent())
    Transforms.assignTransform(actual, Transforms.readTransform(path))
    assert actual.GetTransformFromParent().GetClassName() == expected.GetTransformFromParent().GetClassName()
    assert np.abs(mapPoints(actual, points) - points).max() > 0.1 * voxel
    np.testing.assert_allclose(mapPoints(actual, points), mapPoints(expected, points), rtol=0, atol=1e-8)


def test_they_still_agree_in_a_scene_that_was_reopened(scene, tmp_path):
    transform, points, voxel = createRoughMapping(0)
    loadTransform(transform, tmp_path)
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)

    def computeError():
        node = scene.GetFirstNodeByName("loaded")
        return np.abs(mapPoints(node, points) - apply_transform(transform, points)).max() / voxel

    assert computeError() > 0.1, "Slicer no longer reads fields as cubic"
    Transforms.restoreInterpolation()
    assert computeError() < 0.001


def test_a_result_is_converted_back_unchanged_and_keeps_its_save_path(tmp_path):
    transform, points, _ = createRoughMapping(1)
    node = loadTransform(transform, tmp_path)
    converted = Transforms.convertToItk(
        node.GetTransformFromParent(), Grid.from_image(create_block_labels()), ""
    )
    np.testing.assert_allclose(
        apply_transform(converted, points), apply_transform(transform, points), atol=1e-5
    )
    assert node.GetStorageNode() is None


def test_the_linear_part_after_the_nonlinear_part_is_the_whole(tmp_path):
    image = create_block_labels()
    volume, points = addVolume(image), sample_interior_points(image)
    whole = addKnownResult(
        volume, volume, create_sinusoidal_transform(image), tmp_path
    ).transform.GetTransformFromParent()
    warped = Geometry.transformPoints(Transforms.getNonlinearPart(whole), points)
    assert 0.5 < np.abs(warped - points).max() <= 1.5
    both = Geometry.transformPoints(Transforms.getLinearPart(whole), warped)
    np.testing.assert_allclose(both, Geometry.transformPoints(whole, points), atol=1e-6)


@pytest.mark.parametrize("isWarped", [False, True])
def test_a_chained_initial_transform_is_handed_over_whole(isWarped):
    image = create_block_labels()
    volume, points = addVolume(image), sample_interior_points(image)
    inner = addThinPlate(volume) if isWarped else addLinear((1, 2, 3), 20)
    inner.SetAndObserveTransformNodeID(addLinear((4, -3, 2), 5).GetID())
    volume.SetAndObserveTransformNodeID(inner.GetID())
    expected = np.zeros_like(points)
    for point, found in zip(points, expected, strict=True):
        slicer.vtkMRMLTransformableNode.TransformPointFromWorld(volume, point * RAS, found)
    transform = Transforms.convertToItk(
        Transforms.getTransformFromWorld(inner), Grid.from_image(image), "inner"
    )
    np.testing.assert_allclose(apply_transform(transform, points), expected * RAS, atol=0.05)


def test_an_inverted_field_that_folds_is_rejected_by_name(tmp_path):
    image = create_block_labels()
    node = loadTransform(create_sinusoidal_transform(image, size=20), tmp_path)
    node.Inverse()
    with pytest.raises(IsaregError, match="folded cannot be inverted"):
        Transforms.convertToItk(node.GetTransformFromParent(), Grid.from_image(image), "folded")


def test_a_singular_or_missing_transform_file_adds_no_node(scene, tmp_path):
    singular = write_file(sitk.AffineTransform([1, 0, 0, 0, 1, 0, 0, 0, 0], (0, 0, 0)), tmp_path / "flat.tfm")
    for path in (singular, tmp_path / "absent.h5"):
        with pytest.raises(IsaregError, match=path.name):
            Logic().loadTransform(path)
    assert not scene.GetNumberOfNodesByClass("vtkMRMLTransformNode")
