"""Conversions between NumPy and torch."""

import numpy as np

from isareg.core.runtime.tensors import to_array, to_tensor
from phantoms import CPU


def test_arrays_of_any_layout_are_converted():
    array = np.arange(24).reshape(1, 4, 6)[::-1, ::-1].transpose(0, 2, 1)
    array.flags.writeable = False
    np.testing.assert_array_equal(to_array(to_tensor(array, CPU)), array)
    np.testing.assert_array_equal(to_array(to_tensor(array, CPU) > 5), array > 5)
