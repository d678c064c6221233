"""What a caller believes of a name. A request goes ahead only if that is still true."""

from typing import NamedTuple

from core.errors import Conflict, PreconditionFailed


class Precondition(NamedTuple):
    version: int | None = None
    id: int | None = None
    exists: bool | None = None

    def check_identity(self, name: str, id: int | None) -> None:
        """`id` is None for a name that is not registered."""
        if self.exists is not None and self.exists != (id is not None):
            found = "is not registered" if id is None else "is registered already"
            raise PreconditionFailed(f"{name} {found}, which the request's condition rules out")
        if self.id is not None and self.id != id:
            now = "has been deleted" if id is None else f"now stands for the tensor with id {id}"
            raise Conflict(f"{name} {now}, not the one with id {self.id}; look it up again first")

    def check(self, name: str, id: int | None, version: int) -> None:
        self.check_identity(name, id)
        if self.version is not None and self.version != version:
            raise Conflict(
                f"{name} is at version {version}, not if_version={self.version}; "
                "read it again first"
            )


ALWAYS = Precondition()


class TensorRef(NamedTuple):
    """The tensor that a request is about."""

    name: str
    precondition: Precondition = ALWAYS
