"""A query string as a selection and checked options. Anything unknown or repeated is refused."""

from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, ValidationError

from app.schemas.queries import Options
from core.errors import InvalidRequest, quoted
from core.selection import Item, Selection, parse_index, parse_item

_LONGEST_CACHED = 256


def parse_query[Query: Options](query: bytes, model: type[Query]) -> tuple[Selection, Query]:
    """Point reads repeat the same few pairs and options, so both are remembered."""
    cached = len(query) <= _LONGEST_CACHED
    parse_pair = _pair if cached else _pair.__wrapped__
    named: dict[str, Item] = {}
    options: tuple[tuple[str, str], ...] = ()
    index, selects = None, model.selects
    for text in query.split(b"&"):
        if not text:
            continue
        key, value, item = parse_pair(text, selects)
        if item is None:
            options += ((key, value),)
        elif key in named or (key == "index" and index is not None):
            raise _repeated(key)
        elif key == "index":
            index = item
        else:
            named[key] = item
        if len(options) > 32:
            break
    checked = (_options if cached else _options.__wrapped__)(model, options)
    return Selection(named, index), checked


def decoded(text: bytes) -> str:
    try:
        return unquote_to_bytes(text).decode()
    except UnicodeDecodeError:
        raise InvalidRequest(
            f"{quoted(text.decode('latin1'))} is not percent-encoded UTF-8"
        ) from None


def validated[Model: BaseModel](model: type[Model], fields: object, noun: str) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        # A misspelt name explains a missing one, and not the other way round.
        fault = min(error.errors(include_url=False), key=lambda each: each["type"] == "missing")
    where = fault["loc"][0] if fault["loc"] else None
    known = ", ".join(field.alias or key for key, field in model.model_fields.items()) or "none"
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        raise InvalidRequest(f"unknown {noun} {quoted(where)}; this request takes {known}")
    if where is None:
        raise InvalidRequest(f"expected a JSON object with {known}; got {quoted(fields)}")
    path = quoted(".".join(str(part) for part in fault["loc"] if "[" not in str(part)))
    got = "" if fault["type"] == "missing" else f"; got {quoted(fault['input'])}"
    raise InvalidRequest(f"{noun} {path}: {fault['msg'][0].lower()}{fault['msg'][1:]}{got}")


@lru_cache(maxsize=1 << 14)
def _pair(text: bytes, selects: bool) -> tuple[str, str, Any]:
    """A key, its value, and what it selects if it is an axis letter or `index`."""
    key, _, value = text.replace(b"+", b" ").partition(b"=")
    name, content = decoded(key), decoded(value)
    if selects and len(name) == 1 and name.isascii() and name.isalpha():
        return name.lower(), content, parse_item(name, content)
    return name, content, parse_index(content) if selects and name == "index" else None


@lru_cache(maxsize=256)
def _options(model: type[Options], pairs: tuple[tuple[str, str], ...]) -> Any:
    fields: dict[str, str] = {}
    for key, value in pairs:
        if key in fields:
            raise _repeated(key)
        fields[key] = value
    return validated(model, fields, "query parameter")


def _repeated(key: str) -> InvalidRequest:
    return InvalidRequest(f"the query parameter {quoted(key)} is given twice; give it once")
