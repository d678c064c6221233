"""An S3 prefix as a source. The usual AWS_* variables give the endpoint and the credentials."""

from collections.abc import Iterator
from contextlib import contextmanager

from obstore import exceptions
from obstore.store import S3Store

from app.sources.base import Source, missing, parts_of
from core.errors import Busy, Conflict, Forbidden, InvalidRequest, quoted
from core.formats.stream import Stream

# obstore's timeout covers a whole body, so a large object is fetched as many small ones.
_RANGE_BYTES = 8 << 20


class BucketSource(Source):
    def __init__(self, url: str) -> None:
        try:
            self._bucket = S3Store.from_url(url.rstrip("/"), retry_config={"max_retries": 3})
        except (exceptions.BaseError, ValueError) as error:
            raise InvalidRequest(f"--source {url} cannot be used: {_summary(error)}") from None

    @contextmanager
    def open(self, path: str) -> Iterator[Stream]:
        if not (key := "/".join(parts_of(path))):
            raise missing(path)
        with _explained(path):
            found = self._bucket.head(key)
        yield Stream(_Object(self._bucket, key, found["size"], found["e_tag"]), found["size"])

    def files_under(self, path: str) -> list[str] | None:
        folder = "".join(f"{part}/" for part in parts_of(path))
        with _explained(path):
            listed = self._bucket.list(folder or None).collect()
        keys = [item["path"] for item in listed if item["size"] or item["path"].endswith(".npy")]
        files = sorted(key.removeprefix(folder) for key in keys if key.startswith(folder))
        return files if files or not folder else None


class _Object:
    """One version of an object: if it is replaced between two ranges, the read fails."""

    def __init__(self, bucket: S3Store, key: str, size: int, e_tag: str | None) -> None:
        self._bucket, self._key, self._size, self._e_tag = bucket, key, size, e_tag
        self._fetched, self._ahead = 0, memoryview(b"")

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._ahead and self._fetched < self._size:
            span = self._fetched, min(self._fetched + _RANGE_BYTES, self._size)
            with _explained(self._key):
                result = self._bucket.get(
                    self._key, options={"range": span, "if_match": self._e_tag}
                )
                self._ahead = memoryview(result.bytes())
            self._fetched += len(self._ahead)
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        return count


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, exceptions.InvalidPathError):
        raise missing(path) from None
    except exceptions.PreconditionError:
        raise Conflict(f"{quoted(path)} was replaced while it was read; load it again") from None
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        raise Forbidden(f"the bucket refuses {quoted(path)}; check the AWS_* credentials") from None
    except exceptions.BaseError as error:
        raise Busy(f"the bucket gave no {quoted(path)}: {_summary(error)}; try again") from None


def _summary(error: Exception) -> str:
    return str(error).partition("\n")[0]
