import os
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.api.wire import client_of
from tests.support.api import load, npy, ok, url
from tests.support.server import wait_until

ARRAY = np.ones(1 << 18)


def scrape(http):
    """Each sample's value, by its name less `tensorside_` and its labels' values."""
    families = text_string_to_metric_families(ok(http.get("/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    assert all(sample.name.startswith("tensorside_") for sample in samples)
    return {(s.name[11:], *map(s.labels.get, sorted(s.labels))): s.value for s in samples}


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_metrics_add_up_across_workers_and_outlive_them(start_server):
    server = start_server("--workers", 2, "--capacity", "1GiB")
    wait_until(lambda: len(list(server.data_dir.glob("metrics/*"))) == 2, 60)
    workers = server.worker_pids
    for worker in workers:
        with stopped(worker), client_of(server.url) as http:  # so the other one answers
            load(http, "private-name", ARRAY)
            for index in (0, 1, 2, -1):
                http.get(url("private-name", f"/at?index={index}"))
            ok(http.get(url("private-name", "/data")))
            http.get("/v1/private-path")
    expected = {
        ("requests_total", "load", "201"): 1,
        ("requests_total", "load", "200"): 1,
        ("requests_total", "at", "200"): 6,
        ("requests_total", "at", "422"): 2,
        ("requests_total", "unknown", "404"): 2,
        ("request_duration_seconds_count", "at"): 8,
        ("request_duration_seconds_bucket", "+Inf", "at"): 8,
        ("received_bytes_total", "load"): 2 * len(npy(ARRAY)),
        ("sent_bytes_total", "read"): 2 * len(npy(ARRAY)),
        ("tensors",): 1,
        ("buffer_bytes",): ARRAY.nbytes,
        ("capacity_bytes",): 1 << 30,
    }
    wait_until(lambda: scrape(server.http).get(("requests_total", "unknown", "404")) == 2)
    found = scrape(server.http)
    assert {key: found[key] for key in expected} == expected
    assert found["request_duration_seconds_sum", "at"] > 0
    assert "private" not in str(found)

    os.kill(workers[0], signal.SIGKILL)
    with client_of(server.url) as http:
        assert scrape(http).items() >= expected.items()
