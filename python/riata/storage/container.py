"""The outside of a saved file: a line `riata <version> <size> <SHA-256>`, then a zlib stream."""

import hashlib
import os
import re
import shutil
import uuid
import zlib
from pathlib import Path

from riata.support.limits import require_memory

VERSION = 2
_LONGEST_HEADER = 128


def write_sealed(path: str | os.PathLike[str], content: bytes) -> None:
    """Write beside `path` and then rename, so that no reader ever sees half a file."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"A model is saved as a file, and {os.fspath(path)!r} is something else")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save the model in")
    body = zlib.compress(content)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(_header(VERSION, len(content), body))
            file.write(body)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_sealed(path: str | os.PathLike[str]) -> tuple[int, bytes]:
    """The format version, and what `write_sealed` was given. The checksum is tested first."""
    with Path(path).expanduser().open("rb") as file:
        header = file.readline(_LONGEST_HEADER)
        if not (fields := re.match(rb"riata (\d+) (\d*)", header)):
            raise ValueError("it is not a saved riata model, or its start is damaged")
        if (version := int(fields[1])) > VERSION:
            raise ValueError(
                f"it has format version {version}, and this riata reads up to {VERSION}. "
                "Upgrade riata"
            )
        body, size = file.read(), int(fields[2] or 0)
    if header != _header(version, size, body):
        raise ValueError("it is damaged or cut short: its checksum does not match")
    require_memory(3 * size, "Loading this model")
    content = zlib.decompressobj().decompress(body, size + 1)
    if len(content) != size:
        raise ValueError("it is damaged: its content has the wrong size")
    return version, content


def _header(version: int, size: int, body: bytes) -> bytes:
    start = f"riata {version} {size} ".encode()
    return start + hashlib.sha256(start + body).hexdigest().encode() + b"\n"
