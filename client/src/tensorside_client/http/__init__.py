"""HTTP/1.1 on the standard library's sockets.

httpx cannot receive into an array. http.client can, but spends longer on a response's headers than
the service does on a small request, and longer on its imports than `tensorctl` takes to run.
"""

from tensorside_client.http.download import Download
from tensorside_client.http.transport import NotModified, Transport
from tensorside_client.http.upload import Body, Progress, Sink

__all__ = ["Body", "Download", "NotModified", "Progress", "Sink", "Transport"]
