"""Clients race on two workers while these are killed; then the folder is checked for leaks."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.soak import history
from benchmarks.soak.client import Client
from benchmarks.soak.live import LiveClient
from benchmarks.soak.service import Service, running
from core.storage import Store

_CLIENTS = 6
_WHOLE_SERVICE_EVERY = 8  # kills


class Report(NamedTuple):
    writes: int
    reads: int
    unanswered: int
    kills: int
    faults: list[str]


def soak(parent: Path, seconds: float, kill_every_seconds: float | None, seed: int = 0) -> Report:
    with running(parent, workers=2) as service, ThreadPoolExecutor(_CLIENTS + 1) as threads:
        checker, *racers = clients = [Client(service, seed + n) for n in range(_CLIENTS + 1)]
        _wait_for_workers(service)
        checker.populate()
        checker.close()
        deadline, kills = time.monotonic() + seconds, 0
        races = [threads.submit(client.run_until, deadline) for client in racers]
        live = LiveClient(service, seed)
        races.append(threads.submit(live.run_until, deadline))
        if kill_every_seconds:
            kills = _keep_killing(service, deadline, kill_every_seconds, random.Random(seed))
        for race in races:
            race.result()
        service.kill()
        service.start()
        checker.read_everything()
        checker.close()
        live.check_at_rest()
        service.kill()
        faults = live.faults + _leaks(service.data_dir)
        if "Traceback" in (log := service.log.read_text()):
            faults.append(f"the service's log has an error:\n{log}")
    events = [event for client in clients for event in client.events]
    faults += [*(fault for client in clients for fault in client.faults), *history.faults(events)]
    writes = sum(event.writes for event in events if event.answered)
    unanswered = sum(not event.answered for event in events)
    return Report(writes, len(events) - writes - unanswered, unanswered, kills, faults)


def _keep_killing(service: Service, deadline: float, every: float, chance: random.Random) -> int:
    kills = 0
    while time.monotonic() + (pause := chance.uniform(0, 2 * every)) < deadline:
        time.sleep(pause)
        kills += 1
        if kills % _WHOLE_SERVICE_EVERY:
            os.kill(chance.choice(_wait_for_workers(service)), signal.SIGKILL)
        else:
            service.kill()
            service.start()
    return kills


def _wait_for_workers(service: Service) -> list[int]:
    while len(workers := service.workers()) < 2:
        service.wait_until_up()
        time.sleep(0.02)
    return workers


def _leaks(data_dir: Path) -> list[str]:
    with Store(data_dir) as store:
        entries = [row.entry for row in store.catalog.rows(store.catalog.listing("", "name"))]
        files = os.listdir(store.folder.buffers) + os.listdir(store.folder.staging)
    return [f"{file} has leaked" for file in set(files) - {entry.file for entry in entries}]
