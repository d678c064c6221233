"""A handle on one tensor: reading, writing and inspecting it over HTTP."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol, Self, TypeAlias

from tensorside_client import saving, waiting
from tensorside_client.bodies import Data, Format, Path, bytes_body, json_body, upload_of
from tensorside_client.describing import describe
from tensorside_client.errors import Conflict, InvalidRequest, NotFound
from tensorside_client.http import Download, Progress, Transport
from tensorside_client.results import Comparison, Descriptor, Image, Statistics, number
from tensorside_client.results.statistics import by_label, heading_of
from tensorside_client.results.text import labelled
from tensorside_client.targets import (
    Index,
    Item,
    axis_letter,
    is_integer,
    items_of,
    query,
    selection,
    tensor_path,
)

if TYPE_CHECKING:
    import numpy as np
    import torch as pytorch
    from numpy.typing import ArrayLike, DTypeLike

    from tensorside_client.arrays import Array, Values
    from tensorside_client.sharing import Shared


Axes: TypeAlias = str | int | Sequence[int]  # letters, or numbers

STATE_WORDS = {"empty": "not loaded", "torn": "torn", "damaged": "damaged"}


class Service(Protocol):
    """What a handle needs of the client that made it."""

    transport: Transport


class Tensor:
    """Stands for whichever tensor has its name; it holds no values.

    Most calls take a selection: by axis letter (`c=5, h=slice(10, 20)` or `h="10:20"`), or by
    position (`index=np.s_[0, ::-1, ..., -1]`). `shape`, `dtype` and `layout` come from
    `descriptor`, which is the last one that this handle saw.
    """

    def __init__(self, client: Service, descriptor: Descriptor) -> None:
        self.client, self.descriptor, self.name = client, descriptor, descriptor["name"]
        self._transport = client.transport

    @cached_property
    def _path(self) -> str:
        return tensor_path(self.name)

    # Describing

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.descriptor["shape"])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy. The descriptor's `size` counts bytes."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        from tensorside_client.arrays import numpy_dtype

        return numpy_dtype(self.descriptor["dtype"])

    @property
    def layout(self) -> str | None:
        return self.descriptor["layout"]

    @property
    def version(self) -> int:
        """As it is now: this asks the service."""
        return self.refresh().descriptor["version"] or 0

    def refresh(self) -> Self:
        self.descriptor = describe(self._transport, self.name)
        return self

    def wait(self, version: int | None = None, timeout: float | None = None) -> int:
        """Until the tensor has at least this version; by default, the one after the last seen.

        Gives the version found. Raises TimeoutError, or NotFound after a delete or a replace.
        """
        wanted = (self.descriptor["version"] or 0) + 1 if version is None else version
        try:
            self.descriptor = waiting.wait_for_version(
                self._transport, self.descriptor, wanted, timeout
            )
        except Conflict:
            self.refresh()
            raise NotFound(
                f"{self.name} was registered anew; wait again, or use follow(), which goes on"
            ) from None
        return self.descriptor["version"] or 0

    def follow(
        self,
        *,
        layout: str | None = None,
        dequantize: bool = False,
        index: Index | None = None,
        **axes: Item,
    ) -> Iterator[tuple[int, Array]]:
        """`for version, array in tensor.follow()`: as `read`, now and after each write.

        A slow loop skips versions. It goes on through a replace; a delete raises NotFound.
        """
        options = {"format": "raw", "layout": layout, "dequantize": dequantize}
        target = self._target("data", options, selection(index, axes))
        return waiting.follow(self._transport, lambda: self.refresh().descriptor["id"], target)

    def __repr__(self) -> str:
        facts = [f"{self.descriptor['dtype']} {self.label(self.shape)}", *self.traits()]
        state, version = self.descriptor["state"], self.descriptor["version"]
        facts.append(STATE_WORDS.get(state, f"version {version}"))
        return f"<Tensor {self.name!r}: {', '.join(facts)}>"

    def label(self, numbers: tuple[int, ...]) -> str:
        """A position or a shape with the axes' names, if they have any: (n=0, h=3, w=4, c=5)."""
        return labelled(numbers, self.layout)

    def traits(self) -> list[str]:
        """In what ways it is more than a plain dense array."""
        facts = self.descriptor
        padded = any(map(any, facts["padding"] or ()))
        traits = {
            f"in {facts['parent']!r}": facts["parent"] is not None,
            "padded": padded,
            "strided": not (facts["contiguous"] or padded or facts["parent"]),
            "quantized": facts["quantization"] is not None,
            "read-only": facts["read_only"],
        }
        return [trait for trait, holds in traits.items() if holds]

    # Reading

    def at(
        self,
        *nhwc: ArrayLike,
        index: ArrayLike | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        **axes: ArrayLike,
    ) -> Any:
        """`at(n=0, h=3, w=4, c=5)` gives a Python number, exactly the stored value.

        So do `at(n, h, w, c)` and `at(h, w, c)`, whatever order the tensor is stored in.
        Arrays of coordinates broadcast, and give an array, all from one version. `index` is a
        position in the tensor's own order, or an array with one such row for each point.
        """
        if nhwc:
            if len(nhwc) not in (3, 4) or axes or index is not None:
                raise InvalidRequest("give (n, h, w, c), (h, w, c), every axis by name, or index=")
            axes = dict(zip("nhwc"[-len(nhwc) :], nhwc, strict=True))
        if all(map(is_integer, axes.values() if index is None else items_of(index))):
            chosen = selection(index, axes)  # type: ignore[arg-type]
            target = self._target("at", {"layout": layout, "dequantize": dequantize}, chosen)
            return number(self._transport.json("GET", target)["value"])
        from tensorside_client.arrays import npy_body, received_npy
        from tensorside_client.points import points_by_name, points_by_position

        if axes and index is not None:
            raise InvalidRequest("choose elements by index= or by axis names, not by both")
        points, shape = points_by_name(axes) if axes else points_by_position(index)
        letters = "".join(map(axis_letter, axes)) or None
        target = self._target("at", {"axes": letters, "layout": layout, "dequantize": dequantize})
        values = self._transport.request("POST", target, received_npy, npy_body(points))
        return values.reshape(shape)

    def read(
        self,
        *,
        layout: str | None = None,
        dequantize: bool = False,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Array:
        """The tensor or a part, as a new array of one version. `layout` orders its axes."""
        from tensorside_client.arrays import received

        options = {"format": "raw", "layout": layout, "dequantize": dequantize}
        target = self._target("data", options, selection(index, axes))
        return self._transport.request("GET", target, received, receiving=progress)

    def torch(
        self,
        *,
        layout: str | None = None,
        dequantize: bool = False,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> pytorch.Tensor:
        """As `read`, into a torch tensor on the CPU."""
        from tensorside_client.pytorch import received_torch

        options = {"format": "raw", "layout": layout, "dequantize": dequantize}
        target = self._target("data", options, selection(index, axes))
        return self._transport.request("GET", target, received_torch, receiving=progress)

    def save(
        self,
        destination: Path | BinaryIO,
        *,
        format: Format | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> None:
        """As `read`, into a file, in the format that its name ends in, or else as a .npy.

        If the download is cut, a path keeps what it had.
        """
        format = format or saving.format_for(destination)
        options = {"format": format, "layout": layout, "dequantize": dequantize}
        target = self._target("data", options, selection(index, axes))
        with saving.replacing(destination) as file:
            self._transport.request("GET", target, partial(saving.copy, file), receiving=progress)

    def gather(
        self,
        points: ArrayLike,
        *,
        axes: Axes | None = None,
        interpolate: Literal["linear"] | None = None,
        outside: Literal["clamp", "zero"] | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        if_id: int | None = None,
        index: Index | None = None,
        **selected: Item,
    ) -> Array:
        """Read at points on some axes (by default the first), and take the other axes whole.

        `points` has a row for each point, with columns in the order of `axes`. The result has
        shape (points, the other axes). With `interpolate`, coordinates may have fractions.
        """
        from tensorside_client.arrays import npy_body, received
        from tensorside_client.points import as_points

        options = {
            "axes": axes,
            "interpolate": interpolate,
            "outside": outside,
            "layout": layout,
            "dequantize": dequantize,
            "if_id": if_id,
            "format": "raw",
        }
        target = self._target("gather", options, selection(index, selected))
        return self._transport.request("POST", target, received, npy_body(as_points(points)))

    def reduce(
        self,
        op: Literal["sum", "mean", "min", "max", "absmax", "argmax"],
        *,
        over: Axes | None = None,
        layout: str | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Any:
        """Reduce over those axes, by default all. Gives an array or a scalar, as NumPy does."""
        from tensorside_client.arrays import received

        options = {"op": op, "over": over, "layout": layout, "format": "raw"}
        target = self._target("reduce", options, selection(index, axes))
        return self._transport.request("GET", target, received)[()]

    def read_buffer(self) -> bytes:
        """The whole buffer, padding included; for a sub-tensor, its parent's."""
        return self._transport.request("GET", f"{self._path}/buffer", Download.read)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a download is a copy; attach() maps the tensor without one")
        return self.read() if dtype is None else self.read().astype(dtype, copy=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} has no axes, and so no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read())  # row by row, they could come from several versions

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        """Whatever NumPy gives for this index."""
        from tensorside_client import indexing

        if indexing.is_row_ids(key):
            return self.gather(key)
        key = indexing.as_key(key)
        if not indexing.has_arrays(key):
            return indexing.with_new_axes(self.read(index=indexing.without_new_axes(key)), key)
        shape, if_id = self._shape_and_id() if indexing.needs_shape(key) else (None, None)
        at = indexing.point_index(key, shape)
        return at.arranged(self.gather(at.points, axes=at.axes, index=at.box, if_id=if_id))

    # Writing

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """One write. Values broadcast as in NumPy, but one that would not survive is refused."""
        from tensorside_client import indexing
        from tensorside_client.arrays import npy_body

        key = indexing.as_key(key)
        if indexing.is_point(key, self.shape) and indexing.is_plain_number(value):
            target = self._target("at", {}, selection(key, {}))
            with suppress(InvalidRequest):  # the name has another rank by now
                written = self._transport.json("PUT", target, json_body({"value": value}))
                self.descriptor = {
                    **self.descriptor,
                    "version": written["version"],
                    "state": "ready",
                }
                return
        shape, if_id = self._shape_and_id()
        values = indexing.values_to_assign(value, self.descriptor["dtype"])
        options = {"cast": True, "if_id": if_id}
        if indexing.has_arrays(key):
            at = indexing.point_index(key, shape)
            values = values._replace(array=at.scattered(values.array, shape))
            self._scatter(at.points, values, {**options, "axes": at.axes}, selection(at.box, {}))
        else:
            body = npy_body(indexing.box_values(key, values.array, shape))
            box = selection(indexing.without_new_axes(key) or (...,), {})
            target = self._target("data", {**options, "dtype": values.small_float}, box)
            self.descriptor = self._transport.json("PUT", target, body)

    def scatter(
        self,
        points: ArrayLike,
        values: ArrayLike,
        *,
        axes: Axes | None = None,
        cast: bool = False,
        quantize: bool = False,
        layout: str | None = None,
        if_version: int | None = None,
        if_id: int | None = None,
        index: Index | None = None,
        **selected: Item,
    ) -> None:
        """The inverse of `gather`, as one write. Of equal points, the last wins."""
        from tensorside_client.conversion import as_values
        from tensorside_client.points import as_points

        has_no_dtype = isinstance(values, list | tuple) and not quantize
        options = {
            "axes": axes,
            "cast": cast or has_no_dtype,
            "quantize": quantize,
            "layout": layout,
            **self._conditions(if_version, if_id),
        }
        self._scatter(as_points(points), as_values(values), options, selection(index, selected))

    def write_buffer(self, data: bytes | memoryview, *, if_version: int | None = None) -> None:
        """Exactly `size` bytes: the one way to write a tensor whose elements overlap.

        They lie as `descriptor` says, so a tensor that has since taken the name refuses them.
        """
        target = self._target("buffer", self._conditions(if_version, self.descriptor["id"]))
        self.descriptor = self._transport.json("PUT", target, bytes_body(data))

    def delete(self, *, if_version: int | None = None, if_id: int | None = None) -> None:
        self._transport.json("DELETE", self._path + query(self._conditions(if_version, if_id)))

    def attach(self, timeout: float | None = 10, *, follow: bool = False) -> Shared:
        """Map the buffer, on the service's host. `timeout` is how long to wait for its lock.

        With `follow`, a tensor that replaces this one is mapped in its place.
        """
        if sys.platform != "linux":
            raise InvalidRequest("attach() works on the service's Linux host; here, use read()")
        from tensorside_client.sharing import Shared

        describe_again = partial(describe, self._transport, self.name)
        return Shared(self.refresh().descriptor, describe_again, timeout=timeout, follow=follow)

    # Inspecting

    def stats(
        self,
        *,
        bins: int | None = None,
        top: int | None = None,
        by: str | int | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        index: Index | None = None,
        **axes: Item,
    ) -> Statistics:
        """Worked out by the service. `by="c"` adds the same figures for each channel."""
        options = {"bins": bins, "top": top, "by": by, "layout": layout, "dequantize": dequantize}
        chosen = selection(index, axes)
        figures = self._transport.json("GET", self._target("stats", options, chosen))
        heading = heading_of(self.descriptor, dequantize)
        return Statistics(figures, heading, by_label(by, bool(chosen)))

    def compare(
        self,
        expected: Tensor | Data,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        min_snr: float | None = None,
        by: str | int | None = None,
        layout: str | None = None,
        dtype: DTypeLike | None = None,
        format: Format | None = None,
        shape: Sequence[int] | None = None,
        scale: float | None = None,
        zero_point: int | None = None,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Comparison:
        """With a handle, an array or a file, by np.isclose's rule or by an SNR in dB.

        The result is true only if they are close. `by="c"` adds the figures for each channel.
        `scale` and `zero_point` give real values to expected integers.
        """
        options = {"rtol": rtol, "atol": atol, "min_snr": min_snr, "by": by, "layout": layout}
        if isinstance(expected, Tensor):
            body, description = upload_of(None, dtype, format, shape)
            description["with"] = self._name_beside(expected)
        else:
            body, description = upload_of(expected, dtype, format, shape)
        description |= {"scale": scale, "zero_point": zero_point}
        chosen = selection(index, axes)
        target = self._target("compare", options | description, chosen)
        figures = self._transport.json("POST", target, body, progress)
        return Comparison(figures, self.layout, min_snr, by_label(by, bool(chosen)))

    def assert_close(self, expected: Tensor | Data, **options: Any) -> None:
        """As `compare`, but raises an AssertionError that says where and how much they differ."""
        from tensorside_client.assertions import failure

        __tracebackhide__ = True  # pytest then shows the caller's line
        if message := failure(self.name, self.layout, partial(self.compare, expected), options):
            raise AssertionError(message)

    def image(
        self,
        *,
        by: str | int | None = None,
        rgb: bool = False,
        colormap: str | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        percentile: float | None = None,
        size: int | None = None,
        against: Tensor | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        index: Index | None = None,
        **axes: Item,
    ) -> Image:
        """A heat map of two axes, or a sheet of three along `by`; with `against`, of the error."""
        options = {
            "by": by,
            "rgb": rgb,
            "colormap": colormap,
            "vmin": vmin,
            "vmax": vmax,
            "percentile": percentile,
            "size": size,
            "with": None if against is None else self._name_beside(against),
            "layout": layout,
            "dequantize": dequantize,
        }
        target = self._target("image", options, selection(index, axes))
        return self._transport.request("GET", target, Image.received)

    def _target(self, route: str, options: dict[str, Any], chosen: Sequence[str] = ()) -> str:
        return f"{self._path}/{route}{query(options, chosen)}"

    def _name_beside(self, other: Tensor) -> str:
        if other._transport.url != self._transport.url:
            raise InvalidRequest(
                f"{other.name} is at {other._transport.url}, not at {self._transport.url}; "
                "download it with read(), or load it here"
            )
        return other.name

    def _shape_and_id(self) -> tuple[tuple[int, ...], int]:
        """A request that is built on this shape sends this id, as the name may change hands."""
        descriptor = self.descriptor = describe(self._transport, self.name)
        return tuple(descriptor["shape"]), descriptor["id"]

    def _conditions(self, if_version: int | None, if_id: int | None) -> dict[str, int | None]:
        """Versions start again after a delete, so a version means that of the tensor last seen."""
        if if_version is not None and if_id is None:
            if_id = self.descriptor["id"]
        return {"if_version": if_version, "if_id": if_id}

    def _scatter(
        self, points: Array, values: Values, options: dict[str, Any], chosen: list[str]
    ) -> None:
        from tensorside_client.archives.named_arrays import scatter_body

        target = self._target("scatter", options, chosen)
        self.descriptor = self._transport.json("POST", target, scatter_body(points, values))


def layout_of(data: object) -> str | None:
    """A handle that stands in for an array brings the order of its axes."""
    return data.refresh().layout if isinstance(data, Tensor) else None
