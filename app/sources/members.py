"""How a source's files become members: of an archive, of a checkpoint, or of a folder."""

from collections.abc import Collection

from app.sources.base import Opener, Source, SourceFile, as_folder, folder_of
from core.errors import BadFile
from core.formats.checkpoint import (
    CONFIGS,
    Shards,
    find_checkpoint,
    is_index,
    read_index,
    shard_members,
)
from core.formats.member import (
    Member,
    Members,
    Skipped,
    check_member_count,
    naming,
    npy_member,
    npy_name,
    stray_file,
)
from core.formats.natural_order import path_order
from core.operations.archives import archive_members
from core.provenance import SourceObject
from core.storage import Store


class SourceReader:
    """Each member says which version of which file it comes from."""

    def __init__(self, open_file: Opener, store: Store) -> None:
        self._open, self._store = open_file, store

    def npy(self, path: str, name: str) -> Members:
        with self._open(path) as (stream, origin):
            yield _from(npy_member(name, stream, self._store.limits), origin)

    def archive(self, path: str) -> Members:
        with self._open(path) as (stream, origin), naming(path, "file"):
            try:
                for member in archive_members(self._store, stream):
                    yield _from(member, origin)
            except BadFile as error:  # advice on how to send it is for a request's own body
                raise BadFile(error.cause) from None

    def index(self, path: str) -> tuple[Shards, SourceObject]:
        """The shards by their paths in the source."""
        with self._open(path) as (stream, origin), naming(path, "file"):
            shards = read_index(stream, self._store.limits)
        return {folder_of(origin.path) + file: names for file, names in shards.items()}, origin

    def shards(self, shards: Shards, paths: Collection[str]) -> Members:
        indexed = {name for names in shards.values() for name in names}
        for path in paths:
            yield from shard_members(self.archive(path), path, shards[path], indexed)


def source_members(source: Source, store: Store, path: str) -> Members:
    """`path` is an archive, a checkpoint's index, or a folder with .npy files or a checkpoint."""
    files = source.files_under(path)
    reader = SourceReader(source.open, store)
    if files is not None:
        yield from _folder_members(source, store, as_folder(path), files)
    elif is_index(path):
        shards, _ = reader.index(path)
        yield from reader.shards(shards, shards)
    else:
        yield from reader.archive(path)


def _folder_members(source: Source, store: Store, folder: str, files: list[SourceFile]) -> Members:
    check_member_count(len(files), store.limits)
    for file in files:
        if file.error:
            raise file.error
    files.sort(key=lambda file: path_order(file.path))
    with source.reading_ahead(file for file in files if npy_name(file.path)) as open_file:
        reader = SourceReader(open_file, store)
        paths = [file.path.removeprefix(folder) for file in files]
        used: set[str] = set()
        if checkpoint := _checkpoint_among(paths):
            used.add(checkpoint := folder + checkpoint)
            if is_index(checkpoint):
                shards, _ = reader.index(checkpoint)
                used.update(shards)
                members = reader.shards(shards, shards)
            else:
                members = reader.archive(checkpoint)
            yield from members
        for path in paths:
            if (name := npy_name(path)) is not None:
                yield from reader.npy(folder + path, name)
            elif folder + path not in used:
                yield stray_file(path)


def _checkpoint_among(paths: list[str]) -> str | None:
    """Beside .npy files, a .safetensors file is a checkpoint only if the folder is a model's."""
    top = [path for path in paths if "/" not in path]
    is_a_model = any(path in CONFIGS or is_index(path) for path in top)
    return find_checkpoint(top) if is_a_model or not any(map(npy_name, paths)) else None


def _from(member: Member | Skipped, origin: SourceObject) -> Member | Skipped:
    return member._replace(source=origin) if isinstance(member, Member) else member
