"""A nameless temporary file, where a run's tensors wait until the run is whole."""

import tempfile
from contextlib import suppress

from tensorside_client.bodies import COPY_BYTES
from tensorside_client.errors import InvalidRequest, NoSpace
from tensorside_client.http import Body, Sink


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="tensorside-run-")  # noqa: SIM115

    def close(self) -> None:
        with suppress(OSError):  # a write that failed is tried again here
            self._file.close()

    def copy(self, body: Body) -> Body:
        """Write `body` now, and give one that reads the copy."""
        file = self._file
        if file.closed:
            raise InvalidRequest("this recording has ended; start another")
        start = file.tell()
        try:
            body.write_to(file)
            file.flush()
        except OSError as error:
            raise NoSpace(
                f"the run cannot be written to its temporary file ({error.strerror}); "
                "set TMPDIR to a folder with more room, or record fewer layers with include="
            ) from None
        size = file.tell() - start

        def write_to(sink: Sink) -> None:
            file.seek(start)
            for sent in range(0, size, COPY_BYTES):
                sink.write(file.read(min(COPY_BYTES, size - sent)))

        return Body(size, write_to)
