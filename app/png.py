"""Pictures as PNG. Pillow and the colour maps are imported on first use, to keep start-up short."""

import io
from functools import cache
from typing import Literal

import numpy as np

from core.dtypes import Array
from core.inspection.picture import Picture
from core.inspection.scale import LEVELS, SPECIAL_COLOURS

type Colormap = Literal["viridis", "magma", "gray", "coolwarm"]

_RUN_LENGTHS_ONLY = 3  # zlib's Z_RLE: several times faster, and as small on noisy values


@cache
def palette(colormap: Colormap) -> Array:
    """One RGB row for each level."""
    import cmap

    scale = cmap.Colormap(f"matplotlib:{colormap}" if colormap == "coolwarm" else colormap)
    colours = scale(np.linspace(0, 1, LEVELS), bytes=True)[:, :3]
    specials = [SPECIAL_COLOURS[level] for level in range(LEVELS, 256)]
    return np.concatenate([colours, specials]).astype(np.uint8)


def encode_png(picture: Picture, colormap: Colormap) -> bytes:
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(picture.pixels))
    if picture.levels is not None:
        image.putpalette(palette(colormap)[picture.levels].tobytes())
    out = io.BytesIO()
    image.save(out, "PNG", compress_level=1, compress_type=_RUN_LENGTHS_ONLY)
    return out.getvalue()
