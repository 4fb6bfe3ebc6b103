"""A cohort of very coarse brains, whose true shapes are known."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from samples import create_sinusoidal_transform, write_file


@pytest.fixture(scope="session")
def brain(study):
    return sitk.BinShrink(sitk.ReadImage(study / "template.nii.gz", sitk.sitkFloat32), [2, 2, 2])


@pytest.fixture(scope="session")
def scans(brain, tmp_path_factory):
    """A directory with template.nii and four subjects s0.nii to s3.nii, each with labels."""
    directory = tmp_path_factory.mktemp("scans")
    padded = sitk.ConstantPad(brain, [1, 1, 1], [1, 1, 1])
    images = {"template": brain}
    for number in range(4):
        transform = create_sinusoidal_transform(brain, 1.0, 0.1 + 0.03 * number)
        shift = sitk.TranslationTransform(3, Grid.from_image(brain).spacing * np.roll((1, 0, -0.5), number))
        images[f"s{number}"] = sitk.Resample(brain, padded, sitk.CompositeTransform([transform, shift]))
    for name, image in images.items():
        write_file(image, directory / f"{name}.nii")
        write_file((image > 300) + (image > 750), directory / f"{name}_labels.nii")
    return directory
