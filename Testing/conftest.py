"""A small study on disk, and its registration, for the tests of the interfaces."""

import pytest
import SimpleITK as sitk

import isareg
from isareg.demo.pair import get_brain_path, make_pair
from isareg.io.delimited import format_table
from samples import create_oblique_image, get_voxels, write_file


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A directory with the files that the manual's examples name: a coarse, oblique brain and its warp."""
    directory = tmp_path_factory.mktemp("study")
    brain = sitk.BinShrink(sitk.ReadImage(get_brain_path(), sitk.sitkFloat32), [4, 4, 5])
    template = create_oblique_image(
        get_voxels(sitk.RescaleIntensity(brain, 0, 1000)).astype("int16"), (4, 4, 5), (0.2, 0, 0.3)
    )
    pair = make_pair(template)
    labels = (template > 300) + (template > 800)
    volumes = {
        "template": template,
        "subject": sitk.Cast(pair.subject, sitk.sitkInt16),
        "template_labels": labels,
        "subject_labels": sitk.Resample(labels, pair.warp, sitk.sitkNearestNeighbor),
        "healthy": pair.subject < 950,
    }
    for name, image in volumes.items():
        write_file(image, directory / f"{name}.nii.gz")
    for side, points in (("template", pair.template_landmarks), ("subject", pair.subject_landmarks)):
        (directory / f"{side}_points.csv").write_text(format_table("lps", points[:200]))
    return directory


@pytest.fixture(scope="session")
def result(study):
    return isareg.register(
        study / "template.nii.gz",
        study / "subject.nii.gz",
        preset="fast",
        template_labels=study / "template_labels.nii.gz",
        subject_labels=study / "subject_labels.nii.gz",
        template_landmarks=study / "template_points.csv",
        subject_landmarks=study / "subject_points.csv",
    )
