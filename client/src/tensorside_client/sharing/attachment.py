"""Which buffer file stands for a name, and sleeping until it is written."""

import math
import time

from tensorside_client.describing import Describe
from tensorside_client.errors import NotFound
from tensorside_client.results import Descriptor
from tensorside_client.sharing.buffer_file import DELETED, REMOVALS, VERSION, BufferFile

_RECHECK_SECONDS = 0.25  # a neighbour built on release 0.1.0 wakes nobody


class Attachment:
    """With `follow`, `file` changes when another tensor takes the name."""

    def __init__(
        self, descriptor: Descriptor, describe: Describe, timeout: float | None, follow: bool
    ) -> None:
        self._describe, self.timeout, self.follow = describe, timeout, follow
        self.file = self._map(descriptor)

    def current(self) -> tuple[BufferFile, int]:
        """The file, and the count of removals at which its tensor existed. Or else NotFound."""
        while True:
            file = self.file
            removals = file.words[REMOVALS]
            if self._exists(file, removals):
                return file, removals
            if not self.follow:
                raise NotFound(
                    f"{file.name} has been deleted or replaced; attach again, with follow=True "
                    "to go on through a replace"
                )
            self.file = self._map(self._describe())

    def wait(self, wanted: int | None, timeout: float | None) -> int:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        known = self.file
        if wanted is None:
            known, _ = self.current()
            wanted = known.words[VERSION] + 1
        while True:
            file, removals = self.current()
            version = file.words[VERSION]
            if file is not known and file.descriptor["id"] != known.descriptor["id"]:
                if version <= known.words[VERSION]:  # after a delete, versions start again
                    wanted = 1
                known = file
            if version >= wanted:
                if file.words[REMOVALS] == removals:
                    return version
                continue  # that write may have come after this sub-tensor's delete
            left = deadline - time.monotonic()
            if not left > 0:
                raise TimeoutError(
                    f"{file.name} is still at version {version}, not {wanted}, after {timeout} s"
                )
            file.sleep_at(version, min(left, _RECHECK_SECONDS))

    def _exists(self, file: BufferFile, removals: int) -> bool:
        if file.state[0] & DELETED:
            return False
        if removals != file.removals_seen and file.descriptor["parent"] is not None:
            try:
                if self._describe()["id"] != file.descriptor["id"]:
                    return False
            except NotFound:
                return False
            except ConnectionError:
                return True  # its memory is still the parent's; the next call asks again
        file.removals_seen = removals
        return True

    def _map(self, descriptor: Descriptor) -> BufferFile:
        """A replace can remove the file between its descriptor and our opening it."""
        while True:
            try:
                return BufferFile(descriptor)
            except NotFound:
                missing_id, descriptor = descriptor["id"], self._describe()
                if descriptor["id"] == missing_id:
                    raise
