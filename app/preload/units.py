"""Which of a source's files load together, and under which names."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from app.preload.records import digest
from app.sources.base import SourceFile, folder_of
from core.formats.checkpoint import CONFIGS, STEMS, Shards, index_of_shard, is_index
from core.formats.member import is_archive, npy_name
from core.formats.natural_order import path_order


class Unit(NamedTuple):
    """What loads as one write: a .npy file, an archive, or an index with its shards."""

    path: str
    prefix: str  # for a .npy file, its tensor's whole name
    files: list[SourceFile]
    is_npy: bool = False
    shards: Shards | None = None
    index_etag: str = ""

    @property
    def etag(self) -> str:
        if self.shards is None:
            return self.files[0].etag
        return digest([self.version(file.etag) for file in self.files])

    def version(self, etag: str) -> str:
        """Of one of its files. What a shard gives depends on its index too."""
        return etag if self.shards is None else f"{etag} {self.index_etag}"


def units_of(files: Mapping[str, SourceFile], indexes: Mapping[str, Shards]) -> list[Unit]:
    """In natural order. `indexes` has the shards of each index that could be read."""
    return sorted(_units(files, indexes), key=lambda unit: path_order(unit.path))


def index_paths(files: Mapping[str, SourceFile]) -> list[str]:
    """With those that a model's shards still wait for, as they do while they are uploaded."""
    present = [path for path in files if path.endswith(".json") and is_index(path)]
    indexed_folders = set(map(folder_of, present))
    awaited = {
        index
        for path in filter(is_archive, files)
        if (index := index_of_shard(path))
        and folder_of(path) not in indexed_folders
        and _has_config(files, folder_of(path))
    }
    return [*present, *awaited]


def _units(files: Mapping[str, SourceFile], indexes: Mapping[str, Shards]) -> Iterator[Unit]:
    for path, shards in indexes.items():
        parts = [files.get(shard, SourceFile(shard)) for shard in shards]
        prefix = _prefix(path.replace(".safetensors.index", ""), is_a_model=True)
        yield Unit(path, prefix, parts, shards=shards, index_etag=files[path].etag)
    shard_paths = {shard for shards in indexes.values() for shard in shards}
    sharded_folders = set(map(folder_of, index_paths(files)))
    for path, file in files.items():
        if name := npy_name(path):
            yield Unit(path, name, [file], is_npy=True)
        elif is_archive(path) and path not in shard_paths:
            folder = folder_of(path)
            if not (folder in sharded_folders and index_of_shard(path)):  # left from an older index
                is_a_model = path.endswith(".safetensors") and _has_config(files, folder)
                yield Unit(path, _prefix(path, is_a_model), [file])


def _prefix(path: str, is_a_model: bool) -> str:
    """A model's own checkpoint loads under its folder, and any other file under its own name."""
    folder, stem = folder_of(path), path.rpartition(".")[0]
    return folder if is_a_model and stem.removeprefix(folder) in STEMS else f"{stem}/"


def _has_config(files: Mapping[str, SourceFile], folder: str) -> bool:
    return any(folder + config in files for config in CONFIGS)
