"""The prediction of the moving volume's intensities."""

import numpy as np
import pytest

from isareg.core.losses.intensity import predict_intensities
from isareg.core.ops.interpolation import create_index_grid
from isareg.core.runtime.tensors import to_array
from phantoms import CPU, create_brain_volume, create_pyramid


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "change",
    [lambda v: v * (0.8 * create_index_grid(v.shape, CPU)[0] / len(v) - 0.4).exp(), lambda v: v**1.8],
    ids=["bias field", "curve"],
)
def test_intensities_are_predicted_through_a_bias_field_or_a_curve(change, sign):
    volume = create_brain_volume(2)
    level = create_pyramid(volume, volume).get_level(volume.scale, "dense")
    moving = level.gather_voxels(sign * change(volume.values[0])[..., None])[:, 0]
    predicted, *_ = predict_intensities(level, 0, moving, level.weights, sign)
    fixed = to_array(level.intensities[0])
    linear_prediction = np.polyval(np.polyfit(fixed, to_array(moving), 1), fixed)
    assert (predicted - moving).abs().mean() < 0.4 * np.abs(linear_prediction - to_array(moving)).mean()
