"""What the clients sent and saw, and whether one order of events explains it all."""

import itertools
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

ABSENT = 0  # the stamp that a delete writes, and that not_found shows


@dataclass(slots=True)
class Event:
    """One request. Each write has a stamp of its own, which its values carry."""

    writes: bool
    start: float
    end: float = math.inf
    answered: bool = False  # if not, a write may have happened or not
    stamps: dict[str, int] = field(default_factory=dict)  # for each place that is written as one
    version: int | None = None  # of the buffer that is never deleted


def faults(events: list[Event]) -> Iterator[str]:
    by_place = defaultdict(list)
    for event in events:
        for place in event.stamps:
            by_place[place].append(event)
    for place, its_events in by_place.items():
        yield from _stale_reads(place, its_events)
    yield from _wrong_versions([event for event in events if event.version is not None])


def _stale_reads(place: str, events: list[Event]) -> Iterator[str]:
    """A read shows a write that had begun, and that no answered write had followed before it."""
    writers = defaultdict(list)
    for write in (event for event in events if event.writes):
        writers[write.stamps[place]].append(write)
    latest_start = _Highest((w.end, w.start) for w in events if w.writes and w.answered)
    for read in (event for event in events if not event.writes):
        stamp, floor = read.stamps[place], latest_start.before(read.start)
        if not any(write.start < read.end and write.end > floor for write in writers[stamp]):
            yield f"{place} showed {stamp}, which was overwritten, refused or never sent"


def _wrong_versions(events: list[Event]) -> Iterator[str]:
    """A write with no answer has version 0 here."""
    answered = [event for event in events if event.answered]
    made = Counter(event.version for event in answered if event.writes)
    yield from (f"version {version} was made twice" for version, n in made.items() if n > 1)
    highest = _Highest((event.end, event.version or 0) for event in answered)
    if (skipped := highest.before(math.inf) - len(made)) > len(events) - len(answered):
        yield f"{skipped} versions have no answered write, more than there were unanswered ones"
    contents: dict[tuple[int | None, str], int] = {}
    for event in answered:
        if (event.version or 0) < highest.before(event.start) + event.writes:
            yield f"version {event.version} came after {highest.before(event.start)}"
        for place, stamp in event.stamps.items():
            if contents.setdefault((event.version, place), stamp) != stamp:
                yield f"version {event.version} of {place} had two contents"


class _Highest:
    """The highest value up to each moment."""

    def __init__(self, pairs: Iterable[tuple[float, float]]) -> None:
        ordered = sorted(pairs)
        self._moments = [moment for moment, _ in ordered]
        self._values = [0, *itertools.accumulate((value for _, value in ordered), max)]

    def before(self, moment: float) -> float:
        return self._values[bisect_left(self._moments, moment)]
