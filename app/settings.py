"""Every setting, as a flag of `tensorside serve` and as TENSORSIDE_<NAME>."""

import grp
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import ByteSize, Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from core.limits import Limits

ENV_PREFIX = "TENSORSIDE_"
DEFAULT_PORT = 8000

Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        hide_input_in_errors=True,
    )

    host: str = Field("127.0.0.1", description="address to listen on")
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="port; 0 takes a free one")
    uds: Path | None = Field(
        None, description="Unix socket to listen on; TCP too only if host or port is given"
    )
    workers: Count = Field(1, description="processes")
    data_dir: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("tensorside"),
        description="where tensors are kept (default: ~/.local/share/tensorside)",
    )
    capacity: ByteSize | None = Field(
        None, description="bytes for all buffers and staged loads, such as 8GiB"
    )
    token: str | None = Field(
        None, pattern="^[!-~]+$", repr=False, description="bearer token for /v1 and /metrics"
    )
    source: str | None = Field(None, description="folder or s3:// prefix that source= reads")
    preload: bool = Field(False, description="load all of the source at start")
    share_group: str | None = Field(
        None, description="group, by name or number, that may map buffers and use the socket"
    )
    access_log: bool = Field(False, description="log each request")

    max_tensor_bytes: ByteSize = Field(ByteSize(Limits.tensor_bytes), description="one tensor")
    max_header_bytes: ByteSize = Field(ByteSize(Limits.header_bytes), description="a .npy header")
    max_json_bytes: ByteSize = Field(ByteSize(Limits.json_bytes), description="a JSON body")
    max_json_values: Count = Field(Limits.json_values, description="values in a JSON answer")
    max_points: Count = Field(Limits.points, description="points in one binary POST …/at")
    max_members: Count = Field(Limits.members, description="members of an archive")
    max_entries: Count = Field(Limits.entries, description="bins, top and entries of by")
    max_pixels: Count = Field(Limits.pixels, description="pixels of an image")
    max_lock_seconds: Seconds = Field(Limits.lock_seconds, description="wait for a lock")
    max_stall_seconds: Seconds = Field(
        Limits.stall_seconds, description="an upload or download may stand still"
    )
    max_download_lock_seconds: Seconds = Field(
        Limits.download_lock_seconds, description="a download keeps writers waiting"
    )

    run_id: str | None = Field(None, exclude=True)  # `serve` tells its workers that they are one

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets TENSORSIDE_PORT=tcp://… in every pod beside a Service of that name."""
        return DEFAULT_PORT if isinstance(port, str) and "://" in port else port

    @field_validator("share_group")
    @classmethod
    def _group_number(cls, group: str | None) -> str | None:
        try:
            return group if group is None or group.isdigit() else str(grp.getgrnam(group).gr_gid)
        except KeyError:
            raise ValueError(f"there is no group named {group}") from None

    @field_validator("data_dir", "uds")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @property
    def limits(self) -> Limits:
        return Limits(**{f.name: f.type(getattr(self, f"max_{f.name}")) for f in fields(Limits)})  # type: ignore[operator]

    @property
    def group(self) -> int | None:
        return None if self.share_group is None else int(self.share_group)
