"""The tensor that a raw path names, as the router would find it."""

from functools import lru_cache

from app.http.paths import NAMED_TEMPLATE, split_path
from app.http.query import decoded


@lru_cache(maxsize=4096)
def name_in(raw_path: bytes, root_path: str, word: str) -> str:
    """Raises LookupError unless the path is that of the route `word`."""
    path = decoded(raw_path)
    if path.startswith(root_path + "/"):
        path = path.removeprefix(root_path)
    template, name = split_path(path, raw_path, [word])
    if name is None or template != f"{NAMED_TEMPLATE}/{word}" or not raw_path.isascii():
        raise LookupError(path)
    return name
