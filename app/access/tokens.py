"""The tokens that open the service: those of the settings, and those now in the token file."""

import hmac
import logging
import time
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from app.settings import TOKEN_PATTERN, Settings

type Permission = Literal["read", "write"]

_REREAD_SECONDS = 1.0

logger = logging.getLogger("tensorside")


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._fixed: dict[bytes, Permission] = {}
        if settings.token:
            self._fixed[settings.token.encode()] = "write"
        if settings.read_token:
            self._fixed[settings.read_token.encode()] = "read"
        self._file = settings.token_file
        self._file_text: str | None = None
        self._reread_at = 0.0
        self._all = self._fixed
        # It rests on the settings alone, so that an empty or missing file opens nothing.
        self.required = bool(self._fixed or self._file)
        self._current()

    def permission(self, offered: bytes) -> Permission | None:
        for token, permission in self._current().items():
            if hmac.compare_digest(offered, token):
                return permission
        return None

    def appear_in(self, url: str) -> bool:
        spellings = url, unquote(url)
        return any(token.decode() in text for token in self._all for text in spellings)

    def _current(self) -> dict[bytes, Permission]:
        if self._file is not None and time.monotonic() >= self._reread_at:
            self._reread_at = time.monotonic() + _REREAD_SECONDS
            self._reread(self._file)
        return self._all

    def _reread(self, file: Path) -> None:
        try:
            text, fault = file.read_text("utf-8-sig", "replace"), "holds no token"
        except OSError as error:
            text, fault = "", f"cannot be read ({error.strerror})"
        if text == self._file_text:
            return
        from_file = _parse(text, file)
        self._file_text, self._all = text, from_file | self._fixed
        if not from_file:
            logger.warning("the token file %s %s, so it admits nobody", file, fault)


def _parse(text: str, file: Path) -> dict[bytes, Permission]:
    """A line in doubt opens nothing, and a token that stands twice gets the lesser right."""
    tokens: dict[bytes, Permission] = {}
    for number, line in enumerate(text.splitlines(), 1):
        token, *rest = line.split() or ["#"]
        if token.startswith("#"):
            continue
        # " read" alone is what a template gives when its token is missing.
        if token == "read" or rest not in ([], ["read"]) or not TOKEN_PATTERN.fullmatch(token):
            logger.warning("line %d of %s is neither TOKEN nor TOKEN read: ignored", number, file)
        elif rest:
            tokens[token.encode()] = "read"
        else:
            tokens.setdefault(token.encode(), "write")
    return tokens


class HideTokens(logging.Filter):
    """Keeps a token that someone put into a URL out of the access log."""

    def __init__(self, tokens: Tokens) -> None:
        super().__init__()
        self._tokens = tokens

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(map(self._hidden, record.args))
        return True

    def _hidden(self, part: object) -> object:
        if isinstance(part, str) and self._tokens.appear_in(part):
            return "(hidden: it holds the token)"
        return part
