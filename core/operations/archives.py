"""Whole models: the members of an .npz, a .safetensors file or a folder, loaded all or none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from core.formats.member import Member, Members, Skipped, check_member_count
from core.formats.npz import SIGNATURES, npz_members
from core.formats.safetensors import is_safetensors, safetensors_members
from core.formats.sniffing import SNIFF_BYTES, wrong_format
from core.formats.stream import Stream
from core.loader import LoadOptions, is_void
from core.storage import Store
from core.storage.entry import Description
from core.storage.writes.loading import Batch, Load, Terms


class ArchiveResult(NamedTuple):
    loaded: list[Description]
    skipped: list[Skipped]


def archive_members(store: Store, stream: Stream) -> Members:
    start = stream.peek(SNIFF_BYTES)
    if start.startswith(SIGNATURES):
        with store.scratch() as scratch:  # a ZIP's directory comes last
            yield from npz_members(scratch.spool(stream), store.limits)
    elif is_safetensors(start):
        yield from safetensors_members(stream, store.limits)
    else:
        raise wrong_format(start, "an .npz or .safetensors file")


def load_members(
    store: Store,
    members: Iterable[Member | Skipped],
    prefix: str,
    options: LoadOptions,
    batch: Batch,
    terms: Terms,
) -> ArchiveResult:
    """`options.layout` applies to members of its rank, and `options.dtype` to void ones."""
    skipped: list[Skipped] = []
    variants = {
        (ranked, void): options._replace(
            layout=options.layout if ranked else None, dtype=options.dtype if void else None
        )
        for ranked in (False, True)
        for void in (False, True)
    }

    def loads() -> Iterator[Load]:
        for count, member in enumerate(members, 1):
            check_member_count(count, store.limits)
            if isinstance(member, Skipped):
                skipped.append(member)
                continue
            ranked = len(member.file.shape) == len(options.layout or "")
            yield Load(
                prefix + member.name,
                member.file,
                variants[ranked, is_void(member.file.dtype)],
                terms,
            )

    return ArchiveResult(store.load_many(loads(), batch), skipped)
