"""A service: loading, registering, finding and deleting its tensors, and asking about runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, Self

from tensorside_client import saving
from tensorside_client.bodies import Data, Format, Path, json_body, upload_of
from tensorside_client.dtypes import dtype_name
from tensorside_client.errors import Damaged, NotFound, none_under
from tensorside_client.events import Event, events
from tensorside_client.http import Body, Progress, Transport
from tensorside_client.results import Number, Quantization, Record, RunComparison, RunStatistics
from tensorside_client.results.descriptors import Rounding
from tensorside_client.results.text import counted
from tensorside_client.targets import Index, Item, query, selection, tensor_path
from tensorside_client.tensor import Tensor, layout_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from tensorside_client.arrays import Array
    from tensorside_client.recording.names import Globs
    from tensorside_client.recording.run import Recording

DEFAULT_URL = "http://127.0.0.1:8000"


class Loaded(NamedTuple):
    loaded: list[Tensor]
    skipped: dict[str, str]  # why, by member

    def __repr__(self) -> str:
        skipped = (
            f"; skipped {', '.join(map(repr, list(self.skipped)[:3]))}" if self.skipped else ""
        )
        more = f" and {len(self.skipped) - 3:,} more" if len(self.skipped) > 3 else ""
        return f"<Loaded {counted(len(self.loaded), 'tensor')}{skipped}{more}>"


class Client:
    """`url` is http://HOST:PORT, https://… or unix:///PATH. Threads and forks may share a client.

    `url` and `token` default to TENSORSIDE_URL and TENSORSIDE_TOKEN. `timeout` is how many seconds
    the service may stay silent, not a limit on a whole transfer.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float | None = 300
    ) -> None:
        configured = os.environ.get("TENSORSIDE_URL")
        if url is None:
            url = configured or DEFAULT_URL
        # The token of one service is not shown to another.
        if token is None and (configured or url).rstrip("/") == url.rstrip("/"):
            token = os.environ.get("TENSORSIDE_TOKEN")
        self.transport = Transport(url, token, timeout)

    @classmethod
    @contextmanager
    def temporary(cls, *options: object, parent: Path | None = None) -> Iterator[Self]:
        """`with Client.temporary() as client`: a private service, which leaves nothing behind.

        `options` go to `tensorside serve`. Its data lies in a new folder in `parent`.
        """
        from tensorside_client.temporary import private_service

        with private_service(options, parent) as url, cls(url, token="") as client:
            yield client

    @property
    def url(self) -> str:
        return self.transport.url

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the kept connections. Another request opens a new one."""
        self.transport.close()

    def __getitem__(self, name: str) -> Tensor:
        return Tensor(self, self.transport.json("GET", tensor_path(name)))

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NotFound:
            return False
        except Damaged:
            pass
        return True

    __iter__ = None  # Python would otherwise ask for client[0]

    def status(self) -> Record:
        """The release, counts of tensors by state, bytes used and free, and the source's state."""
        return Record(self.transport.json("GET", "/v1/status"))

    def events(self, prefix: str = "") -> Iterator[Event]:
        """Each tensor that has contents, then `ready`, then each write and delete, with no end."""
        return events(self.transport, prefix)

    def tensors(self, prefix: str = "", *, order: Literal["loaded"] | None = None) -> list[Tensor]:
        """All whose names start with `prefix`: by name, or in the order of their loading."""
        found: list[Tensor] = []
        after = None
        while True:
            target = "/v1/tensors" + query({"prefix": prefix, "order": order, "after": after})
            page = self.transport.json("GET", target)
            found += (Tensor(self, descriptor) for descriptor in page["tensors"])
            if (after := page["next"]) is None:
                return found

    # Writing

    def register(
        self,
        name: str,
        *,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        layout: str | None = "default",
        padding: Sequence[Sequence[int]] | Literal["auto"] | None = None,
        strides: Sequence[int] | None = None,
        offset: int | None = None,
        size: int | None = None,
        parent: Tensor | str | None = None,
        origin: Sequence[int] | None = None,
        quantization: Quantization | None = None,
        fill: Number | None = None,
        ttl: float | None = None,
    ) -> Tensor:
        """Make a buffer, or a box in `parent`'s. Registering the same tensor again changes nothing.

        The default layout is NHWC at rank 4 and HWC at rank 3; None gives none.
        `strides`, `offset` and `size` count bytes. It is deleted after `ttl` seconds.
        """
        fields = {
            "shape": shape,
            "dtype": dtype_name(dtype),
            "padding": padding,
            "strides": strides,
            "offset": offset,
            "size": size,
            "parent": parent.name if isinstance(parent, Tensor) else parent,
            "origin": origin,
            "quantization": quantization,
            "fill": fill,
        }
        given: dict[str, object] = {k: value for k, value in fields.items() if value is not None}
        if layout != "default":
            given["layout"] = layout
        target = tensor_path(name) + query({"ttl": ttl})
        return Tensor(self, self.transport.json("PUT", target, json_body(given)))

    def load(
        self,
        name: str,
        data: Data | None = None,
        *,
        layout: str | None = None,
        cast: bool = False,
        quantize: bool = False,
        replace: bool = False,
        if_version: int | None = None,
        if_id: int | None = None,
        ttl: float | None = None,
        dtype: DTypeLike | None = None,
        format: Format | None = None,
        shape: Sequence[int] | None = None,
        scale: float | None = None,
        zero_point: int | None = None,
        rounding: Rounding | None = None,
        source: str | None = None,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Tensor:
        """Write an array, a torch tensor or a file (a path, an open file or bytes), all or nothing.

        A new name is registered to fit, with `scale` and `zero_point` as its quantization. `layout`
        is the order of the *data's* axes. `dtype` says what bit patterns hold, and with `shape`
        describes a raw file. With a selection, only that part is written. In place of `data`,
        `source` names a file under the service's --source.
        """
        _check_one_of(data, source)
        body, description = upload_of(data, dtype, format, shape)
        options = {
            "layout": layout or layout_of(data),
            "cast": cast,
            "quantize": quantize,
            "replace": replace,
            "if_version": if_version,
            "if_id": if_id,
            "ttl": ttl,
            "scale": scale,
            "zero_point": zero_point,
            "rounding": rounding,
            "source": source,
            **description,
        }
        target = f"{tensor_path(name)}/data{query(options, selection(index, axes))}"
        return Tensor(self, self.transport.json("PUT", target, body, progress))

    def load_many(
        self,
        data: Path | BinaryIO | bytes | Mapping[str, ArrayLike] | Body | None = None,
        *,
        prefix: str = "",
        layout: str | None = None,
        cast: bool = False,
        replace: bool = False,
        prune: bool = False,
        ttl: float | None = None,
        dtype: DTypeLike | None = None,
        source: str | None = None,
        progress: Progress | None = None,
    ) -> Loaded:
        """Load an archive, a folder of .npy files, a Hugging Face checkpoint, or arrays by name.

        Each goes into `prefix` + its name; all of them, or none. `layout` applies to those of its
        rank. With `prune`, the prefix comes to hold these tensors alone.
        """
        from tensorside_client.archives import archive_body

        _check_one_of(data, source)
        body, skipped = (None, {}) if data is None else archive_body(data, dtype_name(dtype))
        options = {
            "prefix": prefix,
            "layout": layout,
            "cast": cast,
            "replace": replace,
            "prune": prune,
            "ttl": ttl,
            "dtype": dtype_name(dtype),
            "source": source,
        }
        result = self.transport.json("POST", "/v1/load" + query(options), body, progress)
        skipped |= {member["name"]: member["detail"] for member in result["skipped"]}
        return Loaded([Tensor(self, descriptor) for descriptor in result["loaded"]], skipped)

    def delete(self, name: str, *, if_version: int | None = None, if_id: int | None = None) -> None:
        conditions = query({"if_version": if_version, "if_id": if_id})
        self.transport.json("DELETE", tensor_path(name) + conditions)

    def __delitem__(self, name: str) -> None:
        self.delete(name)

    def delete_prefix(self, prefix: str) -> int:
        """Gives how many there were. The prefix may not be empty."""
        result = self.transport.json("DELETE", "/v1/tensors" + query({"prefix": prefix}))
        return int(result["deleted"])

    # Runs: the tensors under one prefix, in their order

    @contextmanager
    def record(
        self,
        model: Any,
        prefix: str,
        *,
        include: Globs | None = None,
        exclude: Globs | None = None,
        layout: str | Iterable[str] | None = None,
        ttl: float | None = None,
    ) -> Iterator[Recording]:
        """`with client.record(model, "run/"): model(x)` keeps what each torch module returns.

        The model's own results become `outputs/0`, `outputs/1` and so on. At the block's end, one
        write makes the prefix hold this run alone; an exception leaves it as it was. `include` and
        `exclude` are globs for the modules' names, and `layout` is at most one for each rank.
        """
        from tensorside_client.recording.run import recording
        from tensorside_client.recording.torch_hooks import hooked

        with recording(self, prefix, layout, ttl) as run, hooked(model, run, include, exclude):
            yield run

    def record_onnx(
        self,
        path: Path,
        feeds: Mapping[str, Any],
        prefix: str,
        *,
        include: Globs | None = None,
        exclude: Globs | None = None,
        layout: str | Iterable[str] | None = None,
        ttl: float | None = None,
        providers: Sequence[Any] | None = None,
        configure: Callable[[Any], object] | None = None,
    ) -> Recording:
        """Run an ONNX model on `feeds`, and keep each node's result as `record` would.

        It needs onnx and onnxruntime. `providers` are ONNX Runtime's, and `configure` is called
        with its `SessionOptions`. A quantized result keeps its scale.
        """
        from tensorside_client.recording.onnx_nodes import record_nodes
        from tensorside_client.recording.onnx_session import Runtime, feeds_of
        from tensorside_client.recording.run import recording

        runtime = Runtime(os.fspath(path), feeds_of(feeds), providers, configure)
        with recording(self, prefix, layout, ttl) as run:
            record_nodes(runtime, run, include, exclude)
        return run

    def stats(
        self,
        prefix: str = "",
        *,
        bins: int | None = None,
        top: int | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        index: Index | None = None,
        **axes: Item,
    ) -> RunStatistics:
        """Statistics of every tensor of a run, and the first that is not finite."""
        options = {"bins": bins, "top": top, "layout": layout, "dequantize": dequantize}
        target = "/v1/stats" + query({"prefix": prefix, **options}, selection(index, axes))
        found = RunStatistics(self.transport.json("GET", target))
        if not found.tensors:  # a mistyped prefix must not pass for a finite run
            raise none_under(prefix)
        return found

    def compare(
        self,
        actual: str,
        expected: str,
        *,
        match: Literal["names", "values"] = "names",
        pairs: Mapping[str, str] | None = None,
        common: bool = False,
        min_snr: float | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        layout: str | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> RunComparison:
        """Compare the runs under two prefixes. The result is true only if they are close.

        Layers pair by their names, by their values, or as `pairs` has them, without the prefixes.
        With `common`, a name that only one run has is no difference.
        """
        if not (isinstance(actual, str) and isinstance(expected, str)):
            raise TypeError("this takes two prefixes; for two tensors, use handle.compare(other)")
        options = {
            "prefix": actual,
            "with": expected,
            "match": None if match == "names" else match,
            "common": common,
            "min_snr": min_snr,
            "rtol": rtol,
            "atol": atol,
            "layout": layout,
        }
        target = "/v1/compare" + query(options, selection(index, axes))
        body = None if pairs is None else json_body({"pairs": dict(pairs)})
        figures = self.transport.json("POST", target, body)
        return RunComparison(figures, actual, expected, match, min_snr)

    def snapshot(self, prefix: str = "", *, progress: Progress | None = None) -> dict[str, Array]:
        """A run's stored values at one moment, by their names without the prefix, in its order."""
        from tensorside_client.archives.named_arrays import received_arrays

        target = "/v1/archive" + query({"prefix": prefix})
        return self.transport.request("GET", target, received_arrays, receiving=progress)

    def save(
        self, destination: Path | BinaryIO, *, prefix: str = "", progress: Progress | None = None
    ) -> None:
        """The same as a .safetensors file, from which `load_many` restores the run."""
        saving.check_archive_name(destination)
        target = "/v1/archive" + query({"prefix": prefix})
        with saving.replacing(destination) as file:
            self.transport.request("GET", target, partial(saving.copy, file), receiving=progress)


def _check_one_of(data: object, source: str | None) -> None:
    if (data is None) == (source is None):
        raise TypeError("give either the data to load, or source=")
