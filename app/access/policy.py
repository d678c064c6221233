"""The one check that every request to /v1 and /metrics passes."""

from collections.abc import Callable, Iterable

from starlette.types import Scope

from app.access.local import check_local
from app.access.made_token import kept_token
from app.access.tokens import Permission, Tokens
from app.settings import Settings
from core.errors import Forbidden, TensorError

GUARDED_PATHS = ("/v1", "/metrics")

_MADE = "The service made its own, which `tensorside token` prints, run where the service runs"
_GIVEN = "The service was given its tokens at its start, so `tensorside token` has none to print"


class Unauthorized(TensorError):
    code = "unauthorized"


class AccessPolicy:
    def __init__(self, settings: Settings) -> None:
        self.tokens = Tokens(settings)
        self._group = settings.group
        made = settings.token and kept_token(settings.data_dir)
        self._made_its_token = made is not None and made == settings.token

    def check(self, scope: Scope, only_reads: Callable[[Scope], bool]) -> Permission:
        """Gives what this caller may do."""
        if not self.tokens.required:
            check_local(scope, self._group)
            return "write"
        permission = self.permission_by_token(scope["headers"])
        if permission is None:
            raise Unauthorized(
                "the token is missing or wrong; send Authorization: Bearer <token>. "
                + (_MADE if self._made_its_token else _GIVEN)
            )
        if permission == "read" and not only_reads(scope):
            raise Forbidden(
                "this token only reads, and the request would change a tensor or read the "
                "source; send a token that writes"
            )
        return permission

    def permission_by_token(self, headers: Iterable[tuple[bytes, bytes]]) -> Permission | None:
        for name, value in headers:
            if name == b"authorization" and value[:7].lower() == b"bearer ":
                return self.tokens.permission(value[7:].strip())
        return None
