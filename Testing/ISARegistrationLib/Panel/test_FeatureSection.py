import numpy as np
import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene import Geometry
from scenes import RAS, addLinear, addVolume, getVoxels

ONE_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView


def showMaps(app):
    app.click(app.panel.features.ui.showButton)
    app.waitForJobs()
    app.waitUntil(lambda: app.panel.features.view, seconds=5)
    return app.panel.features.features


def test_maps_gallery_and_probe_of_one_brain_and_its_distant_copy(app):
    app.loadPair(48)
    template, section, ui = app.parameters.template, app.panel.features, app.panel.features.ui
    subject = addVolume(Geometry.getWorldImage(template), "copy")
    subject.SetAndObserveTransformNodeID(addLinear((300, 0, 100)).GetID())
    app.selectValue(app.panel.register.ui.subjectSelector, subject)
    slicer.app.layoutManager().setLayout(ONE_UP)

    features = showMaps(app)

    left, right = app.capturePixels(Views.TEMPLATE), app.capturePixels(Views.SUBJECT)
    assert np.mean(np.ptp(left, axis=-1) > 40) > 0.1
    np.testing.assert_allclose(left.mean(axis=(0, 1)), right.mean(axis=(0, 1)), rtol=0.05)
    controller = slicer.app.layoutManager().sliceWidget(Views.TEMPLATE).sliceController()
    controller.setSliceOffsetValue(12)
    assert (
        Views.getSliceNode(Views.SUBJECT).GetSliceOffset()
        == Views.getSliceNode(Views.TEMPLATE).GetSliceOffset()
        != 0
    )

    app.selectValue(ui.layerComboBox, "2")
    assert ui.gallery.count == features.layers[1].subspace_count
    assert not ui.gallery.item(0).icon().isNull()
    app.revealWidget(ui.gallery).setCurrentRow(2)
    app.processEvents()
    assert ui.subspaceSlider.value == 3
    np.testing.assert_array_equal(
        getVoxels(app.getLayers(Views.TEMPLATE)[1]), features.maps[0].layer2[..., 2]
    )
    app.selectValue(ui.layerComboBox, "1")
    app.selectValue(ui.subspaceSlider, 2)
    shown = app.getLayers(Views.TEMPLATE)[1]
    np.testing.assert_array_equal(getVoxels(shown), features.maps[0].layer1[..., 1])
    assert ui.gallery.currentRow == 1
    assert "subspace 2" in slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(shown).GetTitleText()
    assert app.getVisibleLegendTitles(Views.TEMPLATE) == ["Layer 1, subspace 2 (%)"]
    assert slicer.util.saveNode(shown, str(app.directory / "map.nrrd"))

    app.selectValue(ui.featureModeComboBox, "Probe")
    for byIntensity in (False, True):
        target = (
            features.maps[0].grid.to_points(np.array(features.maps[0].grid.shape) // 3 + 3 * byIntensity)
            * RAS
        )
        section.probe.point.SetNthControlPointPosition(0, target)
        app.processEvents()
        np.testing.assert_allclose(section.probe.match.GetNthControlPointPosition(0), target, atol=0.01)
        assert "similarity 1.00" in ui.finding.text
        assert "similarity" in app.getLayers(Views.SUBJECT)[1].GetName()
        assert section.probe.plot.chart.GetNumberOfPlotSeriesNodes() == 3
        table = section.probe.plot.table
        assert (table.GetNumberOfRows() == features.maps[0].descriptor.shape[-1]) != byIntensity
        curves = [slicer.util.arrayFromTableColumn(table, table.GetColumnName(index)) for index in (1, 2)]
        np.testing.assert_allclose(*curves, atol=0.1)  # the best match is the copy of the template's point
        assert bool(section.probe.alternative.GetDisplayVisibility()) == ("ambiguous" in ui.finding.text)
        app.click(ui.probeByIntensityCheckBox)
    section.probe.point.SetNthControlPointPosition(0, (900, 0, 0))
    app.processEvents()
    assert "Put the probe" in ui.finding.text
    assert app.getLayers(Views.SUBJECT)[1] is None
    assert section.features is features
    assert not Job.running

    app.click(ui.showButton)
    assert app.layout == ONE_UP
    assert not slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
    assert slicer.util.getNode("copy feature map").GetParentTransformNode() is None
    app.click(ui.showButton)
    assert section.view.features is features


def test_after_registering_the_maps_are_of_the_registered_subject_until_its_input_goes(app):
    app.loadPair()
    result = app.addResult()
    showMaps(app)
    assert app.getLayers(Views.SUBJECT)[0] is result.volume
    section = app.panel.features
    app.selectValue(section.ui.featureModeComboBox, "Probe")
    section.probe.point.SetNthControlPointPosition(0, (12, -20, 15))
    app.click(section.ui.featuresRegisteredCheckBox)
    app.waitForJobs()
    assert app.getLayers(Views.SUBJECT)[0] is result.subject
    assert section.probe.point.GetNthControlPointPosition(0) == (12, -20, 15)
    np.testing.assert_allclose(Views.getSliceNode(Views.TEMPLATE).GetSliceOffset(), 15)
    slicer.mrmlScene.RemoveNode(result.template)
    app.processEvents()
    assert app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView
    assert app.panel.features.features is None
    assert not app.panel.features.ui.showButton.checked


def test_the_views_show_the_pair_during_the_job_and_cancel_restores_the_layout(app):
    app.loadPair()
    section = app.panel.features
    Job.cancelAll()  # a new worker takes seconds to start
    app.click(section.ui.showButton)
    app.waitUntil(lambda: app.layout == Views.Layout.PAIR, seconds=20)
    assert app.getLayers(Views.TEMPLATE) == (app.parameters.template, None)
    assert app.getLayers(Views.SUBJECT) == (app.parameters.subject, None)
    assert app.capturePixels(Views.SUBJECT).mean() > 10
    app.click(section.bar.ui.cancelButton)
    assert app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView
    assert not section.ui.showButton.checked
