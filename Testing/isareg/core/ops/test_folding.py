"""Fields are unfolded in bounded work, and tapered beyond their grid."""

import numpy as np
import pytest
import torch

from isareg.core.config import (
    DEFAULT_CONFIG,
    Config,
    FinalizationConfig,
)
from isareg.core.ops.displacement import finalize_transform
from isareg.core.ops.folding import remove_folding
from isareg.core.runtime.tensors import to_array
from isareg.data.grid import Grid
from phantoms import apply_mapping, compute_jacobians, create_rough_field
from samples import create_noise_image


@pytest.mark.parametrize("seed", range(3))
def test_a_folded_field_is_unfolded_and_tapered_beyond_its_grid(seed):
    grid, field = Grid.from_image(create_noise_image((20, 24, 22))), create_rough_field(seed, 1.6)
    assert (
        np.linalg.det(
            np.moveaxis(np.gradient(to_array(field), axis=(1, 2, 3)), (0, 1), (-1, -2)) + np.eye(3)
        ).min()
        < 0
    )
    mapping = finalize_transform(np.eye(4), field, grid, DEFAULT_CONFIG)
    whole = mapping.field.grid.pad(2)
    assert compute_jacobians(mapping, whole.with_spacing(whole.spacing / 2)).min() > 0
    np.testing.assert_allclose(
        apply_mapping(mapping, mapping.field.grid.corners), mapping.field.grid.corners, atol=1e-5
    )
    indices = np.argwhere(np.ones(grid.shape))[::7]
    expected = grid.to_points(indices + to_array(field)[(slice(None), *indices.T)].T)
    assert (
        np.median(np.linalg.norm(apply_mapping(mapping, grid.to_points(indices)) - expected, axis=1)) < 1e-3
    )


class ElementCounter(torch.overrides.TorchFunctionMode):
    """Counts the elements of all tensors that torch functions return."""

    element_count = 0

    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor):
            self.element_count += result.numel()
        return result


def test_a_heavily_folded_field_is_unfolded_in_bounded_work():
    """The unit is one scan of a field without folds. Only the part of the budget that scales is left."""
    config = Config(finalization=FinalizationConfig(unfolding_cell_budget=0))
    field = torch.nn.functional.pad(create_rough_field(0, 15), [1] * 6)
    with ElementCounter() as baseline:
        remove_folding(torch.zeros_like(field), config)
    with ElementCounter() as counter:
        unfolded = remove_folding(field.clone(), config)

    def compute_determinants(steps):
        derivatives = np.stack(np.gradient(to_array(steps), axis=(1, 2, 3)), -1)
        return np.linalg.det(np.moveaxis(derivatives, 0, -2) + np.eye(3))

    assert (compute_determinants(field) <= 0).mean() > 0.3
    assert compute_determinants(unfolded).min() > 0
    assert counter.element_count < 30 * baseline.element_count
