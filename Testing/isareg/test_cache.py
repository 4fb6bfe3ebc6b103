"""Memoization by the content of the arguments."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from isareg.cache import memoize, set_cache_capacity
from isareg.data.scan import Scan
from samples import create_noise_image

CAPACITY_BYTES = 1 << 20


@pytest.fixture
def count_calls():
    """A memoized function that returns the number of times its body has run."""
    calls = []
    set_cache_capacity(CAPACITY_BYTES)
    yield memoize(lambda *_args, **_kwargs: calls.append(None) or len(calls))
    set_cache_capacity(0)


def create_scan(name="a.nrrd"):
    image = create_noise_image((6, 7, 8))
    return Scan(name, (image,), sitk.Cast(image, sitk.sitkUInt8))


def test_equal_content_under_another_name_is_a_hit(count_calls):
    for name in ("a.nrrd", "b.nrrd"):
        assert count_calls(create_scan(name), torch.arange(6.0)[::2], scale=np.eye(3).T) == 1


@pytest.mark.parametrize(
    "mutate",
    [
        lambda scan: scan.images[0].SetPixel(7, 6, 5, 12345),
        lambda scan: scan.images[0].SetSpacing((1, 2, 3.5)),
        lambda scan: scan.images[0].SetOrigin((0, 0, 1e-9)),
        lambda scan: scan.images[0].SetDirection((0, 1, 0, 1, 0, 0, 0, 0, 1)),
        lambda scan: scan.images[0].SetMetaData("intent_code", "1002"),
        lambda scan: scan.mask.SetPixel(0, 0, 0, scan.mask[0, 0, 0] ^ 1),
    ],
)
def test_a_scan_that_is_modified_in_place_is_a_miss(count_calls, mutate):
    scan = create_scan()
    count_calls(scan)
    mutate(scan)
    assert count_calls(scan) == 2


def test_the_same_bytes_with_another_type_shape_or_order_are_a_miss(count_calls):
    array = np.arange(16, dtype=np.int32).reshape(4, 4)
    variants = [array, array.T, array.ravel(), array.view(np.float32), torch.from_numpy(array), [array]]
    assert [count_calls(variant) for variant in variants * 2] == [1, 2, 3, 4, 5, 6] * 2


@pytest.mark.usefixtures("count_calls")
def test_modifying_a_result_does_not_affect_later_calls_or_other_functions():
    create_zeros, create_ones = memoize(torch.zeros), memoize(torch.ones)
    for _ in range(3):
        assert create_zeros(2).add_(5).tolist() == [5, 5]
    assert create_ones(2).tolist() == [1, 1]


def test_the_least_recently_used_entry_is_evicted(count_calls):
    a, b, c = (np.full(int(0.4 * CAPACITY_BYTES), value, np.uint8) for value in range(3))
    assert [count_calls(array) for array in (a, b, a, c, a, b)] == [1, 2, 1, 3, 1, 4]


def test_an_oversized_argument_is_not_cached_and_evicts_nothing(count_calls):
    large = np.zeros(CAPACITY_BYTES, np.uint8)
    assert [count_calls(value) for value in (0, large, large, 0)] == [1, 2, 3, 1]


def test_a_capacity_of_zero_empties_and_disables_the_cache(count_calls):
    count_calls()
    set_cache_capacity(0)
    assert [count_calls(), count_calls()] == [2, 3]
    set_cache_capacity(CAPACITY_BYTES)
    assert count_calls() == 4
