"""A nameless temporary file, where a run's tensors wait until the run is whole."""

from typing import BinaryIO

from tensorside_client.bodies import COPY_BYTES
from tensorside_client.errors import NoSpace
from tensorside_client.http import Body, Sink


def spooled(body: Body, file: BinaryIO) -> Body:
    """Copy `body` to the file now, and give one that reads the copy."""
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
