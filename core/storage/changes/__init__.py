"""The one way in which a worker learns of writes: its own, another worker's or a neighbour's."""

from core.storage.changes.feed import Subscription
from core.storage.changes.monitor import Monitor
from core.storage.changes.tracker import TensorChange

__all__ = ["Monitor", "Subscription", "TensorChange"]
