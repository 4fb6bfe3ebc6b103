"""Interpolation and filtering, on inputs with known results."""

import pytest
import torch

from isareg.core.ops.filtering import apply_binomial_filter, resize_volume
from isareg.core.ops.interpolation import apply_affine, create_index_grid, sample_volume
from isareg.core.ops.simplex import SimplexInterpolator
from isareg.data.grid import Grid
from phantoms import CPU, create_noise_tensor
from samples import create_noise_image


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7), (5, 2, 1)])
def test_interpolation_is_exact_on_a_ramp(shape):
    ramp = create_index_grid(shape, CPU)
    indices = create_noise_tensor(3, 501).sigmoid() * (torch.tensor(shape)[:, None] - 1)
    points, volume = (
        SimplexInterpolator(shape, torch.ones(3, 1)).locate_points(indices),
        ramp.movedim(0, -1).contiguous(),
    )
    torch.testing.assert_close(sample_volume(ramp, indices), indices, atol=1e-4, rtol=0)
    torch.testing.assert_close(points.sample_volume(volume).T, indices, atol=1e-4, rtol=0)
    derivatives = points.compute_differences(volume)[..., 1] * points.difference_weights
    torch.testing.assert_close(derivatives, torch.tensor([[0.0], [1], [0]]).expand(3, 501))


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7), (5, 1, 2), (200, 180, 3)])
def test_sampling_equals_torch_s_trilinear_interpolation_inside_and_outside(shape):
    volume, points = create_noise_tensor(2, *shape).sigmoid(), create_noise_tensor(3, 1001, seed=1)
    indices = ((points + 1) * torch.tensor(shape)[:, None] - 1) / 2
    grid = points.flip(0).T[None, None, None]
    expected = torch.nn.functional.grid_sample(volume[None], grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(sample_volume(volume, indices), expected.view(2, -1), atol=0.004, rtol=0)


@pytest.mark.parametrize(("start", "step"), [(4, 1), (3.3, 0.4), (6, 2)])
def test_resizing_preserves_physical_positions(start, step):
    source = Grid.from_image(create_noise_image((20, 20, 20)))
    target = source.get_sublattice(start, step, (4, 5, 3))
    points = [apply_affine(grid.matrix, create_index_grid(grid.shape, CPU)) for grid in (source, target)]
    torch.testing.assert_close(resize_volume(points[0], source, target), points[1], atol=1e-3, rtol=0)


def test_the_binomial_filter_preserves_a_constant_and_spreads_an_impulse():
    volume = torch.ones(3, 5, 2)
    volume[1, 2, 0] += 4
    assert apply_binomial_filter(volume, [1], 30)[1, :, 0].tolist() == [1, 2, 3, 2, 1]
    assert (apply_binomial_filter(volume, [0], 30)[..., 1] == 1).all()
    assert apply_binomial_filter(volume, [0, 1], chunk_size=10)[:, 2, 0].tolist() == [1.5, 2, 1.5]


def test_the_sampling_of_a_gpu_equals_that_of_a_cpu():
    class GpuBranches(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), keywords=None):
            return (
                False if function == torch.Tensor.is_cpu.__get__ else function(*arguments, **keywords or {})
            )

    volume, indices = create_noise_tensor(2, 5, 6, 7), 3 + 3 * create_noise_tensor(3, 8, 9, seed=1)
    with GpuBranches():
        assert not volume.is_cpu
        actual = sample_volume(volume, indices)
    torch.testing.assert_close(actual, sample_volume(volume, indices), atol=1e-4, rtol=0)
