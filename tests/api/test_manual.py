"""docs/api.md says what the service does."""

import re
import subprocess

from app.http.problems import STATUSES
from tests.support.server import ROOT, clean_environment

MANUAL = (ROOT / "docs/api.md").read_text()


def test_the_examples_print_what_they_say(start_server):
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
    script = script.replace("localhost:8000", start_server().url)
    one_line_each = 'curl() { command curl -sS --noproxy "*" "$@"; echo; }\n'
    printed = subprocess.check_output(
        ["sh", "-ec", one_line_each + script], cwd=ROOT, env=clean_environment(), text=True
    )
    # A promise for each command: the comment that follows it, if there is one.
    promises = [command.partition("\n# ")[2].strip() for command in script.split("\ncurl ")[1:]]
    for line, promise in zip(printed.splitlines(), promises, strict=True):
        if promise:
            assert line == promise
        else:
            assert '"code":' not in line


def test_every_operation_parameter_and_error_is_named(http):
    paths = http.get("/openapi.json").json()["paths"]
    operations = [operation for path in paths.values() for operation in path.values()]
    words = {each["operationId"] for each in operations} | set(STATUSES)
    words |= {given["name"] for each in operations for given in each.get("parameters", [])}
    assert words - set(re.findall(r"[`?&{](\w+)(?=[`=}])", MANUAL)) == set()
