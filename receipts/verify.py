"""Checking an export, a line at a time.

A file that passes was signed, whole and in this order, by holders of the keys. Only a head kept from earlier
shows that they have not written another history since.
"""

import base64
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from receipts import chain
from receipts.chain import Tip
from receipts.keys import key_id

LONGEST_LINE = 16 * 2**20

_SHAPE: dict[str, Any] = {"kind": str, "seq": int, "prev": str | None, "at": str}
_Keys = dict[str, Ed25519PublicKey]


class Invalid(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line
        self.reason = reason


@dataclass(frozen=True)
class Report:
    start: Tip
    """The receipt before its first. There is one only where those before were archived."""
    tip: Tip
    exported_at: str
    kinds: dict[str, int]


def _lines(file: BinaryIO, on_bytes: Callable[[int], None] | None = None) -> Iterator[tuple[int, bytes]]:
    number = read = 0
    while text := file.readline(LONGEST_LINE + 1):
        number, read = number + 1, read + len(text)
        if len(text) > LONGEST_LINE:
            raise Invalid(number, f"it is longer than the limit of {LONGEST_LINE} bytes")
        if on_bytes:
            on_bytes(read)
        if text := text.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, text


def _no_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Another reader might take the first `payload` of two, where we checked the second."""
    if len(found := dict(members)) < len(members):
        raise ValueError
    return found


def _decoded(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    if base64.b64encode(data).decode() != text:  # the spare bits of the last character
        raise ValueError
    return data


def _opened(number: int, text: bytes, keys: _Keys) -> tuple[bytes, dict[str, Any]]:
    """A line's payload, as bytes and decoded, once its signature has held."""
    try:
        envelope = json.loads(text, object_pairs_hook=_no_repeats)
        (signed,) = envelope["signatures"]
        payload, signature, named = _decoded(envelope["payload"]), _decoded(signed["sig"]), str(signed["keyid"])
        payload_type = envelope["payloadType"]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise Invalid(number, "it is not a DSSE envelope with one signature") from None
    if len(envelope) > 3 or len(signed) > 2:
        raise Invalid(number, "it has members that no signature covers")
    if payload_type != chain.PAYLOAD_TYPE:
        raise Invalid(number, f"its payloadType is not {chain.PAYLOAD_TYPE}")
    if named not in keys:
        raise Invalid(number, f"its signature is by key {named[:32]!a}, which is not among the keys given")
    try:
        keys[named].verify(signature, chain.signed_bytes(payload))
        receipt = json.loads(payload)
    except InvalidSignature:
        raise Invalid(number, "its signature does not match: the line was changed") from None
    except (ValueError, RecursionError):
        receipt = None
    if not isinstance(receipt, dict) or not all(isinstance(receipt.get(name, ...), of) for name, of in _SHAPE.items()):
        raise Invalid(number, "its payload is not a receipt")
    return payload, receipt


def read_head(file: BinaryIO, keys: Iterable[Ed25519PublicKey]) -> Tip:
    """What the head on a file's last line vouches for. The file may be an earlier export, or that line alone."""
    if not (last := deque(_lines(file), maxlen=1)):
        raise Invalid(1, "the file is empty")
    number, text = last[0]
    _, head = _opened(number, text, {key_id(key): key for key in keys})
    if head["kind"] != chain.HEAD:
        raise Invalid(number, "it is not a head")
    return Tip(head["seq"] - 1, head["prev"])


def _check_start(line: int, start: Tip, head: dict[str, Any], earlier: Tip | None) -> None:
    archived = head.get("archived", 0)
    if not isinstance(archived, int) or start.seq > archived:
        raise Invalid(
            line, f"it is receipt {start.seq + 1}, and nothing is before it: the start of the file is missing"
        )
    if earlier and earlier.seq < start.seq:
        raise Invalid(line, f"receipts {earlier.seq + 1} to {start.seq} lie between the earlier head and this file")
    if earlier and earlier.seq == start.seq and earlier != start:
        raise Invalid(line, "it does not follow the receipt that the earlier head vouches for: history was rewritten")


def verify(
    file: BinaryIO,
    keys: Iterable[Ed25519PublicKey],
    *,
    earlier: Tip | None = None,
    on_bytes: Callable[[int], None] | None = None,
) -> Report:
    """Raises `Invalid` at the first bad line. The chain must pass through `earlier`."""
    known = {key_id(key): key for key in keys}
    start = tip = Tip()
    first_line, number, exported_at = 0, 0, None
    kinds: Counter[str] = Counter()
    for number, text in _lines(file, on_bytes):
        if exported_at is not None:
            raise Invalid(number, "it follows the head, which must be the last line")
        payload, receipt = _opened(number, text, known)
        if not first_line:
            first_line = number
            if receipt["seq"] > 1:  # its head must account for that
                start = tip = Tip(receipt["seq"] - 1, receipt["prev"])
        if receipt["seq"] != tip.seq + 1:
            why = "lines were removed, repeated or reordered"
            raise Invalid(number, f"it is receipt {receipt['seq']}, where {tip.seq + 1} belongs: {why}")
        if receipt["prev"] != tip.digest:
            raise Invalid(number, "its prev is not the digest of the receipt before it: they are from different chains")
        if receipt["kind"] == chain.HEAD:
            _check_start(first_line, start, receipt, earlier)
            exported_at = receipt["at"]
            continue
        tip = tip.after(payload)
        kinds[receipt["kind"]] += 1
        if earlier and earlier.seq == tip.seq and earlier != tip:
            raise Invalid(number, "it is not the receipt that the earlier head vouches for: history was rewritten")
    if not number:
        raise Invalid(1, "the file is empty")
    if exported_at is None:
        raise Invalid(number + 1, "the signed head is missing: the end of the file was cut off")
    if earlier and earlier.seq > tip.seq:
        raise Invalid(number, f"the chain ends at receipt {tip.seq}, and the earlier head vouches for {earlier.seq}")
    return Report(start, tip, exported_at, dict(kinds))
