"""Text from users or upstreams, made safe to show."""

import re
from collections.abc import Iterable

# Control characters, the marks that reorder text, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

TOKEN_PREFIX = "mcpd_"
_TOKEN = TOKEN_PREFIX + "[0-9a-f]{64}"
_PREFIX_BYTES, _TOKEN_BYTES = TOKEN_PREFIX.encode(), re.compile(_TOKEN.encode())


def printable(text: str, *, keep: str = "") -> str:
    """With whatever a terminal would obey written as a JSON escape, but for the characters in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else f"\\u{ord(found[0]):04x}", text)


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(_TOKEN, "***", text)


def without_tokens(data: bytes) -> bytes:
    """An agent may well echo the envelope token that it was handed."""
    return _TOKEN_BYTES.sub(b"***", data) if _PREFIX_BYTES in data else data


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
