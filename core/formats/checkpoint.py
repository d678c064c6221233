"""A Hugging Face checkpoint: one .safetensors file, or an index and the shards beside it.

    model.safetensors.index.json    {"weight_map": {"fc.bias": "model-00001-of-00002.safetensors"}}

Each shard that the index names is loaded whole, but for tensors that it puts into another shard.
A tensor that is not in its shard, or a shard that is missing, refuses the checkpoint. The tensors
of all shards together come in natural order. Other .safetensors files are skipped.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator

from core.errors import BadFile, quoted
from core.formats.member import Member, Skipped, check_member_count, is_resource_fork
from core.formats.safetensors import check_header_size
from core.formats.sniffing import SNIFF_BYTES, wrong_format
from core.formats.stream import Stream
from core.limits import Limits

type Shards = dict[str, list[str]]  # the names of the tensors in each file

STEMS = ("model", "diffusion_pytorch_model", "adapter_model")  # as save_pretrained names them
CONFIGS = ("config.json", "adapter_config.json")

_INDEX = re.compile(r".+\.safetensors\.index(\.\w+)?\.json")
_SHARD = re.compile(r"(.+)-\d+-of-\d+\.safetensors")


def is_index(path: str) -> bool:
    return bool(_INDEX.fullmatch(path)) and not is_resource_fork(path)


def index_of_shard(path: str) -> str | None:
    """Where the index belongs, if this file is named as a shard is."""
    shard = _SHARD.fullmatch(path)
    return shard and f"{shard[1]}.safetensors.index.json"


def find_checkpoint(files: Collection[str]) -> str | None:
    """Which of the files at the top of a folder stands for its checkpoint. It is the first of:

    a usual name (`STEMS`), as one file or else as an index; the only index; the only .safetensors
    file. A shard stands for its index, even if that is missing.
    """
    whole = {f for f in files if f.endswith(".safetensors") and not is_resource_fork(f)}
    indexes = set(filter(is_index, files)) or set(filter(None, map(index_of_shard, whole)))
    for stem in STEMS:
        for file in (f"{stem}.safetensors", f"{stem}.safetensors.index.json"):
            if file in whole or file in indexes:
                return file
    candidates = indexes or whole
    return candidates.pop() if len(candidates) == 1 else None


def read_index(stream: Stream, limits: Limits) -> Shards:
    check_header_size(stream.size or 0, limits)
    text = stream.read(stream.size or 0)
    if not text.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        raise BadFile(wrong_format(text[:SNIFF_BYTES], "a checkpoint's index").cause)
    try:
        weight_map = json.loads(text).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise BadFile(f"the index is not JSON: {error}") from None
    if not isinstance(weight_map, dict) or not weight_map:
        raise BadFile("the index needs a weight_map, with a file for each tensor")
    check_member_count(len(weight_map), limits)
    shards: Shards = {}
    for name, file in weight_map.items():
        if not isinstance(file, str):
            raise BadFile(f"the index gives {quoted(file)} as the file of {quoted(name, 300)}")
        shards.setdefault(file, []).append(name)
    return shards


def shard_members(
    members: Iterable[Member | Skipped], shard: str, own: Collection[str], indexed: Collection[str]
) -> Iterator[Member | Skipped]:
    """`own` are the names that the index puts into this shard, and `indexed` all that it has."""
    missing = set(own)
    for member in members:
        if member.name in missing or member.name not in indexed:
            missing.discard(member.name)
            yield member
    if missing:
        raise BadFile(
            f"{quoted(shard, 300)} lacks {quoted(min(missing), 300)}, which the index puts there; "
            "fetch the whole checkpoint again"
        )
