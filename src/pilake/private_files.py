"""Files that hold secrets. A reader sees all of one or none of it."""

import os
import uuid
from pathlib import Path


def write_private(path: Path, content: bytes | str) -> None:
    """Replace a file with one that only the folder's owner can read."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if is_root():
            os.chown(partial, path.parent.stat().st_uid, path.parent.stat().st_gid)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0
