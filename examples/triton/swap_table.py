"""Look rows up through Triton, then count torn inputs while the table is loaded again and again.

Every load fills the table with one number, so an answer that holds two has seen half a load.
"""

import argparse
import itertools
import os
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import httpx
import numpy as np
from shared_triton import Region, Regions, Triton, TritonError

from tensorside_client import Client, TensorsideError

COLUMNS = 256
LOOKUPS = 64

Infer = Callable[[str, Regions, Regions], None]


class Counts(NamedTuple):
    torn: int
    tables_seen: int


class Lookup:
    """The `lookup` model, with two tables to choose from and ids spread over all their rows."""

    def __init__(self, client: Client, triton: Triton, prefix: str, rows: int) -> None:
        self._client, self._triton = client, triton
        self._table = np.arange(rows * COLUMNS, dtype=np.float32).reshape(rows, COLUMNS)
        self._ids = np.linspace(0, rows - 1, LOOKUPS, dtype=np.int64)
        self.tables = [triton.share(client.load(f"{prefix}table-{k}", self._table)) for k in "ab"]
        self._ids_region = triton.share(client.load(f"{prefix}ids", self._ids))
        self._rows = client.register(f"{prefix}rows", dtype="float32", shape=(LOOKUPS, COLUMNS))
        self._rows_region = triton.share(self._rows)

    def check_one_request(self) -> None:
        self._request(self._triton.infer, self.tables[0])
        got, expected = self._rows.at(index=(3, 5)), self._table[self._ids[3], 5]
        print(f"rows[3, 5] is {got}, and table[ids[3], 5] is {expected}")
        if not np.array_equal(self._rows, self._table[self._ids]):
            raise TritonError("the rows are wrong; can Triton's Python backend use its NumPy?")

    def count_torn(self, infer: Infer, tables: list[Region], requests: int) -> Counts:
        """Each load goes into the next of `tables`, which requests use from then on."""
        current = self._load(tables[-1], 0)
        finished = threading.Event()

        def keep_loading() -> None:
            nonlocal current
            for number, table in enumerate(itertools.cycle(tables), start=1):
                if finished.is_set():
                    return
                current = self._load(table, number)

        torn, seen = 0, set()
        with ThreadPoolExecutor() as threads:
            loader = threads.submit(keep_loading)
            try:
                for _ in range(requests):
                    self._request(infer, current)
                    with self._rows_region.shared.reading() as rows:
                        torn += int(rows.min() != rows.max())
                        seen.add(float(rows.max()))
            finally:
                finished.set()
            loader.result()
        return Counts(torn, len(seen))

    def _load(self, table: Region, number: int) -> Region:
        self._client.load(table.shared.descriptor["name"], np.full_like(self._table, number))
        return table

    def _request(self, infer: Infer, table: Region) -> None:
        infer("lookup", {"table": table, "ids": self._ids_region}, {"rows": self._rows_region})


def compare_ways(lookup: Lookup, triton: Triton, requests: int) -> None:
    ways: dict[str, tuple[Infer, list[Region]]] = {
        "no lock": (partial(triton.infer, lock_inputs=False), lookup.tables[:1]),
        "lock": (triton.infer, lookup.tables[:1]),
        # Requests do not wait for loads; the lock covers one that outlasts a swap.
        "lock, two tables": (triton.infer, lookup.tables),
    }
    for way, (infer, tables) in ways.items():
        torn, seen = lookup.count_torn(infer, tables, requests)
        print(f"{way:<16}  {torn} of {requests} torn, {seen} tables seen")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--service", default="http://127.0.0.1:8100", help="tensorside's URL")
    parser.add_argument("--triton", default="http://127.0.0.1:8000", help="Triton's URL")
    parser.add_argument("--rows", type=int, default=16384, help="of the table, 1 KiB each")
    parser.add_argument("--requests", type=int, default=200, help="for each way")
    arguments = parser.parse_args()
    client = Client(arguments.service, token=os.environ.get("TENSORSIDE_TOKEN") or None)
    prefix = f"triton-{uuid.uuid4().hex[:8]}/"
    try:
        try:
            with Triton(arguments.triton) as triton:
                lookup = Lookup(client, triton, prefix, arguments.rows)
                lookup.check_one_request()
                compare_ways(lookup, triton, arguments.requests)
        finally:
            client.delete_prefix(prefix)
    except httpx.TransportError as error:
        sys.exit(f"swap_table: no answer from Triton at {arguments.triton}: {error}")
    except (TensorsideError, TritonError) as error:
        sys.exit(f"swap_table: {error}")


if __name__ == "__main__":
    main()
