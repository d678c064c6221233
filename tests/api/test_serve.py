"""The `tensorside` command: settings, sockets, the token that it makes, and refusals to start."""

import os
import re
import socket
import stat
import subprocess
import sys

import numpy as np
import pytest

from app.server import cli, serve
from app.settings import Settings, unknown_variables
from tests.api.wire import client_of
from tests.support.api import load, ok, refused
from tests.support.server import ROOT, clean_environment, wait_until


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command in this process: for what prints or fails before any worker starts."""
    for key in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(key)
    monkeypatch.setattr(serve.logging.config, "dictConfig", lambda config: None)
    monkeypatch.setattr(serve, "_export", lambda settings: None)
    monkeypatch.setattr(serve, "_run", lambda *_: pytest.fail("it should not have started"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tensorside", *map(str, arguments)])
        try:
            cli.main()
        except SystemExit as exit:
            return exit.code or capsys.readouterr().out
        return capsys.readouterr().out

    return run


def modes(folder):
    return {path: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


def test_it_prints_where_everything_is_and_logs_no_request(server):
    assert [line.split()[1:] for line in server.log.splitlines()[:4]] == [
        ["listening", "on", server.url],
        ["docs", f"{server.url}/docs"],
        ["viewer", f"{server.url}/"],
        ["data", str(server.data_dir)],
    ]
    assert "/healthz" not in server.log


def test_settings_come_from_flags_then_the_environment(monkeypatch, run):
    given = {"PORT": "1", "WORKERS": "3", "CAPACITY": "8GiB", "TOKEN": "abc\n", "SOURCE": ""}
    for key, value in given.items():
        monkeypatch.setenv(f"TENSORSIDE_{key}", value)
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    found = Settings(port=2)
    assert (found.host, found.port, found.workers, found.capacity) == ("127.0.0.1", 2, 3, 8 << 30)
    assert (found.token, found.source, str(found.data_dir)) == ("abc", None, "/data/tensorside")
    assert run("token") == "abc\n"


def test_help_and_the_manual_name_every_setting(run):
    flags = {"--" + name.replace("_", "-") for name in Settings().model_dump()}
    for text in (run("serve", "--help"), (ROOT / "docs/running.md").read_text()):
        assert flags <= set(re.findall(r"--[a-z-]+", text))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--port", 70000], "--port"),
        (["--host", "a..b"], "--host"),
        (["--root-path", "tensors"], "such as /tensors"),
        (["--app", "nowhere:app"], "module:attribute"),
        (["--app", "app.main:nothing", "--workers", 2], '"nothing" not found'),
        (["--token", "a", "--read-token", "a"], "the same"),
        (["--workers", 0], "TENSORSIDE_WORKERS"),
        (["--capacity", "lots"], "8GiB"),
        (["--token", "s3cret token"], "no space"),
        (["--token", ""], "empty"),
        (["--source", ""], "empty"),
        (["--source", "{}/absent"], "neither a folder"),
        (["--preload"], "--source"),
        (["--share-group", "no-such-group"], "no-such-group"),
        (["--share-group", 2**40], "no group"),
        (["--data-dir", "{}/file"], "--data-dir"),
        (["--uds", "{}/file"], "--uds"),
    ],
    ids=str,
)
def test_a_refusal_to_start_is_one_line_that_names_the_cause(run, tmp_path, options, words):
    (tmp_path / "file").write_text("kept")
    options = [str(option).format(tmp_path) for option in options]
    message = run("serve", "--port", 0, "--data-dir", tmp_path / "data", *options)
    assert words in message
    assert "\n" not in message and "s3cret" not in message
    assert (tmp_path / "file").read_text() == "kept"


def test_a_port_that_is_taken(run, server, tmp_path):
    message = run("serve", "--data-dir", tmp_path, "--port", server.port)
    assert f"{server.port}: Address already in use" in message


def test_beyond_loopback_it_makes_a_token_and_keeps_it(run, start_server, shm_path):
    assert "no token" in run("token", "--data-dir", shm_path / "data")
    tokens = set()
    for options in (["--workers", 2], []):
        server = start_server("--host", "0.0.0.0", *options)
        token = run("token", "--data-dir", server.data_dir).strip()
        assert f"{server.url}/docs#token={token}\n" in server.log
        refused(server.http.get("/v1/tensors"), "unauthorized")
        ok(server.http.get("/v1/tensors", headers={"Authorization": f"Bearer {token}"}))
        tokens.add(token)
        server.kill()
    assert len(tokens) == 1 and len(token) >= 32
    assert modes(server.data_dir)[server.data_dir / "token"] == 0o600


def test_uds_alone_opens_no_port_even_beside_a_kubernetes_service(run, tmp_path):
    path, options = tmp_path / "s", ["--data-dir", tmp_path / "data", "--uds", tmp_path / "s"]
    with socket.socket(socket.AF_UNIX) as left_by_a_crash:
        left_by_a_crash.bind(str(path))
    command = [sys.executable, "-m", "app", "serve", *options]
    env = clean_environment(TENSORSIDE_PORT="tcp://127.0.0.1:8500")
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().split()[1:] == ["listening", "on", f"unix:{path}"]
            with client_of("http://any-name", uds=str(path)) as http:
                ok(http.get("/v1/tensors"))
            assert "another service" in run("serve", *options)
        finally:
            process.terminate()
    assert (process.returncode, path.exists()) == (0, False)


def test_the_folder_and_the_socket_are_private_or_open_to_one_group(start_server, shm_path):
    group = 4242 if os.geteuid() == 0 else os.getegid()
    data, path = shm_path / "data", shm_path / "s"
    lax = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
    for step, sharing in enumerate([[], ["--share-group", group], []]):
        server = start_server("--uds", path, *sharing, prefix=lax)
        for _ in ("registers", "stages"):
            load(server.http, f"t{step}", np.ones(1 << 18))
        shared = {data: 0o750, data / "buffers": 0o750, path: 0o660}
        shared |= dict.fromkeys(data.glob("buffers/*"), 0o660)
        found = modes(data) | modes(path)
        assert {p: mode for p, mode in found.items() if mode & 0o77} == (shared if sharing else {})
        assert not sharing or {each.stat().st_gid for each in shared} == {group}
        server.kill()


def test_workers_do_not_outlive_a_killed_supervisor(start_server):
    server = start_server("--workers", 2)
    server.process.kill()

    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    assert wait_until(port_is_free, 60)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_elsewhere_it_says_that_it_needs_linux(platform):
    script = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(["fcntl", "grp", "resource", "uvloop"]))
        from app.server.cli import main
        sys.platform = "{platform}"
        main()
    """
    done = subprocess.run([sys.executable, "-c", script, "serve"], cwd=ROOT, capture_output=True)
    assert done.returncode == 1
    assert re.fullmatch(rb"tensorside: .*Linux.*container.*\n", done.stderr)


def test_only_variables_that_are_nobodys_are_warned_of(monkeypatch, run):
    others = ["URL", "SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT_8000_TCP_ADDR", "CANARY_PORT"]
    for name in [*others, "CAPACITY", "DATADIR"]:
        monkeypatch.setenv(f"TENSORSIDE_{name}", "1")
    (warning,) = unknown_variables()
    assert re.search("TENSORSIDE_DATADIR.*TENSORSIDE_DATA_DIR", warning)


def test_where_callers_cannot_be_identified_it_makes_a_token(monkeypatch, run, tmp_path):
    started = []
    monkeypatch.setattr(serve, "can_identify_callers", lambda: False)
    monkeypatch.setattr(serve, "_run", lambda settings, _: started.append(settings) or sys.exit())
    run("serve", "--data-dir", tmp_path, "--port", 0)
    assert started[0].token == (tmp_path / "token").read_text().strip()
