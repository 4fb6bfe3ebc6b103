from concurrent.futures import ThreadPoolExecutor

import numpy as np

from isareg.io.images import read_volume, write_volume
from isareg.io.transforms import read_transform, write_transform
from samples import (
    apply_transform,
    assert_same_volume,
    create_noise_image,
    create_sinusoidal_transform,
    sample_interior_points,
)


def test_several_threads_may_write_and_read_files_at_once(tmp_path):
    def round_trip(number):
        image = create_noise_image(seed=number)
        transform, points = (
            create_sinusoidal_transform(image, angle=number / 100),
            sample_interior_points(image, 3),
        )
        write_transform(transform, tmp_path / f"{number}.h5")
        write_volume(image, tmp_path / f"{number}.nrrd")
        assert_same_volume(read_volume(tmp_path / f"{number}.nrrd"), image)
        stored = read_transform(tmp_path / f"{number}.h5")
        np.testing.assert_allclose(apply_transform(stored, points), apply_transform(transform, points))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(round_trip, range(100)))
