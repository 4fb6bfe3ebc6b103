import numpy as np
import SimpleITK as sitk
import slicer

from isareg.io.models import read_model
from ISARegistrationLib import Labels
from ISARegistrationLib.Scene import Geometry, ModelNodes
from samples import write_file
from scenes import getNodeIds, getVoxels


def checkVolumes(app, *volumes):
    import qt

    selector = app.revealWidget(app.panel.cohort.ui.volumesSelector)
    for volume in volumes:
        selector.setCheckState(volume, qt.Qt.Checked)
    app.processEvents()


def runJob(app, button):
    app.click(button)
    app.waitForJobs()


def test_a_model_is_learned_shown_extended_saved_and_loaded(app):
    app.loadPair(32)
    cohort, section = app.panel.cohort, app.panel.model
    assert "Tick some volumes" in cohort.ui.trainButton.toolTip
    checkVolumes(app, app.parameters.template, app.parameters.subject)
    app.selectValue(cohort.sizes["patch2"], 5)
    runJob(app, cohort.ui.trainButton)
    assert "Patch widths 5 and 5" in cohort.trainBar.ui.message.text
    app.selectValue(cohort.sizes["patch2"], 7)
    app.selectValue(cohort.sizes["filters1"], 8)
    runJob(app, cohort.ui.trainButton)

    first = app.parameters.model
    assert section.ui.gallery1.visible
    assert section.ui.gallery1.count == 4
    losses = slicer.util.arrayFromTableColumn(section.plotView.plot.table, "Layer 1")
    assert losses[-1] < losses[0] == 100

    app.selectValue(cohort.ui.extendedModelSelector, first)
    assert not cohort.sizes["filters1"].enabled
    app.click(cohort.ui.newContrastCheckBox)
    app.selectValue(cohort.sizes["filters1"], 10)
    runJob(app, cohort.ui.trainButton)
    app.selectValue(section.ui.contrastSpinBox, 2)
    assert section.ui.gallery1.count == 5

    path = app.directory / "modèle.npz"
    app.answerFileDialog(path)
    app.click(section.ui.saveModelButton)
    savedFilters = read_model(path).networks[0].layer1.filters
    np.testing.assert_array_equal(savedFilters, ModelNodes.readModel(first).networks[0].layer1.filters)
    app.answerFileDialog(path)
    app.click(section.ui.loadModelButton)
    assert app.parameters.model.GetName() == "modèle"
    path.write_text("torn")
    app.answerFileDialog(path)
    app.click(section.ui.loadModelButton)
    assert "not an isareg model" in section.bar.ui.message.text


def test_a_batch_lists_its_subjects_and_a_click_loads_one(app):
    app.loadPair(32)
    cohort, template, subject = app.panel.cohort, app.parameters.template, app.parameters.subject
    scans = app.directory / "scans"
    scans.mkdir()
    write_file(Geometry.getWorldImage(subject) * 2, scans / "=on disk.nii.gz")
    (scans / "torn.nrrd").write_text("NRRD")
    checkVolumes(app, subject)
    app.revealWidget(cohort.ui.cohortPathLineEdit).text = f'"{scans}"'
    app.processEvents()
    assert "Name a folder" in cohort.ui.batchButton.toolTip
    cohort.ui.batchDirectoryLineEdit.text = str(app.directory / "results")
    runJob(app, cohort.ui.batchButton)

    table, names = cohort.ui.outcomesTable, [outcome.name for outcome in cohort.batch.outcomes]
    assert cohort.batch.bar.ui.message.text.startswith("3 subjects: 1 failed, 0 doubtful")
    assert [table.item(row, 0).text() for row in range(table.rowCount)] == names
    assert names[0] == "torn"
    assert cohort.ui.pageButton.visible

    def clickRow(name):
        table.cellClicked(names.index(name), 0)
        app.waitForJobs()
        return app.parameters.getResult()

    result = clickRow("Example subject")
    assert (result.template, result.subject) == (template, subject)
    assert app.getLayers() == (template, result.volume)
    assert np.corrcoef(getVoxels(result.volume).ravel(), getVoxels(template).ravel())[0, 1] > 0.95
    assert (result.jacobian, result.inverse) == (None, None)
    assert clickRow("=on disk").subject.GetName() == "=on disk"
    before = getNodeIds()
    assert clickRow("Example subject").transform is result.transform
    clickRow("torn")
    assert "torn.nrrd" in cohort.batch.bar.ui.message.text
    assert getNodeIds() == before

    slicer.mrmlScene.RemoveNode(clickRow("=on disk").transform)
    for name in ("Example subject", "=on disk"):  # one is in the scene, and the other is not
        outcome = cohort.batch.outcomes[names.index(name)]
        loaded = app.panel.logic.loadOutcome(app.directory / "results", outcome, wait=True).result
        assert (loaded.transform is result.transform) == (name == "Example subject")
        assert np.median(getVoxels(loaded.jacobian)) > 0
        assert getVoxels(loaded.displacement).max() > 0


def test_a_batch_is_scored_against_a_segmentation(app):
    templateLabels, subjectLabels = app.loadPair(32)
    subject, cohort = app.parameters.subject, app.panel.cohort
    write_file(Geometry.getWorldImage(subject), app.directory / "scan.nrrd")
    write_file(
        Labels.createLabelMap(subjectLabels, Geometry.getWorldGrid(subject)), app.directory / "tissues.nrrd"
    )
    (app.directory / "cohort.csv").write_text("subject,labels\nscan.nrrd,tissues.nrrd\n")
    app.selectValue(app.panel.result.ui.templateLabelsSelector, templateLabels)
    app.revealWidget(cohort.ui.cohortPathLineEdit).text = str(app.directory / "cohort.csv")
    cohort.ui.batchDirectoryLineEdit.text = str(app.directory / "results")
    runJob(app, cohort.ui.batchButton)
    report = cohort.batch.outcomes[0].report
    assert [score.label for score in report.labels] == [1, 2, 3]
    assert report.dice_after > report.dice_before + 0.1


def test_a_population_template_lies_midway_and_is_selected(app):
    app.loadPair(32)
    first, second = app.parameters.template, app.parameters.subject
    Geometry.setImage(
        second, sitk.Resample(Geometry.getWorldImage(first), sitk.ScaleTransform(3, (1.3, 1, 1)))
    )
    checkVolumes(app, first, second)
    app.selectValue(app.panel.settings.ui.presetComboBox, "fast")
    runJob(app, app.panel.cohort.ui.averageButton)
    average = app.parameters.template
    assert average.GetName() == "Population template", app.panel.cohort.averageBar.ui.message.text
    assert app.getLayers()[0] is average

    def computeForegroundVolume(volume):
        voxels = getVoxels(volume)
        return np.sum(voxels > 0.4 * np.percentile(voxels, 99)) * np.prod(volume.GetSpacing())

    assert (
        1.05 * computeForegroundVolume(second)
        < computeForegroundVolume(average)
        < computeForegroundVolume(first) / 1.05
    )
