import numpy as np
import pytest

from isareg.data.grid import Grid
from isareg.metrics.error_regions import find_error_regions

# The radius at which a Gaussian falls to 70 % of its peak, in standard deviations.
RADIUS_PER_SIGMA = np.sqrt(-2 * np.log(0.7))


def create_errors(grid, *bumps):
    """Each of `bumps` is a point, a height and a standard deviation in millimetres."""
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    return sum(
        height * np.exp(-0.5 * np.square((points - point) / sigma).sum(-1)) for point, height, sigma in bumps
    )


@pytest.mark.parametrize(("shape", "spacing"), [((40, 40, 40), 2), ((90, 90, 90), 1), ((80, 80, 1), 1)])
def test_regions_come_worst_first_with_their_position_and_radius(shape, spacing):
    grid = Grid(shape, np.diag([spacing, spacing, spacing, 1.0]))
    z = 40 * (shape[2] > 1)
    errors = create_errors(grid, ((20, 20, z), 4, 6), ((60, 54, z), 9, 10))
    first, second = find_error_regions(errors, grid)
    np.testing.assert_allclose([first.point, second.point], [(60, 54, z), (20, 20, z)])
    assert (first.error_mm, second.error_mm) == pytest.approx((9, 4), abs=0.01)
    assert (first.radius_mm, second.radius_mm) == pytest.approx(RADIUS_PER_SIGMA * np.array([10, 6]), rel=0.1)
    assert len(find_error_regions(errors, grid, max_count=1)) == 1


def test_a_secondary_peak_of_a_region_is_not_listed():
    grid = Grid((40, 40, 40), np.eye(4))
    errors = create_errors(grid, ((14, 20, 20), 9, 4), ((25, 20, 20), 8, 4))
    assert errors[25, 20, 20] > errors[20, 20, 20]
    assert len(find_error_regions(errors, grid)) == 1


@pytest.mark.parametrize("value", [0, np.nan])
def test_an_empty_map_has_no_regions(value):
    assert find_error_regions(np.full((5, 6, 7), value, np.float32), Grid((5, 6, 7), np.eye(4))) == []
