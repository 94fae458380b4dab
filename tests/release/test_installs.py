"""The committed tree, installed in clean environments outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.release


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=clone, check=True)
    return next(clone.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file_under_one_name(clone, wheel):
    folders = ["acclimate", "cli", "models", "service", "training"]
    sources = subprocess.check_output(["git", "ls-files", *folders], cwd=clone, text=True).split()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {"acclimate/" + source.removeprefix("acclimate/") for source in sources}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_works_when_installed(origin, wheel, tmp_path):
    requirement = wheel if origin == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    try:
        subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", requirement], check=True)
        printed = subprocess.check_output([tmp_path / "env/bin/acclimate", "demo"], cwd=tmp_path, text=True)
    finally:
        shutil.rmtree(tmp_path / "env")  # gigabytes, with torch
    frozen, adapted = map(float, re.findall(r"([\d.]+)%", printed))
    assert adapted > frozen > 30
    assert "Try next" in printed
