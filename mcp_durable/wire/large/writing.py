"""Encoding and digesting a large value in steps. The results are those of `core.jsontext`."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import Any

from mcp_durable.core import jsontext, slices
from mcp_durable.core.slices import SLICE, Steps


def encode(value: Any, before: bytes = b"", after: bytes = b"") -> Steps[bytes]:
    """`before` and `after` frame it, which afterwards would take a copy."""
    return joined(chain([before], slices.pieces(value, jsontext.encode), [after]))


def joined(pieces: Iterable[bytes]) -> Steps[bytes]:
    whole = BytesIO()  # it gives its bytes up without a copy
    for piece in pieces:
        whole.write(piece)
        yield
    return whole.getvalue()


def digest(value: Any, key: bytes) -> Steps[str]:
    return _digest(slices.pieces(value, jsontext.canonical, sort_keys=True), key)


def bytes_digest(body: bytes, key: bytes) -> Steps[str]:
    return _digest(_cut(body), key)


def _cut(body: bytes) -> Iterator[bytes]:
    return (body[start : start + SLICE] for start in range(0, len(body), SLICE))


def _digest(pieces: Iterable[bytes], key: bytes) -> Steps[str]:
    hashed = jsontext.hasher(key)
    for piece in pieces:
        hashed.update(piece)
        yield
    return hashed.hexdigest()
