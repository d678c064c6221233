"""The speed-ups that go round ASGI: no task for small requests, the socket lent for large ones.

FastAPI's stack and a request's task cost several times a point read, and through ASGI each
uploaded byte is copied five times, on the event loop. The shortcuts change no response. They step
aside when anything has been added to the application, since that must see every request and byte.
"""

from app.server.shortcuts.protocol import ShortcutProtocol

__all__ = ["ShortcutProtocol"]
