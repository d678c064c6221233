"""One exception class for each way a request can fail. `code` is stable; the text is for people."""

from typing import ClassVar

from core.hints import in_python, worded


class TensorError(Exception):
    """`hint` is the way out, where that takes an option or an operation: see `core.hints`."""

    code: ClassVar[str] = "internal"

    def __init__(self, cause: str, hint: str | None = None) -> None:
        super().__init__(cause)
        self.hint = hint

    @property
    def cause(self) -> str:
        return str(self.args[0])

    @property
    def detail(self) -> str:
        if self.hint is None:
            return self.cause
        return f"{self.cause}; {worded(self.hint, in_python)}"

    def __str__(self) -> str:
        return self.detail


class BadFile(TensorError):
    code = "bad_file"


class EmptyFile(BadFile):
    pass


class FileNameOnly(BadFile):
    """A file's name came in place of its contents."""


class BytesDropped(BadFile):
    """The header lacks its zero bytes or line ends, as after a transfer in text mode."""


class Forbidden(TensorError):
    code = "forbidden"


class NotFound(TensorError):
    code = "not_found"


class Conflict(TensorError):
    code = "conflict"


class PreconditionFailed(Conflict):
    """The name had to be free, or had to be taken."""


class InUse(TensorError):
    code = "in_use"


class NotLoaded(TensorError):
    code = "not_loaded"


class ReadOnly(TensorError):
    code = "read_only"


class Torn(TensorError):
    code = "torn"


class TooLarge(TensorError):
    code = "too_large"


class InvalidRequest(TensorError):
    code = "invalid_request"


class OutOfBounds(TensorError):
    code = "out_of_bounds"


class UnsupportedDtype(TensorError):
    code = "unsupported_dtype"


class NotNumeric(UnsupportedDtype):
    """Strings, objects, records or dates, which an archive skips."""


class Misfit(TensorError):
    """The file is sound, but is not for this tensor: a load with `replace` registers it anew."""


class DtypeMismatch(Misfit):
    code = "dtype_mismatch"


class RankMismatch(Misfit):
    code = "rank_mismatch"


class ShapeMismatch(Misfit):
    code = "shape_mismatch"


class LayoutMissing(Misfit):
    code = "invalid_request"


class ValueOutOfRange(TensorError):
    code = "value_out_of_range"


class Damaged(TensorError):
    code = "damaged"


class Busy(TensorError):
    code = "busy"


class Cancelled(TensorError):
    code = "cancelled"


class NoSpace(TensorError):
    code = "no_space"


class UnusableFolder(TensorError):
    """The data folder cannot be opened, and is left as it is."""


def quoted(text: object, most: int = 80) -> str:
    """Someone's input as it may stand in a message: escaped, and not much of it."""
    shown = repr(text)
    return shown if len(shown) <= most else shown[:most] + "…"


def printable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()
