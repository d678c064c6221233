"""Three replicas that follow a real S3 server, through kills and an outage."""

import shutil

import numpy as np
import pytest

from benchmarks.harness.seaweed import BUCKET, Seaweed
from tensorside_client import Client
from tests.support.api import assert_same, counting, fetch, npy, npz, ok, refused, url
from tests.support.server import wait_until
from tests.support.sources import after_a_pass, gauge, source_status, versions, wait_until_ready

pytestmark = pytest.mark.skipif(
    not shutil.which("weed"), reason="needs SeaweedFS's weed, from conda-forge's seaweedfs"
)

TABLE, WIDER = counting((1000, 64)), counting((50_000, 64)) + 1  # the second goes up in parts


def test_replicas_converge_through_kills_and_an_outage(start_server, shm_path, tmp_path):
    def start(replica):
        options = (
            "--source",
            f"s3://{BUCKET}/live",
            "--follow",
            0.1,
            "--workers",
            1 + (replica == 0),
        )
        return start_server(*options, data_dir=shm_path / str(replica), env=s3.env)

    def put(key, content):
        return s3.bucket.put(f"live/{key}", content)["e_tag"].strip('"')

    def converge(table, etag):
        """Gives the digest, on which all agree."""
        for replica in replicas:
            served = {"path": "table.npy", "etag": etag}
            wait_until(lambda: served in source_status(replica.http)["objects"], 60)  # noqa: B023
            assert replica.http.get(url("table")).json()["source"] == served
            assert_same(fetch(replica.http, "table"), table)
        (digest,) = {after_a_pass(replica.http)["digest"] for replica in replicas}
        return digest

    with Seaweed(tmp_path) as s3:
        put("model.npz", npz(a=TABLE, b=TABLE))
        etag = put("table.npy", npy(TABLE))
        replicas = [wait_until_ready(start(replica)) for replica in range(3)]
        first = converge(TABLE, etag)

        with (
            Client(replicas[0].url) as client,
            client["table"].attach(follow=True) as neighbour,
        ):
            etag = put("table.npy", npy(WIDER))
            replicas[1].kill()  # perhaps in the middle of the load
            replicas[1] = wait_until_ready(start(1))
            assert converge(WIDER, etag) != first
            with neighbour.reading() as array:
                assert np.array_equal(array, WIDER)

        put("model.npz", b"not an archive")
        converge(TABLE, put("table.npy", npy(TABLE)))
        assert [gauge(replica.http, "source_failed_objects") for replica in replicas] == [1] * 3
        s3.bucket.delete("live/model.npz")
        converge(TABLE, etag := put("table.npy", npy(TABLE)))
        assert [versions(replica.http) for replica in replicas] == [{"table": 3}] * 3

        s3.kill()
        replicas[2].kill()
        replicas[2] = wait_until_ready(start(2))
        newcomer = start(3)
        for replica in [*replicas, newcomer]:
            assert wait_until(lambda: source_status(replica.http)["error"])["code"] == "busy"  # noqa: B023
        refused(newcomer.http.get("/readyz"), "busy")
        for replica in replicas:
            ok(replica.http.get("/readyz"))
            assert_same(fetch(replica.http, "table"), TABLE)

        s3.start()
        replicas.append(newcomer)
        converge(-TABLE, put("table.npy", npy(-TABLE)))
        ok(newcomer.http.get("/readyz"))
        assert [versions(replica.http)["table"] for replica in replicas[:3]] == [4] * 3
