"""Many tensors as one body: an archive, a folder, a checkpoint, or arrays by name."""

import os
from collections.abc import Mapping
from typing import Any

from tensorside_client.archives.folders import folder_body, is_folder_or_index
from tensorside_client.bodies import file_body, is_file
from tensorside_client.http import Body


def archive_body(data: Any, void_dtype: str | None) -> tuple[Body, dict[str, str]]:
    """The body, and the files that it leaves out, each with the reason."""
    if isinstance(data, Body):
        return data, {}
    if isinstance(data, Mapping):
        from tensorside_client.archives.named_arrays import arrays_body

        return arrays_body(data, void_dtype), {}
    if not is_file(data):
        raise TypeError(
            f"load_many takes a file, a folder, or arrays by name, such as a model's state_dict(); "
            f"got a {type(data).__name__}"
        )
    if isinstance(data, str | os.PathLike) and is_folder_or_index(data):
        return folder_body(os.fspath(data), void_dtype)
    return file_body(data), {}
