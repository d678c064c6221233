"""As much of HTTP/1.1 as the client needs, straight on a socket.

With http.client a point read takes 3.5 times as long as on a bare socket, and importing it is a
third of `tensorctl`'s start-up. httpx costs more on both counts, and cannot receive into an array.
"""

from tensorside_client.http.download import Download
from tensorside_client.http.transport import Transport
from tensorside_client.http.upload import Body, Progress, Sink

__all__ = ["Body", "Download", "Progress", "Sink", "Transport"]
