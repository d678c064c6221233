"""The token that `serve` makes when it needs one that writes, and is given none."""

import os
import secrets
from pathlib import Path

from core.storage import disk


def kept_token(data_dir: Path) -> str | None:
    try:
        return (data_dir / "token").read_text().strip() or None
    except FileNotFoundError:
        return None


def kept_or_new_token(data_dir: Path) -> str:
    with disk.locked(str(data_dir)):
        if token := kept_token(data_dir):
            return token
        token = secrets.token_hex(24)
        fd = disk.open_file(str(data_dir / "token"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        disk.write_at(fd, f"{token}\n".encode(), 0)
        os.fdatasync(fd)
        disk.sync_folder(str(data_dir))
        return token
