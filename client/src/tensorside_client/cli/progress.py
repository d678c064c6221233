"""A progress bar, for a transfer that turns out to be long and has someone watching."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from tensorside_client.http import Progress
from tensorside_client.results.text import printable

_DELAY_SECONDS = 0.5  # a quick transfer does not pay for importing tqdm


@contextmanager
def progress_bar(label: str) -> Iterator[Progress | None]:
    if not (sys.stderr.isatty() and find_spec("tqdm")):  # the extra `cli` brings it
        yield None
        return
    started = time.monotonic()
    bar: Any = None

    def report(done: int, total: int | None) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(done - bar.n)
        elif time.monotonic() - started > _DELAY_SECONDS:
            from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

            units = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            bar = tqdm(desc=printable(label), initial=done, total=total, leave=False, **units)
            stack.callback(bar.close)

    with ExitStack() as stack:
        yield report
