import slicer

from scenes import getTableRows


def test_the_map_and_the_table_are_those_of_the_selected_result(app):
    templateLabels, _ = app.loadPair(32)
    result, section = app.addResult(), app.panel.volumeChange
    ui = section.ui
    app.selectValue(ui.regionsSelector, templateLabels)
    app.click(ui.excludeAffineCheckBox)

    app.click(ui.measureButton)
    app.waitForJobs()

    assert slicer.util.getNode("known non-linear log Jacobian").GetImageData().GetDimensions() == (32, 32, 32)
    assert app.getLayers()[0] is result.template
    assert list(getTableRows(ui.volumeChangeTable.mrmlTableNode())) == [
        "Cortex",
        "White matter",
        "Ventricles",
    ]
    assert app.getVisibleLegendTitles() == ["log2 Jacobian"]
    app.saveScreenshot("volume-change", section)
    app.addResult()
    assert not ui.volumeChangeTable.visible
