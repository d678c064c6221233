"""Runs suites, and prints their results as Markdown."""

import argparse
import compileall
import importlib
import os
from pathlib import Path

from benchmarks.harness.servers import CLIENT_CORE
from benchmarks.harness.timing import HEAD

PEERS = (
    "reads",
    "transfers",
    "conversions",
    "inspection",
    "archives",
    "kernels",
    "features",
    "clients",
    "loads",
    "waking",
    "startup",
)
OTHERS = ("conditions", "following", "wide")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=PEERS, help=f"of {', '.join(PEERS + OTHERS)}")
    suites = parser.parse_args().suites
    if unknown := set(suites) - {*PEERS, *OTHERS}:
        parser.error(f"there is no suite {', '.join(unknown)}")
    for package in "app", "core", "client/src":  # as an install does, and the peers' has
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    os.sched_setaffinity(0, {CLIENT_CORE})
    if set(suites) != {"wide"}:
        print(HEAD)
    for suite in suites:
        for row in importlib.import_module(f"benchmarks.suites.{suite}").run():
            print(row, flush=True)


main()
