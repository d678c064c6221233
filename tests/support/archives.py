"""Archives, written byte by byte as other programs write them."""

import io
import json
import zipfile

import safetensors.numpy


def zipped(files, method=zipfile.ZIP_STORED):
    """`files` has a path or a `ZipInfo` for each content."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for file, content in files.items():
            archive.writestr(file, content)
    return out.getvalue()


def raw_safetensors(members, metadata=None):
    """`members` has (dtype, shape, bytes) for each name."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, (dtype, shape, content) in members.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def sharded(*shards, stem="model"):
    """The files of a Hugging Face checkpoint, from a dict of arrays for each shard."""
    paths = [f"{stem}-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
    weight_map = {name: path for path, shard in zip(paths, shards, strict=True) for name in shard}
    index = json.dumps({"metadata": {"total_size": 0}, "weight_map": weight_map}).encode()
    files = dict(zip(paths, map(safetensors.numpy.save, shards), strict=True))
    return files | {f"{stem}.safetensors.index.json": index}
