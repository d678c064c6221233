"""One array on its way in: what its header says, and the stream that holds its elements."""

import math
from dataclasses import dataclass

from core.dtypes import Allocator, Array, Dtype, as_bytes
from core.errors import BadFile
from core.formats.stream import Stream
from core.tensor import Shape

_MOST_SURPLUS_TO_COUNT = 64 << 20


@dataclass(slots=True)
class ArrayFile:
    """`dtype` is as the file has it: in either byte order, or void for an unnamed small float."""

    dtype: Dtype
    shape: Shape
    fortran_order: bool
    stream: Stream  # at the first element
    ends_stream: bool = True  # whether nothing may follow the last element
    _start: int = 0

    def __post_init__(self) -> None:
        self._start = self.stream.position

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_size(self) -> None:
        """Refuse at once a file whose length is known, and wrong."""
        if self.ends_stream and self.stream.size not in (None, self._start + self.nbytes):
            raise self._wrong_size(self.stream.size or 0)

    def readinto(self, buffer: memoryview) -> None:
        if self.stream.readinto(buffer) < len(buffer):
            raise self._wrong_size(self.stream.position)

    def read_all(self, empty: Allocator) -> Array:
        """The elements as they are stored: a Fortran file gives the array's transpose."""
        self.check_size()
        stored = empty(self.shape[::-1] if self.fortran_order else self.shape, self.dtype)
        self.readinto(as_bytes(stored))
        self.finish()
        return stored

    def read_array(self, empty: Allocator) -> Array:
        """As `np.load` gives it."""
        stored = self.read_all(empty)
        return stored.T if self.fortran_order else stored

    def finish(self) -> None:
        if self.ends_stream and self.stream.read(1):
            self.stream.skip(_MOST_SURPLUS_TO_COUNT)
            raise self._wrong_size(self.stream.position, "at least " if self.stream.read(1) else "")

    def _wrong_size(self, total: int, at_least: str = "") -> BadFile:
        held, start = total - self._start, self._start
        detail = f"shape {self.shape} of {self.dtype} takes {self.nbytes} bytes, but "
        detail += f"{at_least}{held} came"
        if start:
            detail += f" after the header (a file of {total} bytes, not {start + self.nbytes})"
        cause = "was cut short" if held < self.nbytes else "has something after its last element"
        return BadFile(f"{detail}; it {cause}: save or send it again")
