import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from isareg.spatial.labels import is_label_map

SHAPE = (30, 36, 40)
RANDOM = np.random.default_rng(0)
SMOOTH = ndimage.gaussian_filter(RANDOM.normal(size=SHAPE), 2.5)
SMOOTH /= np.abs(SMOOTH).max()
RADIUS = np.linalg.norm(np.moveaxis(np.indices(SHAPE), 0, -1) - (15.2, 17.7, 19.4), axis=-1)


def create_parcellation(label_count):
    """Voronoi cells within a ball, numbered from 1 in raster order."""
    seeds = np.zeros(SHAPE, np.int32)
    indices = np.random.default_rng(1).choice(np.flatnonzero(RADIUS < 14), label_count, replace=False)
    seeds.flat[np.sort(indices)] = np.arange(1, label_count + 1)
    nearest = ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)
    return seeds[tuple(nearest)] * (RADIUS < 14)


def scatter_points(voxels, count):
    voxels = voxels.copy()
    voxels.flat[np.random.default_rng(2).choice(voxels.size, count)] = voxels.max() + 1 + np.arange(count)
    return voxels


def keep_every_third_slice(voxels):
    return voxels * (np.arange(SHAPE[2]) % 3 == 0)


LABEL_MAPS = {
    "parcellation": create_parcellation(150),
    "every third slice": keep_every_third_slice(create_parcellation(60)),
    "shell": create_parcellation(60) * (RADIUS > 13),
    "points": scatter_points(np.zeros(SHAPE, np.int32), 200),
    "points within regions": scatter_points(create_parcellation(5), 80),
    "scale slope": create_parcellation(60) * 0.35 - 2,
    "rounding error": (create_parcellation(60) ** 2 * 1.000002).astype(np.float32),
    "negative": -create_parcellation(60),
    "NaN background": np.where(RADIUS < 14, create_parcellation(60), np.nan),
    "speckle": RANDOM.choice([0, 2, 3, 7, 10, 17, 41, 53, 77, 251, 1003, 2035], SHAPE),
    "stacked vertebrae": (1 + np.indices(SHAPE)[2] // 2) * (RADIUS < 14),
    "random blocks": np.kron(RANDOM.integers(0, 100, (8, 8, 8)), np.ones((4, 4, 4), int)),
}
IMAGES = {
    "negative": (SMOOTH * 150 - 800).astype(np.int16),
    "noise": RANDOM.integers(0, 255, SHAPE),
    "low counts": RANDOM.poisson(6, SHAPE),
    "smooth and quantized": (np.indices(SHAPE).sum(axis=0) * 0.4).astype(np.uint8),
    "ramp": np.indices((4, 5, 20))[2].astype(float),
    "saturated probability": np.rint(255 * np.clip(14 - RADIUS, 0, 1)).astype(np.uint8),
    "thresholded statistic": SMOOTH * (SMOOTH > 0.6),
    "masked to slices": keep_every_third_slice((SMOOTH * 100 + 200).astype(np.int16)),
    "replicated voxels": np.kron((SMOOTH * 100).astype(np.int16), np.ones((3, 3, 3), np.int16)),
    "replicated floats": np.kron(SMOOTH[:8, :8, :8], np.ones((3, 3, 3))),
}


@pytest.mark.parametrize("name", LABEL_MAPS)
def test_a_label_map_is_recognized(name):
    assert is_label_map(sitk.GetImageFromArray(LABEL_MAPS[name]))


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_not_classified_as_labels(name):
    assert not is_label_map(sitk.GetImageFromArray(IMAGES[name]))


@pytest.mark.parametrize(("key", "value"), [("intent_code", "1002"), ("Segment0_Name", "Liver")])
def test_metadata_takes_precedence_over_the_voxels(key, value):
    image = sitk.GetImageFromArray(IMAGES["noise"])
    image[key] = value
    assert is_label_map(image)
