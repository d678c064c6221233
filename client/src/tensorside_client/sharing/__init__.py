"""The neighbour's side of docs/sharing.md: a tensor's buffer, mapped and used under its lock."""

from tensorside_client.sharing.blocks import together
from tensorside_client.sharing.shared import Shared

__all__ = ["Shared", "together"]
