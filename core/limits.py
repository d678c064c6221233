"""How large a request may be, and how long it may take."""

import math
from dataclasses import dataclass

from core.errors import TooLarge

MAX_RANK = 32
MAX_EXTENT = 2**62  # of any length, stride or size, so that NumPy's 64-bit arithmetic holds


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 16 << 30
    header_bytes: int = 64 << 10
    safetensors_header_bytes: int = 32 << 20
    json_bytes: int = 8 << 20
    json_values: int = 1_000_000
    points: int = 16_000_000
    feature_bytes: int = 2 << 30
    members: int = 100_000
    entries: int = 65_536
    pixels: int = 16_000_000
    lock_seconds: float = 10.0
    stall_seconds: float = 30.0
    download_lock_seconds: float = 3.0

    def check_tensor(self, shape: tuple[int, ...], itemsize: int, buffer_bytes: int = 0) -> None:
        needed = max(math.prod(shape) * itemsize, buffer_bytes)
        check_limit(needed, self.tensor_bytes, "bytes in one tensor", "raise {max_tensor_bytes}")


def check_limit(amount: int, limit: int, unit: str, hint: str) -> None:
    if amount > limit:
        shown = f"{amount:,}" if amount < MAX_EXTENT else "over 2**62"
        raise TooLarge(f"{shown} {unit} is more than the limit of {limit:,}", hint)
