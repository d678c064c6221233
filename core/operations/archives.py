"""Whole models: the members of an .npz, a .safetensors file or a folder, loaded all or none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from core.errors import BadFile, InvalidRequest, quoted
from core.formats.member import Member, Members, Skipped, check_member_count
from core.formats.npz import SIGNATURES, npz_members
from core.formats.safetensors import is_safetensors, safetensors_members
from core.formats.sniffing import SNIFF_BYTES, wrong_format
from core.formats.stream import Stream
from core.loader import LoadOptions, is_void
from core.precondition import ALWAYS, Precondition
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
    *,
    prune: bool = False,
    precondition: Precondition = ALWAYS,
    ttl_seconds: float | None = None,
    expected_bytes: int = 0,
) -> ArchiveResult:
    """With `prune`, the prefix comes to hold just these members, as they and the options say."""
    if prune and not prefix.endswith("/"):
        raise InvalidRequest(
            f"the prefix {quoted(prefix)} does not end in /, so it may cover other runs too",
            "end it in /, or leave {prune} out",
        )
    if prune:
        options = options._replace(replace=True)
    skipped: list[Skipped] = []

    def loads() -> Iterator[Load]:
        count = 0
        for count, member in enumerate(members, 1):
            check_member_count(count, store.limits)
            if isinstance(member, Skipped):
                skipped.append(member)
                continue
            terms = Terms(precondition, member.source, member.position, exact=prune)
            yield Load(prefix + member.name, member.file, options_for(member, options), terms)
        if prune and skipped and count == len(skipped):
            name, detail = skipped[0]
            raise BadFile(
                f"there is nothing to load, so {prefix} is not pruned; every member is skipped, "
                f"such as {quoted(name, 300)}: {detail}"
            )

    batch = Batch(ttl_seconds, prefix if prune else None, expected_bytes=expected_bytes)
    return ArchiveResult(store.load_many(loads(), batch), skipped)


def options_for(member: Member, options: LoadOptions) -> LoadOptions:
    """The layout is for members of its rank that state none, and the dtype for void members."""
    has_its_rank = len(member.file.shape) == len(options.layout or "")
    layout = member.layout or (options.layout if has_its_rank else None)
    dtype = options.dtype if is_void(member.file.dtype) else None
    if layout is options.layout and dtype is options.dtype and member.quantization is None:
        return options
    return options._replace(layout=layout, dtype=dtype, quantization=member.quantization)
