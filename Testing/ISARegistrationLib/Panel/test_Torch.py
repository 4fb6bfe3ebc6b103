"""The first run. Slicer's torch is hidden, and a stand-in for the PyTorch extension downloads nothing."""

import importlib
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

INSTALLER = """
import pathlib, shutil
SITE = pathlib.Path(__file__).parent

class PyTorchUtilsLogic:
    def uninstallTorch(self):
        shutil.rmtree(SITE / "torch")

    def installTorch(self, torchVersionRequirement):
        for name in ("torch/__init__.py", "torch-2.2.2.dist-info/RECORD"):
            (SITE / name).parent.mkdir()
            (SITE / name).write_text("imported = True")
        import torch
"""


@contextmanager
def hideTorch(app):
    app.loadPair()
    app.panel.logic.externalPython = ""
    (app.directory / "PyTorchUtils.py").write_text(INSTALLER)
    path = [str(app.directory), *(entry for entry in sys.path if not (Path(entry) / "torch").exists())]
    with mock.patch.object(sys, "path", path), mock.patch.dict(sys.modules):
        sys.modules.pop("PyTorchUtils", None)
        importlib.invalidate_caches()
        yield
        assert "torch" not in sys.modules


def clickRegister(app, answer):
    texts = app.answerDialog(answer)
    app.click(app.panel.register.ui.registerButton)
    return texts[0]


def test_declining_installs_and_starts_nothing(app):
    with hideTorch(app):
        assert "needs PyTorch" in clickRegister(app, "Cancel")
        assert "PyTorch is not installed" in app.panel.register.bar.ui.message.text
        assert not app.job
        assert not (app.directory / "torch").exists()


def test_accepting_installs_it_and_goes_on_without_importing_it(app):
    with hideTorch(app):
        clickRegister(app, "Ok")
        assert (app.directory / "torch" / "__init__.py").exists()
        assert app.job


def test_a_half_installed_torch_is_replaced(app):
    with hideTorch(app):
        (app.directory / "torch").mkdir()
        (app.directory / "torch" / "__init__.py").touch()
        assert "half installed" in clickRegister(app, "Ok")
        assert app.job
