"""The speed-ups that go round ASGI: point reads and small loads with no task, and the socket lent
for large bodies.

Through ASGI each uploaded byte is copied five times, on the event loop, and a request's task costs
more than a point read or a small load. They change no response, and step aside when anything has
been added to the application, since that must see every request and every byte.
"""

from app.server.shortcuts.protocol import ShortcutProtocol

__all__ = ["ShortcutProtocol"]
