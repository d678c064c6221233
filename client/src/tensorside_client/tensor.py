"""A handle on one tensor: reading, writing and inspecting it over HTTP."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol, Self

from tensorside_client import saving
from tensorside_client.bodies import Data, Path, bytes_body, data_body, json_body
from tensorside_client.describing import describe
from tensorside_client.errors import InvalidRequest, NotFound, TensorsideError
from tensorside_client.http import Download, Progress, Transport
from tensorside_client.results import Comparison, Descriptor, Image, Statistics, number
from tensorside_client.targets import (
    Index,
    Item,
    is_integer,
    items_of,
    query,
    selection,
    tensor_path,
)
from tensorside_client.waiting import wait_for_version

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike

    from tensorside_client.arrays import Array
    from tensorside_client.sharing import Shared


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
        self._transport, self._path = client.transport, tensor_path(self.name)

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

        Gives the version found. Raises TimeoutError, or NotFound if the tensor is deleted.
        """
        known = self.descriptor

        def current() -> int:
            found = self.version
            if self.descriptor["id"] != known["id"]:
                raise NotFound(f"{self.name} was registered anew, so its versions start again")
            return found

        wanted = (known["version"] or 0) + 1 if version is None else version
        return wait_for_version(self.name, current, wanted, timeout)

    def __repr__(self) -> str:
        facts = [f"{self.descriptor['dtype']} {self.label(self.shape)}", *self.traits()]
        version = self.descriptor["version"]
        facts.append({None: "damaged", 0: "not loaded"}.get(version, f"version {version}"))
        return f"<Tensor {self.name!r}: {', '.join(facts)}>"

    def label(self, numbers: tuple[int, ...]) -> str:
        """A position or a shape with the axes' names, if they have any: (n=0, h=3, w=4, c=5)."""
        if not self.layout or len(self.layout) != len(numbers):
            return str(tuple(numbers))
        return f"({', '.join(map('{}={}'.format, self.layout.lower(), numbers))})"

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
        from tensorside_client.points import rows_by_name, rows_by_position

        if index is None:
            return self._gather(lambda tensor: rows_by_name(tensor, axes, layout), dequantize)
        if axes:
            raise InvalidRequest("choose elements by index= or by axis names, not by both")
        return self._read_rows(rows_by_position(index), dequantize, layout)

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

    def save(
        self,
        destination: Path | BinaryIO,
        *,
        format: Literal["npy", "raw", "json"] = "npy",
        layout: str | None = None,
        dequantize: bool = False,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> None:
        """As `read`, into a file. If the download is cut, a path keeps what it had."""
        options = {"format": format, "layout": layout, "dequantize": dequantize}
        target = self._target("data", options, selection(index, axes))
        with saving.replacing(destination) as file:
            self._transport.request("GET", target, partial(saving.copy, file), receiving=progress)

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
        """Whatever NumPy gives for this index. Arrays and masks are read point by point."""
        from tensorside_client import indexing

        if indexing.is_basic(key := indexing.as_key(key)):
            return indexing.with_new_axes(self.read(index=indexing.without_new_axes(key)), key)
        return self._gather(lambda tensor: indexing.rows_for(key, tuple(tensor["shape"])))

    # Writing

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """One write. Values broadcast as in NumPy, but one that would not survive is refused."""
        from tensorside_client import indexing

        key = indexing.as_key(key)
        if indexing.is_point(key, self.shape) and indexing.is_plain_number(value):
            target = self._target("at", {}, selection(key, {}))
            with suppress(InvalidRequest):  # the name has another rank by now
                written = self._transport.json("PUT", target, json_body({"value": value}))
                self.descriptor = {**self.descriptor, "version": written["version"]}
                return
        values = indexing.values_for(key, value, self.refresh().shape, self.descriptor["dtype"])
        part = indexing.without_new_axes(key) or (...,)
        with data_body(values, None) as (body, stated):
            target = self._target("data", {"cast": True, "dtype": stated}, selection(part, {}))
            self.descriptor = self._transport.json("PUT", target, body)

    def write_buffer(self, data: bytes | memoryview, *, if_version: int | None = None) -> None:
        """Exactly `size` bytes: the one way to write a tensor whose elements overlap."""
        target = self._target("buffer", {"if_version": if_version}, [])
        self.descriptor = self._transport.json("PUT", target, bytes_body(data))

    def delete(self) -> None:
        self._transport.json("DELETE", self._path)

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
        target = self._target("stats", options, selection(index, axes))
        return Statistics(self._transport.json("GET", target))

    def compare(
        self,
        expected: Tensor | Data,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        layout: str | None = None,
        dtype: str | None = None,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Comparison:
        """By np.isclose's rule, with a handle, an array or a .npy file. True only if close."""
        other = self._name_beside(expected) if isinstance(expected, Tensor) else None
        with data_body(None if other else expected, dtype) as (body, stated):
            options = {"with": other, "rtol": rtol, "atol": atol, "layout": layout, "dtype": stated}
            target = self._target("compare", options, selection(index, axes))
            return Comparison(self._transport.json("POST", target, body, progress))

    def image(
        self,
        *,
        by: str | int | None = None,
        rgb: bool = False,
        colormap: str | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        size: int | None = None,
        against: Tensor | None = None,
        layout: str | None = None,
        dequantize: bool = False,
        index: Index | None = None,
        **axes: Item,
    ) -> Image:
        """A heat map of two axes, or a sheet of three along `by`; with `against`, of the error."""
        colours = {"rgb": rgb, "colormap": colormap, "vmin": vmin, "vmax": vmax, "size": size}
        other = None if against is None else self._name_beside(against)
        options = colours | {"by": by, "with": other, "layout": layout, "dequantize": dequantize}
        target = self._target("image", options, selection(index, axes))
        return self._transport.request("GET", target, Image.received)

    def _target(self, route: str, options: dict[str, Any], chosen: list[str]) -> str:
        return f"{self._path}/{route}{query(options, chosen)}"

    def _name_beside(self, other: Tensor) -> str:
        if other._transport.url != self._transport.url:
            raise InvalidRequest(
                f"{other.name} is at {other._transport.url}, not at {self._transport.url}; "
                "download it with read(), or load it here"
            )
        return other.name

    def _gather(self, rows: Callable[[Descriptor], Array], dequantize: bool = False) -> Array:
        """Points worked out from the descriptor are wrong if the name was registered anew.

        Ids are never used again: the same one before and after means the same tensor throughout.
        """
        while True:
            known = self.descriptor
            try:
                values = self._read_rows(rows(known), dequantize)
            except TensorsideError as error:
                if isinstance(error, OSError) or self.refresh().descriptor["id"] == known["id"]:
                    raise
            else:
                if self.refresh().descriptor["id"] == known["id"]:
                    return values

    def _read_rows(self, rows: Array, dequantize: bool, layout: str | None = None) -> Array:
        from tensorside_client.arrays import npy_body, received_npy

        shape = rows.shape[:-1]
        body = npy_body(rows.reshape(math.prod(shape), rows.shape[-1]))
        target = self._target("at", {"layout": layout, "dequantize": dequantize}, [])
        return self._transport.request("POST", target, received_npy, body).reshape(shape)
