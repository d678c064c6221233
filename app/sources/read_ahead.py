"""Fetching small objects before they are asked for: each takes a round trip, and little else."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

from app.sources.base import Opened, Opener, SourceFile
from core.formats.stream import Stream

_MOST_AHEAD = 16
_SMALL_BYTES = 1 << 20


@contextmanager
def read_ahead(open_file: Opener, files: Iterable[SourceFile]) -> Iterator[Opener]:
    waiting = deque(file.path for file in files if file.size_bytes <= _SMALL_BYTES)
    planned = set(waiting)
    fetches: dict[str, Future[Opened | None]] = {}  # in the order of `files`

    def fetch(path: str) -> Opened | None:
        with open_file(path) as (stream, origin):
            if stream.size is None or stream.size > _SMALL_BYTES:  # it grew after the listing
                return None
            return Opened(Stream.of(stream.read(stream.size)), origin)

    def open_next(path: str) -> AbstractContextManager[Opened]:
        while path in planned:
            while waiting and len(fetches) < _MOST_AHEAD:
                upcoming = waiting.popleft()
                fetches[upcoming] = threads.submit(fetch, upcoming)
            oldest = next(iter(fetches))
            planned.remove(oldest)
            future = fetches.pop(oldest)
            if oldest != path:
                future.cancel()
            elif opened := future.result():
                return nullcontext(opened)
        return open_file(path)

    threads = ThreadPoolExecutor(_MOST_AHEAD, "read-ahead")
    try:
        yield open_next
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
