"""Installs torch into Slicer's Python through the PyTorch extension, without importing it."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import subprocess
import sys
from contextlib import suppress

import slicer

from isareg.errors import IsaregError
from ISARegistrationLib.Translation import _

_REQUIREMENT = ">=2.2"


def requireTorch() -> None:
    """Offer to install torch if it is missing or partly installed. Raise IsaregError if it stays so."""
    state = _getInstallationState()
    if all(state):
        return
    if any(state):
        question = _("PyTorch is only half installed in Slicer. Remove it and install it again?")
    else:
        question = _("ISA Registration needs PyTorch. Download and install it now? This takes some minutes.")
    missingMessage = _("PyTorch is not installed. Try again, or name a Python that has it under Settings.")
    if not slicer.util.confirmOkCancelDisplay(question):
        raise IsaregError(missingMessage)
    try:
        with slicer.util.WaitCursor():
            _installTorch(replace=any(state))
    except subprocess.CalledProcessError as error:
        message = _(
            "Installing PyTorch failed. The Python console shows why. On Windows the cause is often a path "
            "that is too long: enable long paths, or install Slicer in a directory with a shorter name."
        )
        raise IsaregError(message) from error
    if not all(_getInstallationState()):
        raise IsaregError(missingMessage)


def _getInstallationState() -> tuple[bool, bool]:
    """Return whether the torch package exists, and whether its RECORD file, which pip writes last, does."""
    importlib.invalidate_caches()
    spec = importlib.util.find_spec("torch")
    records = importlib.metadata.distributions(name="torch")
    return bool(spec and spec.origin), any(record.read_text("RECORD") for record in records)


def _installTorch(replace: bool) -> None:
    if importlib.util.find_spec("PyTorchUtils") is None:
        if hasattr(slicer.app, "extensionsManagerModel"):
            slicer.app.extensionsManagerModel().installExtensionFromServer("PyTorch")
        raise IsaregError(_("Install the PyTorch extension in the Extensions Manager, and restart Slicer."))
    import PyTorchUtils

    installer = PyTorchUtils.PyTorchUtilsLogic()
    if replace:
        # pip cannot remove what it has no record of, but it can install over it.
        with suppress(subprocess.CalledProcessError):
            installer.uninstallTorch()
    # The installer ends by importing torch, which can crash Slicer. This makes that import fail instead.
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        with suppress(ModuleNotFoundError):
            installer.installTorch(torchVersionRequirement=_REQUIREMENT)
    finally:
        del sys.modules["torch"]
