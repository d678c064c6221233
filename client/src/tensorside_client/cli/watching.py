"""watch: a line for each write and delete, as it happens."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tensorside_client.cli import exits
from tensorside_client.cli.output import show, show_json
from tensorside_client.client import Client
from tensorside_client.errors import TensorsideError
from tensorside_client.events import Event
from tensorside_client.results import Record
from tensorside_client.results.statistics import non_finite_count
from tensorside_client.results.text import brief
from tensorside_client.targets import tensor_path


def watch(client: Client, arguments: Namespace) -> None:
    for line in islice(_lines(client, arguments), arguments.count):
        if arguments.json:
            show_json(line)
        else:
            show(_text(line))
        sys.stdout.flush()


def _lines(client: Client, arguments: Namespace) -> Iterator[dict[str, Any]]:
    is_wanted = not arguments.new
    shown: dict[str, tuple[int, int]] = {}
    for event in client.events(arguments.prefix):
        if event.kind == "ready":
            is_wanted = True
        elif not is_wanted:
            continue
        elif event.kind == "deleted":
            shown.pop(event.name, None)
            yield _line(client, event, with_statistics=False)
        elif (event.id, event.version) > shown.get(event.name, (0, 0)):
            line = _line(client, event, arguments.stats)
            shown[event.name] = event.id, line["version"]
            yield line


def _line(client: Client, event: Event, with_statistics: bool) -> dict[str, Any]:
    line = {"event": event.kind, "name": event.name, "id": event.id, "version": event.version}
    if not with_statistics:
        return line
    try:
        # These name their own version, which may be later than the event's.
        target = f"{tensor_path(event.name)}/stats?if_id={event.id}"
        return line | Record(client.transport.json("GET", target))
    except TensorsideError as error:
        if not exits.concerns_one_tensor(error):
            raise
        return line | {"error": exits.problem_of(error)}


def _text(line: dict[str, Any]) -> str:
    now = time.time()
    moment = f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03}"
    words = [moment, line["event"], line["name"], f"version {line['version']}"]
    if "error" in line:
        words.append(line["error"]["detail"])
    elif "count" in line:
        words += (f"{key} {brief(line[key])}" for key in ("min", "max", "mean", "std"))
        words.append(f"non-finite {non_finite_count(Record(line)):,}")
    return "  ".join(words)
