from isareg.cli.arguments import format_options
from isareg.options import Options


def test_contrast_and_regularization_reach_the_engines_arguments(app):
    ui = app.panel.settings.ui
    assert app.parameters.getOptions() == Options()

    app.selectValue(ui.contrastComboBox, "different")
    app.selectValue(ui.regularizationComboBox, "intra-subject")

    request = app.parameters.createRequest()
    assert {"--contrast=different", "--regularization=intra-subject"} <= set(format_options(request.options))
    assert request.describeSettings()["Contrast"] == "different"
    app.saveScreenshot("settings", app.panel.settings)
