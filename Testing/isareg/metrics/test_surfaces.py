import numpy as np
import pytest
from scipy import ndimage

from isareg import evaluate
from samples import create_oblique_image


def compute_directed_distances(source, target, spacing):
    """The distance of each surface voxel of the mask `source` from the surface of `target`."""
    source, target = (mask & ~ndimage.binary_erosion(mask) for mask in (source, target))
    return ndimage.distance_transform_edt(~target, spacing)[source]


@pytest.mark.parametrize(
    ("shape", "tolerance"), [((12, 20, 24), 1e-6), ((50, 110, 120), 0.03)], ids=["all voxels", "sampled"]
)
def test_distances_equal_those_of_a_distance_transform(shape, tolerance):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((2, *shape)), (0, 2, 2, 2))
    first, second = noise[0] > 0, noise[0] + noise[1] / 2 > 0
    first[:, :, -15:] = second[:, :, -15:] = False
    second[5, 5, -1] = True  # one outlier, which a sample would miss
    images = [create_oblique_image(mask.astype(np.uint8)) for mask in (first, second)]
    score = evaluate(template_labels=images[0], subject_labels=images[1]).labels[0]
    distances = [
        compute_directed_distances(*pair, (2.5, 1.3, 0.8)) for pair in ((first, second), (second, first))
    ]
    assert score.hausdorff_after_mm == pytest.approx(np.concatenate(distances).max())
    assert score.mean_distance_after_mm == pytest.approx(np.concatenate(distances).mean(), rel=tolerance)
    assert score.hd95_after_mm == pytest.approx(max(np.percentile(d, 95) for d in distances), rel=tolerance)
    assert score.dice_after == pytest.approx(2 * (first & second).sum() / (first.sum() + second.sum()))
