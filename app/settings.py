"""Every setting, as a flag of `tensorside serve` and as TENSORSIDE_<NAME>."""

import difflib
import json
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from core.limits import Limits

ENV_PREFIX = "TENSORSIDE_"

TOKEN_PATTERN = re.compile("[!-~]+")

_NO_GROUP = 2**32 - 1
# The client's, and those that Kubernetes sets for each Service whose name starts with tensorside.
_NOT_OURS = re.compile(
    r"TENSORSIDE_(URL|(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_(TCP|UDP|SCTP)\w*))"
)


def _with_whole_unit(size: object) -> object:
    """Kubernetes writes 8GiB as 8Gi."""
    return f"{size}B" if str(size).endswith("i") else size


Count = Annotated[int, Field(gt=0)]
Bytes = Annotated[ByteSize, Field(gt=0), BeforeValidator(_with_whole_unit)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        hide_input_in_errors=True,
    )

    host: str = Field("127.0.0.1", description="address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="port; 0 takes a free one")
    uds: Path | None = Field(
        None, description="Unix socket to listen on; TCP too only if host or port is given"
    )
    workers: Count = Field(1, description="processes")
    data_dir: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("tensorside"),
        description="where tensors are kept (default: ~/.local/share/tensorside)",
    )
    capacity: Bytes | None = Field(
        None, description="bytes for all buffers and staged loads, such as 8GiB"
    )
    token: str | None = Field(None, repr=False, description="bearer token for /v1 and /metrics")
    read_token: str | None = Field(None, repr=False, description="bearer token that only reads")
    token_file: Path | None = Field(
        None, description="one token a line, with ' read' after those that only read"
    )
    source: str | None = Field(None, description="folder or s3:// prefix that source= reads")
    preload: bool = Field(False, description="load all of the source at start")
    follow: Seconds | None = Field(
        None, description="preload, and take up the source's changes every so many seconds"
    )
    watch: Annotated[list[str], NoDecode] = Field(
        [], description="give metrics of the tensors under this prefix; may be repeated"
    )
    share_group: str | None = Field(
        None, description="group, by name or number, that may map buffers and use the socket"
    )
    access_log: bool = Field(False, description="log each request")
    log_format: Literal["text", "json"] = Field("text", description="text or json")
    root_path: str = Field("", description="prefix under which a proxy serves it, such as /tensors")
    app: str = Field("app.main:app", description="an extended application, as module:attribute")

    max_memory: Bytes = Field(
        ByteSize(1 << 30), description="what a worker's requests hold at once"
    )
    max_tensor_bytes: Bytes = Field(ByteSize(Limits.tensor_bytes), description="one tensor")
    max_header_bytes: Bytes = Field(ByteSize(Limits.header_bytes), description="a .npy header")
    max_safetensors_header_bytes: Bytes = Field(
        ByteSize(Limits.safetensors_header_bytes), description="a .safetensors header"
    )
    max_json_bytes: Bytes = Field(ByteSize(Limits.json_bytes), description="a JSON body")
    max_json_values: Count = Field(Limits.json_values, description="values in a JSON response")
    max_points: Count = Field(Limits.points, description="points in one binary request")
    max_feature_bytes: Bytes = Field(
        ByteSize(Limits.feature_bytes), description="the rows of a gather, scatter or reduce"
    )
    max_members: Count = Field(Limits.members, description="members of an archive")
    max_entries: Count = Field(Limits.entries, description="bins, top and entries of by")
    max_pixels: Count = Field(Limits.pixels, description="pixels of an image")
    max_watched: Count = Field(1000, description="tensors that --watch measures")
    max_lock_seconds: Seconds = Field(Limits.lock_seconds, description="wait for a lock")
    max_stall_seconds: Seconds = Field(
        Limits.stall_seconds, description="an upload or download may stand still"
    )
    max_download_lock_seconds: Seconds = Field(
        Limits.download_lock_seconds, description="a download keeps writers waiting"
    )

    run_id: str | None = Field(None, exclude=True)  # `serve` tells its workers that they are one

    @model_validator(mode="before")
    @classmethod
    def _ignore_service_link(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Kubernetes sets TENSORSIDE_PORT=tcp://… in every pod beside a Service of that name."""
        if str(given.get("port")).startswith("tcp://"):
            del given["port"]
        return given

    @field_validator(
        "host", "uds", "data_dir", "token", "read_token", "token_file", "source", mode="before"
    )
    @classmethod
    def _not_empty(cls, value: object) -> object:
        """--source "$UNSET" would otherwise serve the working folder."""
        if value == "":
            raise ValueError("it is empty; give a value, or leave it out")
        return value

    @field_validator("token", "read_token")
    @classmethod
    def _fits_a_header(cls, token: str | None) -> str | None:
        """A secret kept in a file often ends in a newline, which no client can send."""
        if token is not None and not TOKEN_PATTERN.fullmatch(token := token.strip()):
            raise ValueError("use only ASCII letters, digits and punctuation, with no space")
        return token

    @field_validator("watch", mode="before")
    @classmethod
    def _one_or_a_list(cls, value: object) -> object:
        """In the environment it is one prefix, or a JSON list of them."""
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.startswith(('["', "[]")) else [value]

    @field_validator("share_group")
    @classmethod
    def _group_number(cls, group: str | None) -> str | None:
        if group is None or (group.isdecimal() and int(group) < _NO_GROUP):
            return group
        import grp  # Windows has none, and must get as far as being told so

        try:
            return str(grp.getgrnam(group).gr_gid)
        except KeyError:
            raise ValueError(f"there is no group named {group}") from None

    @field_validator("read_token")
    @classmethod
    def _not_the_token(cls, read_token: str | None, given: ValidationInfo) -> str | None:
        if read_token is not None and read_token == given.data.get("token"):
            raise ValueError("it is the same as the token that writes; choose another")
        return read_token

    @field_validator("root_path")
    @classmethod
    def _path_prefix(cls, prefix: str) -> str:
        prefix = prefix.rstrip("/")
        if not re.fullmatch(r"(/[\w.~-]+)*", prefix, re.ASCII):
            raise ValueError("give a path such as /tensors, of letters, digits and . _ ~ -")
        if prefix in ("/v1", "/static"):
            raise ValueError("the service's own paths begin so; choose another")
        return prefix

    @field_validator("data_dir", "uds", "token_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @property
    def limits(self) -> Limits:
        return Limits(**{f.name: f.type(getattr(self, f"max_{f.name}")) for f in fields(Limits)})  # type: ignore[operator]

    @property
    def group(self) -> int | None:
        return None if self.share_group is None else int(self.share_group)


def unknown_variables() -> list[str]:
    """A warning for each TENSORSIDE_* that sets nothing: a misspelt token leaves none."""
    known = [ENV_PREFIX + name.upper() for name in Settings.model_fields]
    warnings = []
    for variable in sorted(os.environ):
        upper = variable.upper()
        if upper.startswith(ENV_PREFIX) and upper not in known and not _NOT_OURS.fullmatch(upper):
            nearest = difflib.get_close_matches(upper, known, n=1, cutoff=0.85)
            guess = f"; did you mean {nearest[0]}?" if nearest else ""
            warnings.append(f"{variable!r} is no setting, and is ignored{guess}")
    return warnings
