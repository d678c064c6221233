"""Comparing two runs, layer by layer. Each pair is of one moment, and is locked only for that."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

from core.errors import InvalidRequest, TensorError
from core.inspection.comparison import Comparison, check_not_empty, compare
from core.inspection.pairing import line_up
from core.inspection.tolerance import Tolerance
from core.limits import check_limit
from core.operations import run_pairing
from core.operations.run_pairing import Run, Suspect
from core.operations.runs import Attempts, layout_for
from core.runs.drop import largest_drop
from core.selection import Selection
from core.storage import Store
from core.tensor import TensorInfo

type Match = Literal["names", "values"]


class Compared(NamedTuple):
    info: TensorInfo  # of the tensor in the first run
    version: int
    other_version: int
    comparison: Comparison


class Pair(NamedTuple):
    name: str
    other: str
    outcome: Compared | TensorError


class RunComparison[P](NamedTuple):
    """Names are whole. `first` and `largest_drop` are names in the first run."""

    close: bool
    pairs: list[P]
    first: str | None
    largest_drop: str | None
    only: list[str]
    only_with: list[str]
    suspects: list[Suspect]


def compare_runs[P](
    store: Store,
    prefix: str,
    other_prefix: str,
    selection: Selection,
    tolerance: Tolerance,
    pack: Callable[[Pair], P],
    *,
    match: Match = "names",
    names: Mapping[str, str] | None = None,
    common: bool = False,
    layout: str | None = None,
) -> RunComparison[P]:
    """`names` is a map of pairs, without their prefixes. `pack` gives what is kept of a pair."""
    if names is not None and match == "values":
        raise InvalidRequest("a map says which tensors pair", "leave {match=values} out")
    ours, theirs = Run.of(store, prefix, other_prefix), Run.of(store, other_prefix, prefix)
    attempts, suspects = Attempts(), []
    if names is not None:
        check_limit(len(names), store.limits.members, "pairs", "raise {max_members}")
        twins = run_pairing.pair_by_map(ours, theirs, names)
    elif match == "names":
        twins = run_pairing.pair_by_names(ours, theirs)
    else:
        twins = run_pairing.pair_by_values(store, ours, theirs, layout, attempts)
        suspects += run_pairing.suspects(store, ours, list(twins), attempts)
        suspects += run_pairing.suspects(store, theirs, list(twins.values()), attempts)

    pairs, first, snr_by_name = [], None, []
    for name, other in twins.items():
        work = partial(_compare_pair, store, name, other, selection, tolerance, layout)
        outcome = attempts.make(work)
        pairs.append(pack(Pair(name, other, outcome)))
        found = outcome.comparison if isinstance(outcome, Compared) else None
        if first is None and not (found and found["close"]):
            first = name
        if found and found["count"]:
            snr_by_name.append((name, float(found["snr_db"])))

    taken = set(twins.values())
    only = [name for name in ours.tensors if name not in twins]
    only_with = [name for name in theirs.tensors if name not in taken]
    all_must_pair = match == "names" and names is None and not common
    incomplete = suspects or (all_must_pair and (only or only_with))
    close = bool(snr_by_name) and first is None and not incomplete  # no elements show nothing
    return RunComparison(close, pairs, first, largest_drop(snr_by_name), only, only_with, suspects)


def _compare_pair(
    store: Store,
    name: str,
    other: str,
    selection: Selection,
    tolerance: Tolerance,
    layout: str | None,
) -> Compared:
    with store.read_together([name, other]) as (ours, theirs):
        info = ours.tensor.entry.info
        part, expected = line_up(
            ours.tensor.reader, theirs.tensor.reader, selection, layout_for(info, layout)
        )
        if info.count or theirs.tensor.entry.info.count:
            check_not_empty(part)
        found = compare(part, expected, tolerance, store.limits)
        return Compared(info, ours.status.version, theirs.status.version, found)
