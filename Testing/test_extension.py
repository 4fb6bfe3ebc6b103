"""The extension's build files and metadata, held against the tree."""

import json
import re

import SimpleITK as sitk

from desktop import MODULE, getInstalledFiles

ROOT = MODULE.parent


def read_metadata():
    return dict(re.findall(r'set\(EXTENSION_(\w+) "([^"$]+)"\)', (ROOT / "CMakeLists.txt").read_text()))


def test_cmake_installs_every_script_and_resource_and_nothing_else():
    files = [*MODULE.rglob("*.py"), *(path for path in (MODULE / "Resources").rglob("*") if path.is_file())]
    files += MODULE.glob("isareg/**/*.html")
    assert set(getInstalledFiles()) == {path.relative_to(MODULE).as_posix() for path in files}


def test_the_metadata_is_literal_and_agrees_with_the_catalogue_entry():
    entry = json.loads((ROOT / "ISARegistration.json").read_text())
    assert read_metadata().keys() >= {"HOMEPAGE", "CONTRIBUTORS", "DESCRIPTION", "ICONURL", "SCREENSHOTURLS"}
    assert entry["build_dependencies"] == read_metadata()["DEPENDS"].split() == ["PyTorch"]
    assert entry["category"] == "Registration"


def test_the_icon_and_screenshots_are_pngs_in_the_repository():
    def get_size(url):
        suffix = re.search(r"(ISARegistration/Resources|docs)/.*\.png$", url).group()
        return sitk.ReadImage(ROOT / suffix, imageIO="PNGImageIO").GetSize()

    assert get_size(read_metadata()["ICONURL"]) == (128, 128)
    assert all(get_size(url)[0] >= 800 for url in read_metadata()["SCREENSHOTURLS"].split())
