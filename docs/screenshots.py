"""Rewrites the tutorial's pictures by clicking through the panel in desktop Slicer.

SLICER_EXECUTABLE=... python docs/screenshots.py COLIN27_BRAIN
"""

import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
WIDTH = 1280
GUIDE_POINT = (16, -26, 10)  # in LPS millimetres: the tip of a lateral ventricle of ICBM152


def run_tutorial(app, template, subject):
    """Runs inside Slicer."""
    import slicer

    slicer.util.loadVolume(template, {"name": "ICBM152"})
    slicer.util.loadVolume(subject, {"name": "Colin27"})
    app.register()
    result, features = app.panel.result, app.panel.features
    app.click(result.ui.deformationShownCheckBox)
    app.click(result.ui.deformationIn3DCheckBox)
    slicer.app.layoutManager().sliceWidget("Red").sliceController().setSliceVisible(True)
    view = slicer.app.layoutManager().threeDWidget(0).threeDView()
    view.mrmlViewNode().SetBoxVisible(False)
    view.mrmlViewNode().SetAxisLabelsVisible(False)
    view.cameraNode().GetCamera().Elevation(50)
    view.renderWindow().GetRenderers().GetFirstRenderer().ResetCameraClippingRange()
    app.saveScreenshot("result", result)
    app.click(result.ui.deformationShownCheckBox)
    app.selectValue(result.ui.viewComboBox, "Jacobian determinant")
    app.saveScreenshot("jacobian", result)
    app.click(features.ui.showButton)
    app.waitUntil(lambda: features.view)
    app.saveScreenshot("features", features)
    app.selectValue(features.ui.featureModeComboBox, "Probe")
    app.saveScreenshot("probe", features)
    app.click(features.ui.showButton)
    run_correction(app)


def run_correction(app):
    from ISARegistrationLib.Display import Views

    correct = app.panel.correct
    app.click(correct.ui.nextRegionButton)
    app.waitForJobs()
    app.saveScreenshot("error", correct)
    app.click(correct.ui.addPairButton)
    Views.getSliceNode(Views.TEMPLATE).SetSliceOffset(GUIDE_POINT[2])
    app.clickInView(Views.TEMPLATE, GUIDE_POINT)
    app.waitForJobs()
    app.saveScreenshot("guides", correct)


def main(subject):
    from PIL import Image

    from isareg.demo.pair import get_brain_path

    sys.path.append(str(DOCS.parent / "Testing"))
    from desktop import DesktopSlicer, startDisplay

    with tempfile.TemporaryDirectory() as directory, startDisplay() as environment:
        slicer = DesktopSlicer(Path(directory), environment | {"ISAREG_TEST_SCREENSHOTS": directory})
        try:
            slicer.call(run_tutorial, str(get_brain_path()), str(Path(subject).resolve()))
        finally:
            slicer.quit()
        for path in Path(directory).glob("*.png"):
            picture = Image.open(path).convert("RGB")
            picture.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
            picture.quantize(method=Image.Quantize.FASTOCTREE).save(
                DOCS / "images" / path.name, optimize=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
