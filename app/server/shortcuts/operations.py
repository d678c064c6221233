"""The operations that have a shortcut. Each calls the function that its route calls."""

from collections.abc import Callable
from typing import NamedTuple

from app.http.responses import Response
from app.http.route import Operation
from app.routes import data, features, points, tensors
from core.storage.buffers.waiting import QUICK_BYTES


class Shortcut(NamedTuple):
    # Takes the store, the tensor, the selection, the query, the body if there is one, and `wait`.
    respond: Callable[..., Response]
    most_body_bytes: int = 0


SHORTCUTS: dict[Operation, Shortcut] = {
    points.at: Shortcut(points.element_response),
    data.read: Shortcut(data.read_response),
    tensors.describe: Shortcut(tensors.describe_response),
    features.gather: Shortcut(features.gather_response, features.QUICK_POINTS_BYTES),
    data.load: Shortcut(data.load_response, QUICK_BYTES),
    features.scatter: Shortcut(features.scatter_response, QUICK_BYTES),
}
