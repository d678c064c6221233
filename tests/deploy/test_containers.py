"""The Dockerfile and docker-compose.yml: what can be tried of them with no container engine."""

import json
import re
import subprocess
import sys
import tomllib
from urllib.parse import urlsplit

import httpx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.examples.onnx_server import OnnxServer, small_model
from tests.support.api import counting, load, ok, refused
from tests.support.server import ROOT, clean_environment

# A line's continuations are joined, and variables take their defaults.
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = re.sub(r"\$\{\w+:-(\w+)\}", r"\1", (ROOT / "docker-compose.yml").read_text())
SERVICES = yaml.safe_load(COMPOSE)["services"]
IMAGE_SETTINGS = dict(re.findall(r"(TENSORSIDE_\w+)=(\S+)", DOCKERFILE))


def settings(service):
    return IMAGE_SETTINGS | SERVICES[service]["environment"]


def is_healthy(port):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", DOCKERFILE)[1])
    env = clean_environment(TENSORSIDE_PORT=str(port))
    return (
        subprocess.run([sys.executable, *arguments], env=env, capture_output=True).returncode == 0
    )


def test_every_dependency_of_the_image_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    for need in map(Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]):
        assert pins[canonicalize_name(need.name)] in need.specifier


@pytest.mark.parametrize("dockerfile", ["Dockerfile", "examples/onnx_runtime/Dockerfile"])
def test_what_an_image_copies_exists_and_is_not_ignored(dockerfile):
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    context = {path for pattern in allowed for path in ROOT.glob(pattern)}
    lines = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / dockerfile).read_text(), re.MULTILINE)
    copied = {ROOT / source for line in lines for source in line.split()}
    assert copied
    assert copied <= context


def test_the_health_check_passes_only_while_the_service_is_ready(start_server, tmp_path):
    (tmp_path / "cut.npy").write_bytes(b"\x93NUMPY")
    preloading = start_server("--source", tmp_path, "--preload", env=IMAGE_SETTINGS)
    assert not is_healthy(preloading.port)
    preloading.stop()
    assert is_healthy(start_server(env=IMAGE_SETTINGS).port)


@pytest.mark.parametrize("service", SERVICES)
def test_ports_are_published_on_loopback_under_their_own_number(service):
    (published,) = SERVICES[service]["ports"]
    address, outside, inside = published.split(":")
    assert (address, outside) == ("127.0.0.1", inside)
    if "command" in SERVICES[service]:
        assert f"--port={inside}" in SERVICES[service]["command"]
    else:
        assert settings(service)["TENSORSIDE_PORT"] == inside


def test_the_printed_link_carries_a_token_that_works(start_server):
    service = start_server(env=settings("tensorside"))
    link = urlsplit(re.search(r"docs +(\S+)", service.log)[1])
    assert f"{link.scheme}://{link.netloc}" == service.url
    assert "swagger" in ok(httpx.get(link.geturl(), trust_env=False)).text
    refused(service.http.get("/v1/tensors"), "unauthorized")
    token = link.fragment.removeprefix("token=")
    ok(service.http.get("/v1/tensors", headers={"Authorization": f"Bearer {token}"}))


def test_the_onnx_profile_finds_the_token_that_its_service_made(start_server, tmp_path):
    sidecar = start_server(env=settings("sidecar"))
    assert SERVICES["sidecar"]["volumes"] == SERVICES["onnx-runtime"]["volumes"]
    options = [
        option.replace(settings("sidecar")["TENSORSIDE_DATA_DIR"], str(sidecar.data_dir)).replace(
            f"http://sidecar:{settings('sidecar')['TENSORSIDE_PORT']}", sidecar.url
        )
        for option in SERVICES["onnx-runtime"]["command"][1:]
    ]
    assert f"--service={sidecar.url}" in options
    token = re.search(r"#token=(\w+)", sidecar.log)[1]
    sidecar.http.headers["Authorization"] = f"Bearer {token}"
    with OnnxServer(small_model(tmp_path), *options) as neighbour:
        load(sidecar.http, "image", counting((1, 3, 8, 10)))
        assert ok(neighbour.run(token=token)).json()["outputs"]["scores"] == 1
