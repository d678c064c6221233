"""A service: loading, registering, finding and deleting its tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple, Self

from tensorside_client.bodies import Data, Path, data_body, json_body
from tensorside_client.errors import Damaged, NotFound
from tensorside_client.http import Body, Progress, Transport
from tensorside_client.results import Number, Quantization
from tensorside_client.targets import Index, Item, query, selection, tensor_path
from tensorside_client.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

DEFAULT_URL = "http://127.0.0.1:8000"


class Loaded(NamedTuple):
    loaded: list[Tensor]
    skipped: dict[str, str]  # why, by member


class Client:
    """`url` is http://HOST:PORT, https://… or unix:///PATH. Threads and forks may share a client.

    `timeout` is how many seconds the service may stay silent, not a limit on a whole transfer.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, token: str | None = None, timeout: float | None = 300
    ) -> None:
        self.transport = Transport(url, token, timeout)

    def __repr__(self) -> str:
        return f"<Client of {self.transport.url}>"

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

    def tensors(self, prefix: str = "") -> list[Tensor]:
        """All whose names start with `prefix`, by name."""
        found: list[Tensor] = []
        after = ""
        while after is not None:
            target = "/v1/tensors" + query({"prefix": prefix, "after": after})
            page = self.transport.json("GET", target)
            found += (Tensor(self, descriptor) for descriptor in page["tensors"])
            after = page["next"]
        return found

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
    ) -> Tensor:
        """Make a buffer, or a box in `parent`'s. Registering the same tensor again changes nothing.

        The default layout is NHWC at rank 4 and HWC at rank 3; None gives none.
        `strides`, `offset` and `size` count bytes.
        """
        fields = {
            "shape": shape,
            "dtype": _dtype_name(dtype),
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
        return Tensor(self, self.transport.json("PUT", tensor_path(name), json_body(given)))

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
        dtype: DTypeLike | None = None,
        source: str | None = None,
        progress: Progress | None = None,
        index: Index | None = None,
        **axes: Item,
    ) -> Tensor:
        """Write an array or a .npy file (a path, or an open file), all or nothing.

        A new name is registered to fit. `layout` is the order of the *data's* axes, and `dtype`
        what a void file holds. With a selection, only that part is written. In place of `data`,
        `source` names a file under the service's --source.
        """
        _check_one_of(data, source)
        options = {"layout": layout, "cast": cast, "quantize": quantize, "replace": replace}
        with data_body(data, _dtype_name(dtype)) as (body, stated):
            more = {"if_version": if_version, "dtype": stated, "source": source}
            target = f"{tensor_path(name)}/data{query(options | more, selection(index, axes))}"
            return Tensor(self, self.transport.json("PUT", target, body, progress))

    def load_many(
        self,
        data: Path | BinaryIO | Mapping[str, ArrayLike] | None = None,
        *,
        prefix: str = "",
        layout: str | None = None,
        cast: bool = False,
        replace: bool = False,
        dtype: DTypeLike | None = None,
        source: str | None = None,
        progress: Progress | None = None,
    ) -> Loaded:
        """Load an .npz or .safetensors file, a folder of .npy files, or arrays by name.

        Each goes into `prefix` + its name; all of them, or none. `layout` applies to those of its
        rank.
        """
        _check_one_of(data, source)

        def send(body: Body | None, stated: str | None, skipped: dict[str, str]) -> Loaded:
            options = {"prefix": prefix, "layout": layout, "cast": cast, "replace": replace}
            target = "/v1/load" + query(options | {"dtype": stated, "source": source})
            answer = self.transport.json("POST", target, body, progress)
            skipped |= {member["name"]: member["detail"] for member in answer["skipped"]}
            return Loaded([Tensor(self, descriptor) for descriptor in answer["loaded"]], skipped)

        if isinstance(data, Mapping):
            from tensorside_client.archives import arrays_body

            return send(*arrays_body(data, _dtype_name(dtype)), {})
        if isinstance(data, str | os.PathLike) and os.path.isdir(data):
            from tensorside_client.archives import folder_body

            body, others = folder_body(data)
            return send(body, _dtype_name(dtype), others)
        with data_body(data, _dtype_name(dtype)) as sent:
            return send(*sent, {})

    def delete(self, name: str) -> None:
        self.transport.json("DELETE", tensor_path(name))

    __delitem__ = delete

    def delete_prefix(self, prefix: str) -> int:
        """Gives how many there were. The prefix may not be empty."""
        answer = self.transport.json("DELETE", "/v1/tensors" + query({"prefix": prefix}))
        return int(answer["deleted"])


def _dtype_name(dtype: DTypeLike | None) -> str | None:
    if dtype is None or isinstance(dtype, str):
        return dtype
    import numpy as np

    return np.dtype(dtype).name


def _check_one_of(data: object, source: str | None) -> None:
    if (data is None) == (source is None):
        raise TypeError("give either the data to load, or source=")
