"""Values that Python writes as JSON and that a client's parser refuses, along with the whole message."""

import json
from decimal import Decimal
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.schemas.report import Log, below

MAX_DEPTH = 190
"""Parsers stop at about 200 levels, and a listing adds a few of its own."""


def _finite(number: Decimal) -> str:
    if not number.is_finite():
        raise ValueError("not a JSON number")
    return str(number)


_strict = json.JSONEncoder(allow_nan=False, ensure_ascii=False, check_circular=False, default=_finite).encode


def sendable(value: Any) -> bool:
    """False for NaN, infinities, lone surrogates and deep nesting."""
    try:
        data = _strict(value).encode()
    except (ValueError, RecursionError):
        return False
    return data.count(b"{") + data.count(b"[") <= MAX_DEPTH or jsontext.depth(value) <= MAX_DEPTH


def scrub(value: Any, path: str, log: Log, depth: int = 0) -> Any:
    """A copy without non-finite numbers and lone surrogates. It stops where nesting is out of bounds."""
    if isinstance(value, str):
        clean = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if clean != value:
            log.lost(path, "encoding", "replaced a lone surrogate")
        return clean
    if not isinstance(value, dict | list) or depth > MAX_DEPTH:
        return value
    kept = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        key = scrub(key, path, log)
        if isinstance(item, int | float | Decimal) and not sendable(item):
            log.kept(below(path, key), "encoding", "removed a number that JSON cannot hold")
        else:
            kept[key] = scrub(item, below(path, key), log, depth + 1)
    return kept if isinstance(value, dict) else list(kept.values())
