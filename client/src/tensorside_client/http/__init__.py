"""Requests through the standard library's http.client.

httpx cannot receive into an array, takes six times as long for a point read, and takes longer to
import than `tensorctl` takes to run.
"""

from tensorside_client.http.download import Download
from tensorside_client.http.transport import Transport
from tensorside_client.http.upload import Body, Progress, Sink

__all__ = ["Body", "Download", "Progress", "Sink", "Transport"]
