"""The client for a tensorside service.

Importing this package does not import NumPy, which takes as long as moving 200 MB: `tensorctl`
passes files through without it. The modules that need it are imported where they are first used.
"""

from tensorside_client import errors
from tensorside_client.client import Client, Loaded
from tensorside_client.errors import TensorsideError
from tensorside_client.events import Event
from tensorside_client.results import (
    Comparison,
    Descriptor,
    Image,
    RunComparison,
    RunStatistics,
    Statistics,
)
from tensorside_client.tensor import Tensor

__version__ = "0.2.0"
__all__ = [
    "Client",
    "Comparison",
    "Descriptor",
    "Event",
    "Image",
    "Loaded",
    "RunComparison",
    "RunStatistics",
    "Statistics",
    "Tensor",
    "TensorsideError",
    "errors",
]
