"""The decisions of a run are logged, and the main ones are in its report."""

import logging

import pytest
import SimpleITK as sitk

import isareg
from phantoms import create_smooth_warp, load_brain


@pytest.mark.parametrize(("gain", "contrast"), [(1.0, "same"), (-1.0, "inverted")])
def test_decisions_are_logged_and_reported(caplog, gain, contrast):
    template = sitk.Resample(load_brain(6), create_smooth_warp(load_brain(6)))
    with caplog.at_level(logging.INFO, "isareg"):
        report = isareg.register(template, load_brain(6) * gain, preset="fast").brief_report
    assert (report.decisions["contrast"], report.decisions["working resolution"]) == (contrast, "6 mm")
    for name in ("pose", "contrast", "regularization", "working resolution"):
        assert any(message.startswith(f"{name}: {report.decisions[name]}") for message in caplog.messages)
        assert report.decisions[name] in report.summary()
    assert isareg.Report.from_json(report.to_json()).decisions == report.decisions
