"""Comparing two runs, layer by layer.

A pair that fails did so when it was read. A pass is of one moment, since a run that is reloaded
meanwhile could otherwise pass on the good half of each of two bad runs.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from core.errors import Busy, Cancelled, InvalidRequest, TensorError
from core.inspection.comparison import Comparison, check_not_empty, compare
from core.inspection.pairing import line_up
from core.inspection.tolerance import Tolerance
from core.limits import check_limit
from core.memory import reserve_memory
from core.operations import run_pairing
from core.operations.one_moment import Listing, OneMoment
from core.operations.run_pairing import Pairs, Run, Suspect
from core.operations.runs import Attempts, layout_for
from core.runs.drop import largest_drop
from core.selection import Selection
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.tensor import TensorInfo

type Match = Literal["names", "values"]

_MOST_STARTS = 4
_BYTES_A_TENSOR = 1280  # its entries in the listings, and its half of a pair in the answer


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
    if names is not None:
        check_limit(len(names), store.limits.members, "pairs", "raise {max_members}")
    runs = _Runs(store, prefix, other_prefix, match, names, common, layout)
    for _ in range(_MOST_STARTS):
        with suppress(_Outdated):
            return _Comparing(runs, selection, tolerance, pack).verdict()
    raise Busy("the two runs keep gaining or losing tensors; try again")


class _Outdated(Exception):
    """The runs have changed so much that the comparison must start again."""


@dataclass(frozen=True)
class _Runs:
    """Two runs, and the rule by which they pair."""

    store: Store
    prefix: str
    other_prefix: str
    match: Match
    names: Mapping[str, str] | None
    common: bool
    layout: str | None

    def listed(self) -> tuple[Run, Run]:
        ours = Run.of(self.store, self.prefix, self.other_prefix)
        return ours, Run.of(self.store, self.other_prefix, self.prefix)

    def paired(self, ours: Run, theirs: Run, attempts: Attempts) -> tuple[Pairs, list[Suspect]]:
        if self.names is not None:
            return run_pairing.pair_by_map(ours, theirs, self.names), []
        if self.match == "names":
            return run_pairing.pair_by_names(ours, theirs), []
        twins = run_pairing.pair_by_values(self.store, ours, theirs, self.layout, attempts)
        suspects = run_pairing.suspects(self.store, ours, list(twins), attempts)
        suspects += run_pairing.suspects(self.store, theirs, list(twins.values()), attempts)
        return twins, suspects

    def names_that_count(self, ours: Run, theirs: Run) -> list[str]:
        """Others may come and go without changing the verdict."""
        if self.names is not None:
            return []
        if self.common and self.match == "names":
            return list(run_pairing.pair_by_names(ours, theirs))
        return [*ours.tensors, *theirs.tensors]

    @property
    def all_must_pair(self) -> bool:
        return self.match == "names" and self.names is None and not self.common


class _Kept[P](NamedTuple):
    packed: P
    close: bool
    snr_db: float | None  # None if no elements were compared


class _Comparing[P]:
    def __init__(
        self, runs: _Runs, selection: Selection, tolerance: Tolerance, pack: Callable[[Pair], P]
    ) -> None:
        self._runs, self._selection, self._tolerance, self._pack = runs, selection, tolerance, pack
        self._kept: dict[str, _Kept[P]] = {}  # by the name in the first run

    def verdict(self) -> RunComparison[P]:
        attempts, moment = Attempts(), OneMoment(self._runs.store, self._compare)
        ours, theirs = self._runs.listed()
        reserve_memory((len(ours.tensors) + len(theirs.tensors)) * _BYTES_A_TENSOR)
        twins, suspects = self._runs.paired(ours, theirs, attempts)
        for name, other in twins.items():
            if error := attempts.make(partial(moment.read, (name, other))):
                self._kept[name] = _Kept(self._pack(Pair(name, other, error)), False, None)

        taken = set(twins.values())
        only = [name for name in ours.tensors if name not in twins]
        only_with = [name for name in theirs.tensors if name not in taken]
        complete = not suspects and not (self._runs.all_must_pair and (only or only_with))
        names = self._runs.names_that_count(ours, theirs)
        del ours, theirs, taken  # the next listings need their room
        if complete and self._first_failure() is None:
            self._settle(moment, twins, names)

        snr = [(name, kept.snr_db) for name, kept in self._kept.items() if kept.snr_db is not None]
        first, pairs = self._first_failure(), [kept.packed for kept in self._kept.values()]
        close = bool(snr) and first is None and complete  # no elements show nothing
        return RunComparison(close, pairs, first, largest_drop(snr), only, only_with, suspects)

    def _first_failure(self) -> str | None:
        return next((name for name, kept in self._kept.items() if not kept.close), None)

    def _settle(self, moment: OneMoment, twins: Pairs, names: list[str]) -> None:
        def list_pairs() -> Listing:
            ours, theirs = self._runs.listed()
            if self._runs.names_that_count(ours, theirs) != names:
                raise _Outdated

            listed = ours.tensors | theirs.tensors
            if not all(name in listed for pair in twins.items() for name in pair):
                raise _Outdated
            return {
                (name, twin): (listed[name].id, listed[twin].id) for name, twin in twins.items()
            }

        try:
            moment.settle(list_pairs, "the two runs")
        except Busy, Cancelled:
            raise
        except TensorError:
            raise _Outdated from None  # the next start puts the error in its pair

    def _compare(self, locks: Sequence[Lock]) -> None:
        ours, theirs = locks
        info, other = ours.tensor.entry.info, theirs.tensor.entry.info
        layout = layout_for(info, self._runs.layout)
        part, expected = line_up(ours.tensor.reader, theirs.tensor.reader, self._selection, layout)
        if info.count or other.count:
            check_not_empty(part)
        found = compare(part, expected, self._tolerance, self._runs.store.limits)
        compared = Compared(info, ours.status.version, theirs.status.version, found)
        snr_db = float(found["snr_db"]) if found["count"] else None
        packed = self._pack(Pair(info.name, other.name, compared))
        self._kept[info.name] = _Kept(packed, found["close"], snr_db)
