"""A model for Triton's Python backend: rows = table[ids]."""

from typing import Any

import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [_look_up(request) for request in requests]


def _look_up(request: Any) -> Any:
    table = triton.get_input_tensor_by_name(request, "table").as_numpy()
    ids = triton.get_input_tensor_by_name(request, "ids").as_numpy()
    return triton.InferenceResponse([triton.Tensor("rows", table[ids])])
