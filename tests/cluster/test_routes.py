"""The single server's own tests of its routes, on `--ray local`."""

import inspect
from contextlib import suppress

import httpx
import psutil
import pytest

from acclimate.cli.launch import running_server
from tests.helpers import eventually, metric
from tests.service import test_labels, test_oip, test_predict, test_sockets, test_streams

pytestmark = pytest.mark.release

# Ray's proxy reads a socket however far behind its client is.
DIFFERENT = {"test_a_client_that_does_not_read_is_paused"}
server = test_oip.server

for module in (test_labels, test_oip, test_predict, test_sockets, test_streams):
    for title, member in vars(module).items():
        if title.startswith("test_") and title not in DIFFERENT:
            fixtures = set(inspect.signature(member).parameters)
            if fixtures & {"url", "http", "client"} and "serve" not in fixtures:
                globals()[title] = member


@pytest.fixture(scope="module")
def cluster(bundle_path, postgres):
    with running_server(bundle_path, postgres.new(), "--ray", "local") as running:
        yield running


@pytest.fixture(scope="module")
def url(cluster):
    return cluster[0]


def test_a_client_that_leaves_cancels_nothing_and_harms_no_other(http, client, shifted, name):
    files = [("files", file.read_bytes()) for file in shifted[:256]]
    client.stream(name).configure(method="retrain-heads", batch=1, steps=10)  # slow to answer
    for _ in range(3):
        with suppress(httpx.ReadTimeout):
            http.post(f"/v1/streams/{name}/predict", files=files, timeout=httpx.Timeout(30, read=0.4))
    eventually(lambda: client.stream(name).describe().images == 768)
    assert metric(http, "acclimate_errors_total", code="unavailable") == 0


def test_a_local_cluster_runs_none_of_ray_s_usage_reporting(cluster):
    commands = [" ".join(child.cmdline()) for child in psutil.Process(cluster[1].pid).children(recursive=True)]
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard/dashboard.py" in command for command in commands)
