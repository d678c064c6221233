"""What a folder loads: its checkpoint, and its .npy files. Links are followed."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorside_client.archives import checkpoints
from tensorside_client.archives.npz import names_in_zip, npy_name, npz_body
from tensorside_client.bodies import Path, file_body, first_bytes
from tensorside_client.errors import InvalidRequest
from tensorside_client.http import Body
from tensorside_client.signatures import NOT_NPY, is_index, is_safetensors


class _Contents(NamedTuple):
    shards: list[checkpoints.Shard]
    npy_files: dict[str, str]  # paths, by the tensor's name
    skipped: dict[str, str]


def is_folder_or_index(path: Path) -> bool:
    return os.path.isdir(path) or is_index(os.fspath(path))


def folder_body(path: str, void_dtype: str | None) -> tuple[Body, dict[str, str]]:
    shards, npy_files, skipped = _contents(path)
    if not shards:
        members = {f"{name}.npy": _plain_file(file) for name, file in npy_files.items()}
        return npz_body(members), skipped
    if not npy_files:
        return checkpoints.merged_body(shards), skipped
    from tensorside_client.archives.named_arrays import npy_members

    others, not_numeric = npy_members(npy_files, void_dtype)
    return checkpoints.merged_body(shards, others), skipped | not_numeric


def tensor_names(path: str) -> list[str]:
    """The names that a folder, an index or an archive would load, without their values."""
    if is_folder_or_index(path) or is_safetensors(first_bytes(path)):
        shards, npy_files, _ = _contents(path)
        return [*npy_files, *(name for shard in shards for name in sorted(shard.names))]
    return names_in_zip(path)


def _contents(path: str) -> _Contents:
    if not os.path.isdir(path):
        return _Contents(checkpoints.read_shards(path), {}, {})
    root = checkpoints.cached_snapshot(path) or path
    files = sorted(_files_under(root, frozenset()), key=_natural_order)
    has_npy = any(npy_name(file) is not None for file in files)
    checkpoint = checkpoints.find_checkpoint(files, has_npy)
    if checkpoint is None and not has_npy:
        raise _nothing_to_load(path, files)
    shards = checkpoints.read_shards(os.path.join(root, checkpoint)) if checkpoint else []
    contents, used = _Contents(shards, {}, {}), {shard.path for shard in shards}
    # A saved model has its tokenizer and more beside it. Beside any other archive may lie dumps.
    is_model = checkpoint is not None and checkpoints.is_saved_model(checkpoint, files)
    for file in files:
        whole, name = os.path.join(root, file), npy_name(file)
        if name is not None:
            if contents.npy_files.setdefault(name, whole) != whole:
                raise InvalidRequest(f"{contents.npy_files[name]} and {whole} are both {name}")
        elif file.lower().endswith((".npz", ".safetensors")) and whole not in used:
            contents.skipped[file] = "it is an archive; load it by itself"
        elif whole not in used and not is_model:
            contents.skipped[file] = NOT_NPY
    return contents


def _nothing_to_load(folder: str, files: list[str]) -> InvalidRequest:
    cause = f"there is no .npy file under {folder}, and no checkpoint in it"
    if deeper := [file for file in files if file.endswith((".safetensors", ".npz"))]:
        return InvalidRequest(f"{cause}; load each archive by itself, such as {deeper[0]}")
    if pickles := [file for file in files if re.search(r"(model.*\.bin|\.pth?)$", file)]:
        return InvalidRequest(
            f"{cause}; {pickles[0]} is never unpickled: load the model's state_dict() from Python"
        )
    return InvalidRequest(cause)


def _plain_file(path: str) -> Body:
    body = file_body(path)
    if body.size is None:
        raise InvalidRequest(f"{path} is not a plain file; load it by itself")
    return body


def _files_under(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.name
        elif not entry.name.startswith("."):
            yield from (f"{entry.name}/{f}" for f in _files_under(entry.path, ancestors | {real}))


def _natural_order(name: str) -> list[str | int]:
    """layer2 before layer10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]
