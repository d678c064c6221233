"""The service's writes and deletes, as they happen."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from tensorside_client.errors import CutShort, TensorsideError
from tensorside_client.http import Transport
from tensorside_client.targets import query
from tensorside_client.waiting import Outage

_HEARTBEAT_SECONDS = 15  # the longest that the service stays silent


class Event(NamedTuple):
    """`ready` comes once, after the tensors that were there already. It names no tensor."""

    kind: Literal["written", "deleted", "ready"]
    name: str = ""
    id: int = 0
    version: int = 0


def events(transport: Transport, prefix: str) -> Iterator[Event]:
    """After a break it connects again, and gives only what has changed meanwhile."""
    written: dict[str, Event] = {}
    outage, was_ready = Outage(), False
    while True:
        unconfirmed = set(written)
        try:
            for event in _stream(transport, prefix):
                if event.kind == "ready":
                    outage.end()
                    for name in sorted(unconfirmed):
                        yield written.pop(name)._replace(kind="deleted")
                    if not was_ready:
                        was_ready = True
                        yield event
                elif event.kind == "deleted":
                    written.pop(event.name, None)
                    yield event
                else:
                    unconfirmed.discard(event.name)
                    if written.get(event.name) != event:
                        written[event.name] = event
                        yield event
        except TensorsideError as error:
            if not was_ready:
                raise
            outage.pause_or_raise(error)


def _stream(transport: Transport, prefix: str) -> Iterator[Event]:
    target = "/v1/events" + query({"prefix": prefix})
    with transport.stream("GET", target, wait=_HEARTBEAT_SECONDS) as download:
        if not download.header("content-type").startswith("text/event-stream"):
            raise download.foreign(download.read(120))
        yield from _parsed(download.lines())
    raise CutShort(f"{transport.url} has ended its stream of events; it may be stopping")


def _parsed(lines: Iterable[bytes]) -> Iterator[Event]:
    kind = b""
    for line in lines:
        field, _, value = line.partition(b": ")
        if field == b"event":
            kind = value
        elif field == b"data" and kind == b"ready":
            yield Event("ready")
        elif field == b"data" and kind in (b"written", b"deleted"):
            data = json.loads(value)
            what: Literal["written", "deleted"] = "written" if kind == b"written" else "deleted"
            yield Event(what, data["name"], data["id"], data["version"])
