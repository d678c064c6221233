"""A run while it is recorded, and the one write that ends it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from tensorside_client.archives.named_arrays import member_of
from tensorside_client.archives.safetensors import Member, members_body
from tensorside_client.arrays import Values
from tensorside_client.conversion import as_values
from tensorside_client.errors import InvalidRequest, TensorsideError
from tensorside_client.recording.names import Names, as_list
from tensorside_client.recording.nesting import tensors_in
from tensorside_client.recording.spool import Spool
from tensorside_client.results.text import counted

if TYPE_CHECKING:
    from tensorside_client.client import Client
    from tensorside_client.results import Quantization
    from tensorside_client.tensor import Tensor


class Recording:
    """`loaded` has the run's tensors once it is written, and `skipped` says why any is missing."""

    def __init__(self, prefix: str, layouts: dict[int, str], spool: Spool) -> None:
        self.prefix = prefix
        self.loaded: list[Tensor] = []
        self.skipped: dict[str, str] = {}
        self._layouts, self._spool = layouts, spool
        self._names = Names(prefix)
        self._members: list[Member] = []
        self._lock = threading.Lock()  # a model may run its layers in several threads

    def __repr__(self) -> str:
        skipped = f"; {len(self.skipped):,} skipped" if self.skipped else ""
        return f"<Recording of {counted(len(self._members), 'tensor')} as {self.prefix}{skipped}>"

    def add(self, name: str, value: Any, quantization: Quantization | None = None) -> None:
        """Record a tensor, or each one in a tuple or a dict, as it is now."""
        with self._lock:
            call = self._names.of_call(name)
            for path, tensor in tensors_in(value):
                self._keep(self._names.of_tensor(call + path), tensor, quantization)

    def add_outputs(self, value: Any, quantization: Quantization | None = None) -> None:
        """Record the model's own results, as the next of `outputs/0`, `outputs/1` and so on."""
        with self._lock:
            for _, tensor in tensors_in(value):
                self._keep(self._names.of_output(), tensor, quantization)

    def _keep(self, name: str, tensor: Any, quantization: Quantization | None) -> None:
        try:
            values = tensor if isinstance(tensor, Values) else as_values(tensor)
            member = member_of(name, values, layout=self._layouts.get(values.array.ndim))
        except TensorsideError as error:
            error.args = (f"layer {name!r}: {error.cause}",)
            raise
        copy = self._spool.copy(member.body)
        self._members.append(member._replace(body=copy, quantization=quantization))

    def _write(self, client: Client, ttl: float | None) -> None:
        if not self._members:
            raise InvalidRequest(
                f"nothing was recorded, so {self.prefix} is as it was; "
                "call the model inside the with block"
            )
        with self._lock:
            body = members_body(self._members)
            self.loaded, skipped = client.load_many(body, prefix=self.prefix, prune=True, ttl=ttl)
        self.skipped |= skipped


@contextmanager
def recording(
    client: Client, prefix: str, layout: str | Iterable[str] | None, ttl: float | None
) -> Iterator[Recording]:
    """The service hears nothing unless the block ends well, so a failure leaves the earlier run."""
    # The service checks both too, but only once the model has run.
    if not prefix.endswith("/"):
        raise InvalidRequest(f"a run's prefix ends in /, as in {prefix or 'run'}/; got {prefix!r}")
    layouts = _by_rank(as_list(layout))
    with closing(Spool()) as spool:
        run = Recording(prefix, layouts, spool)
        yield run
        run._write(client, ttl)


def _by_rank(layouts: list[str]) -> dict[int, str]:
    by_rank: dict[int, str] = {}
    for layout in layouts:
        if not (isinstance(layout, str) and layout.isalpha() and len(set(layout)) == len(layout)):
            raise InvalidRequest(
                f"a layout has one distinct letter for each axis; got {layout!r}. "
                "Give one for each rank, as in layout=['NCHW', 'NC']"
            )
        if by_rank.setdefault(len(layout), layout) != layout:
            raise InvalidRequest(f"{by_rank[len(layout)]} and {layout} have one rank; keep one")
    return by_rank
