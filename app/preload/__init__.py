"""`--preload` and `--follow`: keeping the tensors as the source has them."""

from app.preload.gauges import source_gauges
from app.preload.schedule import Preload

__all__ = ["Preload", "source_gauges"]
