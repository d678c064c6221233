"""Telling kinds of file apart, by their first bytes or their names."""

import os

NPY_MAGIC = b"\x93NUMPY"
NOT_NPY = "it is not a .npy file"  # why a stray file is skipped, in the service's words too


def is_zip(start: bytes) -> bool:
    return start.startswith((b"PK\3\4", b"PK\5\6", b"PK00PK", b"PK\7\x08PK"))


def is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def is_index(path: str) -> bool:
    """Of a sharded checkpoint: model.safetensors.index.json, or a variant's …index.fp16.json."""
    return path.endswith(".json") and ".safetensors.index." in os.path.basename(path)
