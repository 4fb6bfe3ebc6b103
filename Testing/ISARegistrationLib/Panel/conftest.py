"""A test here that takes `app` runs inside desktop Slicer, where `app` is a driver.Driver.

Slicer loads these modules as well, so they do not import pytest, and import `qt` only inside a test.
"""

import os
import shutil
from pathlib import Path

import pytest

from desktop import MODULE, DesktopSlicer, getInstalledFiles, startDisplay


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker("desktop")


@pytest.fixture(scope="session")
def display():
    if not os.environ.get("SLICER_EXECUTABLE"):
        pytest.skip("needs desktop Slicer: set SLICER_EXECUTABLE")
    with startDisplay() as environment:
        yield environment


@pytest.fixture(scope="session")
def app(display, tmp_path_factory):
    """Slicer with the module as CMake installs it, in a directory with a space, a quote and an accent."""
    directory = tmp_path_factory.mktemp("slicer")
    installed = directory / "Zoë's modules"
    for name in getInstalledFiles():
        (installed / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(MODULE / name, installed / name)
    slicer = DesktopSlicer(directory, display, installed)
    yield slicer
    slicer.quit()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "app" not in pyfuncitem.funcargs:
        return None
    pyfuncitem.funcargs["app"].call(pyfuncitem.obj)
    return True
