"""One exception class for each way a request can fail. `code` is stable; the text is for people."""

from typing import ClassVar


class TensorError(Exception):
    code: ClassVar[str] = "internal"

    @property
    def detail(self) -> str:
        return str(self)


class BadFile(TensorError):
    code = "bad_file"


class Forbidden(TensorError):
    code = "forbidden"


class NotFound(TensorError):
    code = "not_found"


class Conflict(TensorError):
    code = "conflict"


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
    """Strings, objects, records or dates, which an archive passes over."""


class Misfit(TensorError):
    """The file is sound, but is not for this tensor: what `replace` gets round."""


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


class NoSpace(TensorError):
    code = "no_space"


class UnusableFolder(TensorError):
    """The data folder cannot be opened, and is left as it is."""


def quoted(text: object, most: int = 80) -> str:
    """Someone's input as it may stand in a message: escaped, and not much of it."""
    shown = repr(text)
    return shown if len(shown) <= most else shown[:most] + "…"
