import weakref
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

import isareg
from isareg import Architecture, IsaregError, Subject
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.io.models import read_model
from samples import get_voxels, run_command


def create_texture(seed, widths):
    """Sharp-edged shapes that are drawn out by `widths` along each axis."""
    smooth = gaussian_filter(np.random.default_rng(seed).standard_normal((36, 36, 36)), widths)
    return sitk.GetImageFromArray(np.tanh(3 * smooth / smooth.std()))


def compute_variance_deficit(layer, own):
    """How much less of the variance of `own`'s patches the layer's filters span than `own`'s do."""
    bases = (np.linalg.qr(each.experience.unmixing.T)[0] for each in (layer, own))
    actual, expected = (np.trace(basis.T @ own.experience.covariance @ basis) for basis in bases)
    return 1 - actual / expected


def test_a_model_of_other_sizes_serves_register_and_features_on_an_unseen_template(scans, tmp_path):
    sizes = ["--patch1=3", "--patch2=7", "--filters1=9", "--filters2=6", "--subspace-size=3"]
    finished = run_command(
        "train", scans / "s0.nii", scans / "s1.nii", "--output", tmp_path / "a.npz", *sizes
    )[-1]
    assert finished.result["images"] == 2
    (network,) = read_model(tmp_path / "a.npz").networks
    assert network.architecture == Architecture(3, 7, 9, 6, 3)
    assert all(layer.losses[-1] < layer.losses[0] for layer in (network.layer1, network.layer2))

    labels = {"template_labels": scans / "template_labels.nii", "subject_labels": scans / "s3_labels.nii"}
    result = isareg.register(scans / "template.nii", scans / "s3.nii", model=tmp_path / "a.npz", **labels)
    assert result.brief_report.dice_after > result.brief_report.dice_before + 0.1
    for user in (result, isareg.features(scans / "s3.nii", model=tmp_path / "a.npz")):
        np.testing.assert_array_equal(user.model.networks[0].layer2.filters, network.layer2.filters)


def test_scans_are_released_after_sampling(brain, monkeypatch):
    live_scans, live_counts = weakref.WeakSet(), []

    def read_scan(_subject):
        live_counts.append(len(live_scans))
        live_scans.add(scan := Scan("a", (deepcopy(brain),)))
        return scan

    monkeypatch.setattr(Subject, "read_scan", read_scan)
    isareg.train([brain] * 12)
    assert len(live_counts) == 12
    assert max(live_counts) <= 2


def test_an_extended_model_suits_both_kinds_as_one_from_scratch_does(tmp_path):
    sheets, rods = create_texture(0, (1, 5, 5)), create_texture(1, (5, 1, 1))
    old, new, both = (isareg.train(images).networks[0].layer1 for images in (sheets, rods, [sheets, rods]))
    isareg.train(sheets, tmp_path / "old.npz")
    extended = isareg.train(rods, extend=tmp_path / "old.npz").networks[0].layer1
    assert extended.experience.image_count == 2
    # Where two principal axes tie, either kind may get the last filter, so only the sum is fixed.
    actual, expected = (
        [compute_variance_deficit(layer, own) for own in (old, new)] for layer in (extended, both)
    )
    assert sum(actual) == pytest.approx(sum(expected), abs=0.01)
    assert actual[0] < expected[0] + 0.01
    for own, other in ((old, new), (new, old)):
        assert compute_variance_deficit(extended, own) < compute_variance_deficit(other, own) / 2


def test_a_model_of_format_1_is_extended_with_its_own_window(brain):
    stored = Path(__file__).parents[2] / "stored"
    (network,) = isareg.train(brain, extend=stored / "model-format-1.npz").networks
    assert (network.window, network.layer1.experience.image_count) == (0.28, 3)
    # The same statistics under another window give another covariance, so the window was applied.
    (old,) = read_model(stored / "model-format-1.npz").networks
    (other,) = isareg.train(brain, extend=Model((replace(old, window=0.2),))).networks
    assert not np.allclose(
        network.layer1.experience.covariance, other.layer1.experience.covariance, rtol=0.01
    )


def test_one_outlier_hardly_rotates_the_subspaces_of_a_large_cohort(brain):
    old = isareg.train([brain] * 20)
    extended = isareg.train(create_texture(1, (5, 1, 1)), extend=old)
    before, after = (model.networks[0].layer1 for model in (old, extended))
    correlations = after.experience.unmixing @ before.experience.covariance @ before.experience.unmixing.T
    size, count = before.subspace_size, before.subspace_count
    fractions = np.square(correlations).reshape(count, size, count, size).sum(axis=(1, 3))
    assert (np.diag(fractions) / fractions.sum(axis=1)).min() > 0.9


def test_a_new_contrast_leaves_the_first_alone_and_drives_the_registration(scans, tmp_path):
    template, subject = (sitk.ReadImage(scans / f"{name}.nii") for name in ("template", "s2"))
    first = isareg.train(template, tmp_path / "a.npz")
    model = isareg.train(sitk.Sin(template / 300.0), extend=tmp_path / "a.npz", new_contrast=True)
    assert repr(model.networks[0]) == repr(first.networks[0])

    # The subject's first contrast lies with the template, so any motion comes from the second.
    pair = [[template, sitk.Sin(image / 300.0)] for image in (template, subject)]
    results = [isareg.register(pair[0], side, model=model, stages=("deformable",)) for side in pair]
    still, moved = (get_voxels(result.displacement).mean() for result in results)
    assert moved > 3 * still
    again = isareg.train(Subject(template, contrasts=pair[0][1:]), extend=model)
    assert [network.layer2.experience.image_count for network in again.networks] == [2, 2]


def test_what_cannot_be_trained_is_rejected_before_the_work(brain, tmp_path):
    isareg.train(brain, old := tmp_path / "old.npz")
    both = Subject(brain, contrasts=[brain])
    for images, arguments, cause in (
        ([brain, "absent.nii"], {}, "absent.nii: no such file"),
        ([], {}, "at least one volume"),
        ([brain, both], {}, "differ in their number of contrasts"),
        (brain, {"patch1": 4}, "must be odd"),
        (brain, {"new_contrast": True}, "name the one to extend"),
        (brain, {"extend": old, "output": old}, "never overwritten"),
        (brain, {"extend": old, "filters1": 8}, "keeps its sizes"),
        (both, {"extend": old}, "1 contrast.* but the images have 2"),
    ):
        with pytest.raises(IsaregError, match=cause):
            isareg.train(images, on_progress=lambda *_: pytest.fail("the work began"), **arguments)
