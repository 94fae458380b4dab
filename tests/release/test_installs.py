"""The committed tree, installed in clean environments outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager

import httpx
import pytest
import yaml

from tests.helpers import ROOT, eventually, free_port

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


def test_the_dockerfile_s_commands_install_train_and_serve(clone, tmp_path):
    """With no Docker: its commands, in a clean environment, on the files that .dockerignore lets in."""
    (tmp_path / "bundle").mkdir()
    for line in (clone / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            (copy := tmp_path / "source" / line[1:]).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (clone / line[1:]).is_dir() else shutil.copy)(clone / line[1:], copy)
    port = free_port()
    text = re.sub(r"(?<=[ \"])/(source|bundle)", rf"{tmp_path}/\1", (clone / "docker/Dockerfile").read_text())
    [install] = re.findall(r"^RUN (pip .*)", text, re.MULTILINE)
    check, start = map(json.loads, re.findall(r"CMD (\[.*\])", text.replace("8000", port)))
    variables = yaml.safe_load((clone / "docker-compose.yml").read_text())["services"]["acclimate"]["environment"]
    variables |= {
        "BUNDLE": "",
        "ACCLIMATE_HOST": "127.0.0.1",
        "ACCLIMATE_PORT": port,
        "PATH": f"{tmp_path}/env/bin:{os.defpath}",
    }
    clean = {"cwd": tmp_path, "env": os.environ | variables}

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    try:
        subprocess.run(install, shell=True, check=True, **clean)
        with stopped_after(subprocess.Popen(start, **clean)) as server:
            while subprocess.run(check, stderr=subprocess.DEVNULL, **clean).returncode:
                assert server.poll() is None
                time.sleep(2)
            url = f"http://127.0.0.1:{port}"
            with stopped_after(subprocess.Popen(["python", "-m", "acclimate.cli.traffic", url], **clean)):
                eventually(lambda: any(s["labels"] for s in httpx.get(f"{url}/v1/streams").json()["streams"]))
            assert "export" in httpx.get(f"{url}/charts.js").text
        assert server.returncode == 0
    finally:
        shutil.rmtree(tmp_path / "env")


@contextmanager
def stopped_after(process):
    with process:
        try:
            yield process
        finally:
            process.terminate()
