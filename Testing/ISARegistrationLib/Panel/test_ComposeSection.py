import numpy as np
import slicer

from scenes import addLinear, mapPoints

POINTS = np.array([[10.3, 20.1, 5.7], [-25.2, -8.4, 11.9]])


def test_two_transforms_become_one(app):
    section, first, second = app.panel.compose, addLinear((5, 0, 1), 20, "a"), addLinear((0, 3, 0), -40, "b")
    ui = section.ui
    app.selectValue(ui.firstTransformSelector, first)
    app.selectValue(ui.secondTransformSelector, second)
    app.click(ui.invertFirstCheckBox)

    app.click(ui.composeButton)
    app.waitForJobs()

    composed = slicer.util.getNode("inverse of a then b")
    np.testing.assert_allclose(
        mapPoints(first, mapPoints(composed, POINTS)), mapPoints(second, POINTS), atol=1e-5
    )
    app.saveScreenshot("compose", section)
