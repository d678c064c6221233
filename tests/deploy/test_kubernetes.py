"""deploy/kubernetes.yaml: its schema, and its own settings and probes on a real service."""

import os
import subprocess

import httpx
import kubernetes_validate
import numpy as np
import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from tests.examples.onnx_server import OnnxServer, expected_outputs, small_model
from tests.support.api import assert_same, counting, fetch, load, npy, refused, register, url
from tests.support.server import ROOT, wait_until
from tests.support.sources import wait_until_ready

DEPLOYMENT, SERVICE = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
(SIDECAR,) = POD["initContainers"]
(NEIGHBOUR,) = POD["containers"]
(GROUP,) = POD["securityContext"]["supplementalGroups"]

TOKEN, READ_TOKEN = "from-the-secret", "for-dashboards"
POD_ADDRESS = "127.0.0.2"  # ours, but not an address that the service takes for local
TRITON_PORTS = {8000, 8001, 8002}

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as the pod's users")


def environment(container):
    return {variable["name"]: variable.get("value", TOKEN) for variable in container["env"]}


def ports(container):
    return {port["name"]: port["containerPort"] for port in container["ports"]}


def size_bytes(quantity):
    return TypeAdapter(ByteSize).validate_python(quantity.removesuffix("B") + "B")


def as_user(container, groups=(GROUP,), may_read_python=False):
    """A command prefix. Python and the checkout may lie in root's home, closed to others."""
    ids = container["securityContext"]
    prefix = ["setpriv", f"--reuid={ids['runAsUser']}", f"--regid={ids['runAsGroup']}"]
    prefix += [f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"]
    if may_read_python:
        prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return prefix


@pytest.fixture
def start_sidecar(start_server, shm_path):
    """With the manifest's environment, but for a free port, and volumes of the test's own."""
    (shm_path / "tokens").write_text(f"{TOKEN}\n{READ_TOKEN} read\n")
    (shm_path / "source").mkdir()
    mounted = {
        "TENSORSIDE_TOKEN_FILE": f"{shm_path}/tokens",
        "TENSORSIDE_SOURCE": f"{shm_path}/source",
    }

    def start(prefix=(), **overrides):
        shm_path.chmod(0o1777)  # as an emptyDir in memory
        env = environment(SIDECAR) | mounted | overrides
        if not prefix:
            env["TENSORSIDE_SHARE_GROUP"] = str(os.getegid())
        sidecar = start_server(env=env, prefix=prefix)
        sidecar.http.headers["Authorization"] = f"Bearer {TOKEN}"
        return sidecar

    return start


def from_the_cluster(sidecar, path, **headers):
    transport = httpx.HTTPTransport(local_address=POD_ADDRESS)
    with httpx.Client(transport=transport, headers=headers, timeout=60) as http:
        return http.get(f"http://{POD_ADDRESS}:{sidecar.port}{path}")


def passes(sidecar, probe):
    return from_the_cluster(sidecar, SIDECAR[probe]["httpGet"]["path"]).is_success


@pytest.mark.parametrize("version", ["1.29", kubernetes_validate.utils.latest_version()])
@pytest.mark.parametrize("resource", [DEPLOYMENT, SERVICE], ids=lambda resource: resource["kind"])
def test_the_schema_holds(resource, version):
    assert version.startswith(kubernetes_validate.validate(resource, version, strict=True))


def test_the_sidecar_is_native_and_holds_the_server_back_until_ready():
    assert SIDECAR["restartPolicy"] == "Always"
    assert SIDECAR["startupProbe"]["httpGet"]["path"] == "/readyz"


def test_probes_service_and_server_use_the_sidecars_port():
    port = int(environment(SIDECAR)["TENSORSIDE_PORT"])
    assert port not in TRITON_PORTS
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert ports(SIDECAR)[SIDECAR[probe]["httpGet"]["port"]] == port
    assert f"--service=http://127.0.0.1:{port}" in NEIGHBOUR["args"]
    offered = {entry["name"]: entry["port"] for entry in SERVICE["spec"]["ports"]}
    assert offered == ports(SIDECAR) | ports(NEIGHBOUR)


def test_the_capacity_runs_out_before_the_volume_and_the_memory():
    volume = POD["volumes"][0]
    assert volume["emptyDir"]["medium"] == "Memory"
    capacity = size_bytes(environment(SIDECAR)["TENSORSIDE_CAPACITY"])
    limit = size_bytes(SIDECAR["resources"]["limits"]["memory"])
    assert capacity < size_bytes(volume["emptyDir"]["sizeLimit"]) < limit - size_bytes("512Mi")


def test_both_containers_see_the_data_folder_in_one_dev_shm():
    mount = {"name": POD["volumes"][0]["name"], "mountPath": "/dev/shm"}
    assert SIDECAR["volumeMounts"][:1] == NEIGHBOUR["volumeMounts"] == [mount]
    assert environment(SIDECAR)["TENSORSIDE_DATA_DIR"].startswith("/dev/shm/")


def test_probes_need_no_token_but_tensors_do(start_sidecar):
    sidecar = start_sidecar()
    wait_until_ready(sidecar)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert passes(sidecar, probe)
    refused(from_the_cluster(sidecar, "/v1/tensors"), "unauthorized")
    assert from_the_cluster(sidecar, "/v1/tensors", Authorization=f"Bearer {TOKEN}").is_success
    assert TOKEN not in sidecar.log

    too_much = size_bytes(environment(SIDECAR)["TENSORSIDE_CAPACITY"]) + 1
    reply = sidecar.http.put(url("big"), json={"dtype": "uint8", "shape": [too_much]})
    assert "capacity" in refused(reply, "no_space")


def test_tokens_come_from_the_mounted_secret_and_rotate(start_sidecar, shm_path):
    volume, mount = POD["volumes"][1], SIDECAR["volumeMounts"][1]
    (item,) = volume["secret"]["items"]
    assert mount == {"name": volume["name"], "mountPath": mount["mountPath"], "readOnly": True}
    assert environment(SIDECAR)["TENSORSIDE_TOKEN_FILE"] == f"{mount['mountPath']}/{item['path']}"

    sidecar, reader = start_sidecar(), f"Bearer {READ_TOKEN}"
    assert (
        "tensorside_source_up" in from_the_cluster(sidecar, "/metrics", Authorization=reader).text
    )
    refused(sidecar.http.delete(url("x"), headers={"Authorization": reader}), "forbidden")
    (shm_path / "tokens").write_text("another\n")
    wait_until(lambda: sidecar.http.get("/v1/tensors").status_code == 401)


def test_the_startup_probe_waits_for_the_preload(start_sidecar, tmp_path):
    table = counting((4, 3))
    (tmp_path / "table.npy").write_bytes(npy(table)[:-1])
    sidecar = start_sidecar(TENSORSIDE_SOURCE=str(tmp_path))
    wait_until(lambda: "preload failed" in sidecar.log)
    assert passes(sidecar, "livenessProbe")
    assert not passes(sidecar, "startupProbe")

    np.save(tmp_path / "table.npy", table)
    wait_until(lambda: passes(sidecar, "startupProbe"), 60)
    assert_same(fetch(sidecar.http, "table"), table)


@needs_root
def test_the_group_opens_the_buffers_and_nothing_else(start_sidecar):
    sidecar = start_sidecar(as_user(SIDECAR, may_read_python=True))
    tensor = register(sidecar.http, "x", dtype="uint8", shape=[8], fill=1)

    def can_open(path, redirection, **who):
        command = [*as_user(NEIGHBOUR, **who), "sh", "-c", f': {redirection} "$0"', path]
        return subprocess.run(command, capture_output=True).returncode == 0

    for path in (tensor["path"], "/dev/shm" + tensor["shm_key"]):
        assert os.stat(path).st_uid != NEIGHBOUR["securityContext"]["runAsUser"]
        assert can_open(path, "<>")
        assert not can_open(path, "<", groups=())
    assert not can_open(sidecar.data_dir / "catalog.sqlite", "<")
    assert not can_open(sidecar.data_dir / "buffers/another", ">")


@needs_root
def test_the_pod_runs_a_model_as_two_users(start_sidecar, tmp_path):
    sidecar = start_sidecar(as_user(SIDECAR, may_read_python=True))
    model = small_model(tmp_path)
    with OnnxServer(
        model,
        *NEIGHBOUR["args"][1:],
        f"--service={sidecar.url}",
        env=environment(NEIGHBOUR),
        prefix=as_user(NEIGHBOUR, may_read_python=True),
    ) as neighbour:
        image = counting((1, 3, 8, 10))
        load(sidecar.http, "image", image)
        assert neighbour.run(token=TOKEN).is_success
    assert_same(fetch(sidecar.http, "scores"), expected_outputs(model, image)["scores"])
