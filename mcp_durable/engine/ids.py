"""Ids and tokens.

An id begins with its kind: `c` for a call, `e` an envelope, `n` a connection, `w` a worker. A token is never stored.
"""

import hashlib
import os
import random
import re
import time

from mcp_durable.core.jsontext import digest
from mcp_durable.core.plain import TOKEN_PREFIX


def earliest_id(prefix: str, at: float) -> str:
    return f"{prefix}_{max(int(at * 1000), 0):011x}"


def new_id(prefix: str) -> str:
    """Sorts by time, which keeps the journal's indexes compact, and ends in 96 bits that nobody can guess."""
    return earliest_id(prefix, time.time()) + os.urandom(12).hex()


def is_prefix(text: str) -> bool:
    """Whether it may stand for an id that begins so. A bare `c_` does not."""
    return re.fullmatch(r"[a-z]_[0-9a-z]+", text) is not None


def span_id() -> str:
    """Trace ids need only be distinct, and are not worth a system call each."""
    return f"{random.getrandbits(64) or 1:016x}"


def trace_id() -> str:
    return f"{random.getrandbits(128) or 1:032x}"


def new_token() -> str:
    return TOKEN_PREFIX + os.urandom(32).hex()


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode("utf-8", "replace")).hexdigest()


def root_id(principal: str) -> str:
    return "e_" + digest(principal)[:20]


def is_envelope(subject: str) -> bool:
    return subject.startswith("e_")
