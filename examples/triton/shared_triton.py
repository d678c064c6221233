"""Triton requests whose inputs and outputs are tensorside's buffers, as system shared memory."""

import math
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import httpx

from tensorside_client import Tensor
from tensorside_client.sharing import Shared, together

_DATATYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}


class TritonError(Exception):
    pass


class Region(NamedTuple):
    """A tensor that both Triton and this process have mapped."""

    shared: Shared  # for its lock
    form: dict[str, Any]  # datatype and shape
    place: dict[str, Any]  # the parameters that point a request at it


Regions = Mapping[str, Region]


class Triton:
    """Use it in a `with` block: until its regions are unregistered, Triton keeps their memory."""

    def __init__(self, url: str) -> None:
        self._cleanup = ExitStack()
        http = httpx.Client(base_url=url, timeout=60, trust_env=False)
        self._http = self._cleanup.enter_context(http)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def share(self, tensor: Tensor) -> Region:
        shared = tensor.attach()
        found = shared.descriptor
        if found["shm_key"] is None:
            raise TritonError("Triton maps only /dev/shm; give the service a --data-dir under it")
        if not found["contiguous"]:
            raise TritonError(f"Triton knows no strides, and {tensor} is not contiguous")
        name = f"tensorside-{uuid.uuid4().hex}"
        route = f"/v2/systemsharedmemory/region/{name}"
        # Before 2.60 Triton applies a region's offset twice, so the offset goes into each request.
        whole_buffer = {"key": found["shm_key"], "offset": 0, "byte_size": found["size"]}
        self._post(f"{route}/register", whole_buffer)
        self._cleanup.callback(self._post, f"{route}/unregister", None)
        form = {
            "datatype": _DATATYPES.get(found["dtype"], found["dtype"].upper()),
            "shape": found["shape"],
        }
        place = {
            "shared_memory_region": name,
            "shared_memory_offset": found["offset"],
            "shared_memory_byte_size": math.prod(found["shape"]) * tensor.dtype.itemsize,
        }
        return Region(shared, form, place)

    def infer(
        self, model: str, inputs: Regions, outputs: Regions, lock_inputs: bool = True
    ) -> None:
        """Triton takes no lock and notices no delete, so we do both on its behalf.

        A request that fails leaves the outputs torn, since Triton may have written some.
        """
        request = {
            "inputs": [{"name": k, "parameters": r.place, **r.form} for k, r in inputs.items()],
            "outputs": [{"name": k, "parameters": r.place} for k, r in outputs.items()],
        }
        reads = [region.shared.reading() for region in inputs.values()] if lock_inputs else []
        writes = [region.shared.writing(whole=True) for region in outputs.values()]
        with together(*reads, *writes):
            for made in self._post(f"/v2/models/{model}/infer", request).json()["outputs"]:
                # Triton checks only that the bytes fit; what it leaves over would pass for results.
                expected = outputs[made["name"]].form
                if (form := {key: made[key] for key in expected}) != expected:
                    raise TritonError(f"{made['name']} came as {form}, not as {expected}")

    def _post(self, route: str, body: object) -> httpx.Response:
        reply = self._http.post(route, json=body)
        if not reply.is_success:
            raise TritonError(f"Triton answered {route} with {reply.status_code}: {reply.text}")
        return reply
