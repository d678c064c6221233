"""Downloading into a file, which takes its place only when it is whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tensorside_client.bodies import COPY_BYTES, FORMATS, Format, Path, suffix_of
from tensorside_client.errors import InvalidRequest
from tensorside_client.http import Download

# Any other ending may be part of a tensor's name, as in layer1.0 or fc.weight.
_OTHER_FORMATS = {
    *(".npz", ".safetensors", ".zip", ".gz", ".tar", ".h5", ".hdf5", ".mat", ".zarr"),
    *(".pt", ".pth", ".ckpt", ".pkl", ".onnx", ".pb", ".gguf"),
    *(".parquet", ".arrow", ".csv", ".tsv", ".txt", ".jsonl", ".yaml", ".xlsx"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".wav"),
}


def format_for(destination: Path | BinaryIO) -> Format:
    """The format that a file's name promises."""
    suffix = suffix_of(destination) if isinstance(destination, str | os.PathLike) else ""
    if suffix in _OTHER_FORMATS:
        raise InvalidRequest(
            f"a tensor cannot be saved as {suffix}",
            f"end the name in one of {', '.join(FORMATS)}, or give {{format=}}",
        )
    return FORMATS.get(suffix, "npy")


def check_archive_name(destination: Path | BinaryIO) -> None:
    suffix = suffix_of(destination) if isinstance(destination, str | os.PathLike) else ""
    if suffix != ".safetensors" and (suffix in FORMATS or suffix in _OTHER_FORMATS):
        raise InvalidRequest(f"a run is saved as .safetensors, and cannot be saved as {suffix}")


def copy(file: BinaryIO, download: Download) -> None:
    if download.header("content-type") not in ("application/octet-stream", "application/json"):
        raise download.foreign(download.read(120))
    buffer = memoryview(bytearray(COPY_BYTES))
    while count := download.read_some(buffer):
        piece = buffer[:count]
        while piece:  # a file without a buffer may take only a part
            piece = piece[file.write(piece) :]


@contextmanager
def replacing(destination: Path | BinaryIO) -> Iterator[BinaryIO]:
    """An open file, a pipe or a device cannot be replaced, and is written to as it is."""
    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    try:
        old_mode = os.stat(destination).st_mode
    except FileNotFoundError:
        old_mode = None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        with open(destination, "wb") as file:
            yield file
        return
    path = os.path.realpath(destination)
    partial = os.path.join(os.path.dirname(path), f".tensorside-{os.urandom(6).hex()}.part")
    try:
        with open(partial, "xb") as file:
            if old_mode is not None:
                os.chmod(partial, stat.S_IMODE(old_mode))
            yield file
        os.replace(partial, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.filename == partial:
            error.filename = os.fspath(destination)
        raise
