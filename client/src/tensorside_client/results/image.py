"""A picture of a tensor."""

from typing import Self

from tensorside_client.http import Download


class Image(bytes):
    """A PNG file, which a notebook shows. `low` and `high` are the ends of its scale."""

    low: float
    high: float
    shrink: int
    version: int

    @classmethod
    def received(cls, download: Download) -> Self:
        header, image = download.header, cls(download.read())
        image.low, image.high = float(header("image-min")), float(header("image-max"))
        image.shrink, image.version = int(header("image-shrink")), int(header("tensor-version"))
        return image

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<Image: a PNG of {len(self)} bytes, from {self.low:g} to {self.high:g}>"

    __str__ = __repr__
