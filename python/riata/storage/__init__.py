"""Fitted estimators as files that hold only data. docs/format.md describes the format."""

import json
import os
from typing import Any

import riata
from riata.storage.codec import Decoder, Encoder, Unsaved
from riata.storage.container import read_sealed, write_sealed
from riata.storage.migration import upgrade
from riata.storage.schema import public, record

__all__ = ["Unsaved", "public", "read", "record", "write"]


def write(value: object, path: str | os.PathLike[str]) -> None:
    """A file already at `path` is replaced whole, or not at all."""
    encoder = Encoder()
    encoder.encode(value)
    text = json.dumps(encoder.objects, separators=(",", ":"), allow_nan=False)
    write_sealed(path, b"".join([text.encode(), b"\n", *encoder.buffers]))


def read(path: str | os.PathLike[str]) -> Any:
    """What `write` was given, by this version of riata or an earlier one."""
    version, content = read_sealed(path)
    # A class is known to the decoder only once it has been imported.
    for name in dir(riata):
        getattr(riata, name)
    text, _, buffer = content.partition(b"\n")
    objects = upgrade(version, json.loads(text))
    return Decoder(objects, buffer).object(len(objects) - 1)
