import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from acclimate.service.settings import ServerSettings
from tests.helpers import ROOT


@pytest.fixture
def services(program):
    def resolved(*options, **variables):
        command = [program("docker-compose"), "-f", "docker-compose.yml", *options, "config", "--format", "json"]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))["services"]

    return resolved


def test_the_stack_is_pinned_on_loopback_and_has_no_password(services):
    found = services()
    assert set(found) == {"acclimate", "prometheus", "grafana"}
    assert [port["host_ip"] for service in found.values() for port in service["ports"]] == ["127.0.0.1"] * 3
    assert all(re.search(r":v?\d+\.\d+\.\d+$", found[name]["image"]) for name in ("prometheus", "grafana"))
    assert "PASSWORD" not in json.dumps(found)
    mounts = [volume for service in found.values() for volume in service["volumes"]]
    assert all(Path(mount["source"]).is_dir() for mount in mounts if mount["type"] == "bind")


def test_the_profile_the_override_and_a_bundle_of_one_s_own(services, tmp_path):
    found = services("-f", "docker/gpu.yml", "--profile", "demo", BUNDLE=str(tmp_path))
    own = found["acclimate"]
    assert "traffic" in found
    assert ("bind", str(tmp_path), "/bundle") in [(v["type"], v["source"], v["target"]) for v in own["volumes"]]
    options = {name.removeprefix("ACCLIMATE_").lower(): value for name, value in own["environment"].items()}
    assert ServerSettings.parse(options | {"bundle": tmp_path}).device == "cuda"
