"""An S3 prefix as a source. The usual AWS_* variables give the endpoint and the credentials."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from obstore import exceptions
from obstore.store import S3Store

from app.sources.base import Source, is_hidden, missing, parts_of
from core.errors import Busy, Forbidden, InvalidRequest, quoted
from core.formats.stream import Stream

_PIECE_BYTES = 1 << 20
_REFUSAL = re.compile("status code: 40[13]")  # a refused list has no exception class of its own


class BucketSource(Source):
    def __init__(self, url: str, stall_seconds: float) -> None:
        try:
            self._bucket = S3Store.from_url(
                url.rstrip("/"),
                retry_config={"max_retries": 3},
                client_options={
                    "timeout": timedelta(days=1),  # it covers a whole body, however large
                    "read_timeout": timedelta(seconds=stall_seconds),
                    "allow_http": True,  # only an endpoint that says http:// goes without TLS
                },
            )
        except (exceptions.BaseError, ValueError) as error:
            raise InvalidRequest(f"--source {url} cannot be used: {_summary(error)}") from None

    @contextmanager
    def open(self, path: str) -> Iterator[Stream]:
        if not (key := "/".join(parts_of(path))):
            raise missing(path)
        with _explained(path):
            found = self._bucket.get(key)
        size = found.meta["size"]
        yield Stream(_Object(path, found.stream(_PIECE_BYTES)), size)

    def files_under(self, path: str) -> list[str] | None:
        folder = "".join(f"{part}/" for part in parts_of(path))
        with _explained(path):
            listed = self._bucket.list(folder or None).collect()
        # Consoles make an empty object for each folder.
        keys = [item["path"] for item in listed if item["size"] or item["path"].endswith(".npy")]
        files = sorted(key.removeprefix(folder) for key in keys if key.startswith(folder))
        if folder and not files:
            return None
        return [file for file in files if not any(map(is_hidden, file.split("/")[:-1]))]


class _Object:
    """One version of an object: obstore resumes a broken body only if its ETag is the same."""

    def __init__(self, path: str, pieces: Iterator[bytes]) -> None:
        self._path, self._pieces, self._ahead = path, pieces, memoryview(b"")

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._ahead:
            with _explained(self._path):
                self._ahead = memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        return count


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, exceptions.InvalidPathError:
        raise missing(path) from None
    except exceptions.BaseError as error:
        if _REFUSAL.search(_summary(error)):
            raise Forbidden(
                f"the bucket refuses {quoted(path)}; check that the AWS_* credentials may list "
                "and get its objects"
            ) from None
        raise Busy(f"the bucket gave no {quoted(path)}: {_summary(error)}; try again") from None


def _summary(error: Exception) -> str:
    return str(error).partition("\n")[0]
