"""Hugging Face checkpoints. The shards are sent as one .safetensors, and so load as one write.

A folder gives the same tensors here as under the service's --source.
"""

import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tensorside_client.archives.safetensors import Header, Member, read_header, safetensors_body
from tensorside_client.bodies import file_part
from tensorside_client.errors import BadFile
from tensorside_client.http import Body
from tensorside_client.signatures import is_index

_STEMS = ("model", "diffusion_pytorch_model", "adapter_model")  # as save_pretrained names them
_CONFIGS = {"config.json", "adapter_config.json"}
_SHARD = re.compile(r"(.+)-\d+-of-\d+\.safetensors")


class Shard(NamedTuple):
    path: str
    status: os.stat_result
    header: Header
    names: set[str]  # those to load: an index may put some into another shard


def cached_snapshot(folder: str) -> str | None:
    """For a model's folder in the cache, such as models--org--name: that of its main branch."""
    reference = os.path.join(folder, "refs", "main")
    if not (os.path.isfile(reference) and os.path.isdir(os.path.join(folder, "snapshots"))):
        return None
    with open(reference, encoding="utf-8") as file:
        return os.path.join(folder, "snapshots", os.path.basename(file.read().strip()))


def find_checkpoint(files: Sequence[str], has_npy: bool) -> str | None:
    """The file that stands for a folder's checkpoint. A shard stands for its index."""
    top = {file for file in files if "/" not in file and not file.startswith("._")}
    whole = {file for file in top if file.endswith(".safetensors")}
    indexes = set(filter(is_index, top))
    if has_npy and not indexes and not top & _CONFIGS:
        return None
    if not indexes:
        shards = filter(None, map(_SHARD.fullmatch, whole))
        indexes = {f"{shard[1]}.safetensors.index.json" for shard in shards}
    for stem in _STEMS:
        for file in (f"{stem}.safetensors", f"{stem}.safetensors.index.json"):
            if file in whole or file in indexes:
                return file
    candidates = indexes or whole
    return candidates.pop() if len(candidates) == 1 else None


def is_saved_model(checkpoint: str, files: Sequence[str]) -> bool:
    return is_index(checkpoint) or not _CONFIGS.isdisjoint(files)


def read_shards(path: str) -> list[Shard]:
    """Of a file, or of an index. They lie beside it, also where it is a link into the cache."""
    if not is_index(path):
        return [_read_shard(path)]
    weight_map, shards = _weight_map(path), {}
    for file in sorted(set(weight_map.values())):
        if os.path.isabs(file) or ".." in re.split(r"[/\\]", file):
            raise BadFile(f"{path} names {file!r}, which lies outside its folder")
        shard = _read_shard(os.path.join(os.path.dirname(path), file))
        own = {name for name in shard.names if weight_map.get(name, file) == file}
        shards[file] = shard._replace(names=own)
    for name, file in weight_map.items():
        if name not in shards[file].names:
            raise BadFile(f"{path} puts {name!r} into {file}, which lacks it; fetch them again")
    return list(shards.values())


def merged_body(shards: Sequence[Shard], others: Sequence[Member] = ()) -> Body:
    merged, parts, size = Header({}, []), [], 0
    for shard in shards:
        for name, start, end in _placed(shard):
            entry = shard.header.tensors[name]
            merged.add(name, entry["dtype"], entry["shape"], size, size + end - start)
            size += end - start
        parts += [file_part(shard.path, shard.status, span) for span in _spans(shard)]
        merged.run.extend(shard.header.run if len(shards) == 1 else ())
    for member in others:
        size = merged.add_member(member, size)
        parts.append(member.body)
    return safetensors_body(merged, parts)


def _read_shard(path: str) -> Shard:
    with open(path, "rb") as file:
        status, header = os.fstat(file.fileno()), read_header(file.read, path)
    position = 0
    for start, end in sorted(entry["data_offsets"] for entry in header.tensors.values()):
        if not position == start <= end:
            raise BadFile(f"in {path}, a tensor starts at byte {start}, not at {position}")
        position = end
    if header.size_bytes + position != status.st_size:
        raise BadFile(
            f"{path} has {status.st_size} bytes, but its header describes "
            f"{header.size_bytes + position}; save or fetch it again"
        )
    return Shard(path, status, header, set(header.tensors))


def _placed(shard: Shard) -> list[tuple[str, int, int]]:
    """The tensors to load, as their bytes lie."""
    offsets = {name: shard.header.tensors[name]["data_offsets"] for name in shard.names}
    placed = [(name, start, end) for name, (start, end) in offsets.items()]
    return sorted(placed, key=lambda tensor: tensor[1:])


def _spans(shard: Shard) -> list[range]:
    """Where those bytes lie in the file, with neighbours joined."""
    base = shard.header.size_bytes
    spans: list[range] = []
    for _, start, end in _placed(shard):
        joins = bool(spans) and spans[-1].stop == base + start
        spans.append(range(spans.pop().start if joins else base + start, base + end))
    return spans


def _weight_map(index: str) -> dict[str, str]:
    try:
        with open(index, "rb") as file:
            weight_map: dict[str, str] = json.load(file)["weight_map"]
        if not weight_map or not all(isinstance(file, str) for file in weight_map.values()):
            raise ValueError("it needs a file's name for each tensor")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadFile(f"{index} has no sound weight_map ({error})") from None
    return weight_map
