"""An S3 prefix as a source. The usual AWS_* variables give the endpoint and the credentials."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from obstore import exceptions
from obstore.store import S3Store

from app.sources.base import (
    Opened,
    Opener,
    Source,
    SourceFile,
    as_folder,
    changed,
    is_hidden,
    missing,
    parts_of,
)
from app.sources.read_ahead import read_ahead
from core.cancellation import check_cancelled
from core.errors import Busy, Forbidden, InvalidRequest, NotFound, TensorError, quoted
from core.formats.stream import Stream
from core.provenance import SourceObject

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta

_PIECE_BYTES = 1 << 20
_IMPATIENT_STALL_SECONDS, _IMPATIENT_RETRY_SECONDS = 10.0, 0.5

# obstore gives most failures one class, so only their text tells them apart.
_STATUS = re.compile(r"status code: (\d+)")
_S3_CODE = re.compile(r"<Code>(\w+)</Code>")
_BAD_KEY = re.compile(r'Path "(.*?)"(?::| contained)', re.DOTALL)


class BucketSource(Source):
    def __init__(self, url: str, stall_seconds: float) -> None:
        self.location = url.rstrip("/")
        self._bucket = _connect(self.location, stall_seconds, retry_seconds=stall_seconds)
        self._impatient = _connect(
            self.location, min(stall_seconds, _IMPATIENT_STALL_SECONDS), _IMPATIENT_RETRY_SECONDS
        )

    @contextmanager
    def open(self, path: str) -> Iterator[Opened]:
        if not (key := "/".join(parts_of(path))):
            raise missing(path)
        with _explained(key):
            found = self._bucket.get(key)
        _, etag, size_bytes, _ = _listed(found.meta)
        yield Opened(Stream(_Object(self._bucket, key, found), size_bytes), SourceObject(key, etag))

    def files_under(self, path: str, *, patient: bool = True) -> list[SourceFile] | None:
        folder = as_folder(path)
        with _explained(folder or self.location):
            listed = _list(self._bucket if patient else self._impatient, folder)
        files = [file for file in listed if file.path.startswith(folder) and not _is_marker(file)]
        if folder and not files:
            return None
        return [
            file
            for file in files
            if not any(map(is_hidden, file.path.removeprefix(folder).split("/")[:-1]))
        ]

    def reading_ahead(self, files: Iterable[SourceFile]) -> AbstractContextManager[Opener]:
        return read_ahead(self.open, files)


class _Object:
    """One version of an object. A transfer that breaks is resumed for as long as it gets further.

    obstore resumes too, but only within its `retry_timeout` of the first request.
    """

    def __init__(self, bucket: S3Store, key: str, found: GetResult) -> None:
        self._bucket, self._key, self._meta = bucket, key, found.meta
        self._pieces, self._ahead = found.stream(_PIECE_BYTES), memoryview(b"")
        self._received = 0
        self._resumed_at: int | None = None

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._ahead and self._received < self._meta["size"]:
            with _explained(self._key):
                self._ahead = memoryview(self._next_piece())
            self._received += len(self._ahead)
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        return count

    def _next_piece(self) -> bytes:
        check_cancelled()
        try:
            return next(self._pieces, b"")
        except exceptions.GenericError:
            if self._resumed_at == self._received:
                raise
        self._resumed_at = self._received
        rest = self._bucket.get(self._key, options={"range": {"offset": self._received}})
        if _listed(rest.meta) != _listed(self._meta):
            raise changed(self._key)
        self._pieces = rest.stream(_PIECE_BYTES)
        return self._next_piece()


def _connect(url: str, stall_seconds: float, retry_seconds: float) -> S3Store:
    try:
        return S3Store.from_url(
            url,
            retry_config={
                "max_retries": 1000,  # time is the bound
                # Retries are not signed anew, and a signature lasts only some minutes.
                "retry_timeout": timedelta(seconds=min(retry_seconds, 180)),
                "backoff": {"max_backoff": timedelta(seconds=2)},
            },
            client_options={
                "timeout": timedelta(days=1),  # it covers a whole body, however large
                "read_timeout": timedelta(seconds=stall_seconds),
                "allow_http": True,  # only an endpoint that says http:// goes without TLS
            },
        )
    except (exceptions.BaseError, ValueError) as error:
        raise InvalidRequest(f"--source {url} cannot be used: {_summary(error)}") from None


def _list(bucket: S3Store, folder: str) -> list[SourceFile]:
    """One key such as a//b fails obstore's whole listing, so we then narrow it down by folders."""
    try:
        return list(map(_listed, bucket.list(folder or None).collect()))
    except exceptions.InvalidPathError as error:
        incomplete = SourceFile(folder, error=_bad_key(error))
    try:
        level = bucket.list_with_delimiter(folder or None)
    except exceptions.InvalidPathError:
        with suppress(exceptions.InvalidPathError):  # letters and digits sort after . and /
            after = bucket.list(folder or None, offset=f"{folder}0").collect()
            return [incomplete, *map(_listed, after)]
        return [incomplete]
    deeper = [file for inner in level["common_prefixes"] for file in _list(bucket, f"{inner}/")]
    return [*map(_listed, level["objects"]), *deeper]


def _listed(meta: ObjectMeta) -> SourceFile:
    etag = meta["e_tag"] or f"{meta['size']}-{meta['last_modified'].timestamp():.0f}"
    return SourceFile(meta["path"], etag.strip('"'), meta["size"])


def _is_marker(file: SourceFile) -> bool:
    """Consoles make an empty object for each folder, and obstore drops its last /."""
    is_loadable = file.path.endswith((".npy", ".npz", ".safetensors", ".json"))
    return not (file.size_bytes or file.error or is_loadable)


def _bad_key(error: Exception) -> TensorError:
    key = _BAD_KEY.search(str(error))
    return InvalidRequest(
        f"the bucket's key {quoted(key[1] if key else _summary(error), 300)} cannot be read, for "
        "it has //, a part that is . or .., or a control character; rename or delete it"
    )


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, exceptions.BaseError) as error:
        raise _explanation(path, error) from None


def _explanation(path: str, error: Exception) -> TensorError:
    status, code = _STATUS.search(str(error)), _S3_CODE.search(str(error))
    if code and code[1] == "NoSuchBucket":
        return NotFound("the bucket of the service's --source does not exist; check its name")
    if isinstance(error, FileNotFoundError | exceptions.InvalidPathError):
        return missing(path)
    gave = f"the bucket gave no {quoted(path, 300)}: {_summary(error)}"
    if status and status[1] in ("400", "401", "403") and not (code and code[1] == "RequestTimeout"):
        return Forbidden(
            f"the bucket refuses {quoted(path, 300)} ({(code or status)[1]}); check AWS_REGION, "
            "and that the AWS_* credentials may list and get its objects"
        )
    if (status and status[1] in ("301", "404")) or "redirect without LOCATION" in gave:
        return NotFound(f"{gave}; check the bucket's name, AWS_REGION and AWS_ENDPOINT_URL")
    return Busy(f"{gave}; try again")


def _summary(error: Exception) -> str:
    return str(error).partition("\n")[0]
