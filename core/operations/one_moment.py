"""Reading many tensors so that all that was read held at one moment.

Locking them all for that long would keep writers waiting, and take descriptors for each. So they
are read one by one, and then looked at again: if none has changed, they all held when the names
were last listed. Only those that keep changing are locked together, and read last.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice

from core.errors import Busy, NotFound
from core.storage import Store
from core.storage.buffers.open_tensors import Lock
from core.storage.entry import LocatedStamp

type Group = tuple[str, ...]  # the names of tensors that are read together
type Listing = dict[Group, tuple[int, ...]]  # with their ids

_MOST_ROUNDS = 64


class OneMoment:
    """`visit` gets a group's locks each time that it is read. Its last call for a group counts."""

    def __init__(self, store: Store, visit: Callable[[Sequence[Lock]], None]) -> None:
        self._store, self._visit = store, visit
        self._stamps: dict[Group, tuple[LocatedStamp, ...]] = {}
        self._changes: Counter[Group] = Counter()  # how often each was found out of date

    def read(self, group: Group) -> None:
        with self._store.read_together(group) as locks:
            self._read_locked(group, locks)

    def settle(self, list_groups: Callable[[], Listing], subject: str) -> Listing:
        """Reads what is new or has changed until nothing is, and gives that moment's listing."""
        outdated: list[Group] = []
        changing: list[Group] = []
        for _ in range(_MOST_ROUNDS):
            for group in outdated:
                with suppress(NotFound):
                    self.read(group)
            try:
                with self._store.read_together(list(chain(*changing))) as locks:
                    listing = list_groups()
                    outdated = self._outdated(listing, locked=set(changing))
                    if not outdated:
                        self._read_and_release(changing, locks)
                        return listing
            except NotFound:
                listing, outdated = list_groups(), []
            self._changes.update(group for group in outdated if group in self._stamps)
            changing = [group for group in listing if self._changes[group] > 1]
            outdated = [group for group in outdated if self._changes[group] <= 1]
        raise Busy(f"{subject} keep changing; try again")

    def _outdated(self, listing: Listing, locked: set[Group]) -> list[Group]:
        """New names come first and alone: the sooner the next listing, the fewer it will add."""
        unlocked = [group for group in listing if group not in locked]
        if new := [group for group in unlocked if group not in self._stamps]:
            return new
        return [group for group in unlocked if not self._holds(group, listing[group])]

    def _holds(self, group: Group, ids: tuple[int, ...]) -> bool:
        stamps = zip(self._stamps[group], ids, strict=True)
        return all(stamp.id == id and self._store.is_still_at(stamp) for stamp, id in stamps)

    def _read_and_release(self, groups: list[Group], locks: list[Lock]) -> None:
        remaining = iter(locks)
        for group in groups:
            self._read_locked(group, own := list(islice(remaining, len(group))))
            for lock in own:
                lock.release()

    def _read_locked(self, group: Group, locks: Sequence[Lock]) -> None:
        self._visit(locks)
        self._stamps[group] = tuple(
            LocatedStamp.of(lock.tensor.entry, lock.status.version) for lock in locks
        )
