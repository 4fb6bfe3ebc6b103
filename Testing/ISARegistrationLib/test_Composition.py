import numpy as np
import pytest

from isareg.errors import IsaregError
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Tasks.Composition import Inverse
from samples import create_block_labels, create_sinusoidal_transform, sample_interior_points
from scenes import addKnownResult, addLinear, addThinPlate, addVolume, mapPoints

pytestmark = pytest.mark.usefixtures("scene")

IMAGE = create_block_labels()
POINTS = sample_interior_points(IMAGE, 20)


def test_a_chain_moves_data_as_slicers_own_hierarchy_does(tmp_path):
    volume = addVolume(IMAGE)
    first = addKnownResult(volume, volume, create_sinusoidal_transform(IMAGE), tmp_path).transform
    second, parent = addLinear((2, -1, 1), 1), addLinear((0, 1, 0), -2)
    second.SetAndObserveTransformNodeID(parent.GetID())

    composed = Logic().compose([first, second], wait=True).result

    expected = mapPoints(first, mapPoints(second, mapPoints(parent, POINTS)))
    np.testing.assert_allclose(mapPoints(composed, POINTS), expected, atol=1e-4)
    inverse = Logic().compose([Inverse(composed)], wait=True).result
    np.testing.assert_allclose(mapPoints(inverse, expected), POINTS, atol=0.1)


def test_linear_transforms_stay_linear():
    first, second = addLinear((5, 0, 1), 20, "a"), addLinear((0, 3, 0), -40, "b")

    composed = Logic().compose([Inverse(first), second], wait=True).result

    assert composed.IsLinear()
    assert composed.GetName() == "inverse of a then b"
    np.testing.assert_allclose(
        mapPoints(first, mapPoints(composed, POINTS)), mapPoints(second, POINTS), atol=1e-5
    )


def test_a_spline_is_sampled_on_the_reference():
    volume = addVolume(IMAGE)
    spline, linear = addThinPlate(volume), addLinear((1, 2, 0))
    with pytest.raises(IsaregError, match="thin plate must be sampled"):
        Logic().compose([Inverse(spline), linear])

    composed = Logic().compose([Inverse(spline), linear], volume, wait=True).result

    np.testing.assert_allclose(
        mapPoints(spline, mapPoints(composed, POINTS)), mapPoints(linear, POINTS), atol=0.1
    )


def test_a_parent_is_not_applied_twice():
    child, parent = addLinear(name="child"), addLinear(name="parent")
    child.SetAndObserveTransformNodeID(parent.GetID())
    with pytest.raises(IsaregError, match="child is under parent"):
        Logic().compose([child, parent])
