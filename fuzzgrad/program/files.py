"""Reading and writing users' files: bounded reads, and writes that are whole or absent."""

from __future__ import annotations

import os
import tempfile
import uuid
from pathlib import Path

from fuzzgrad.errors import UsageError


def shipped(folder: str) -> Path:
    """A top-level data folder: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    packed = package / "_data" / folder
    return packed if packed.is_dir() else package.parent / folder


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a UTF-8 or UTF-16 file, or a `UsageError` that names the file and the cause."""
    try:
        if not path.is_file():
            raise UsageError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise UsageError(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text (byte {error.start})") from None


def require_writable(folder: Path, what: str) -> None:
    """Make `folder` and a file in it, or raise a `UsageError` about `what`. Only trying shows a read-only disk."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"{what}: cannot write in the folder {folder}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    """Write, then rename, so that a kill or a full disk leaves the old file or the new one."""
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, cannot be replaced.
        path.write_text(text, encoding="utf-8")
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
