"""The format: JSON Lines of DSSE envelopes, whose payloads each name the digest of the one before."""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

PAYLOAD_TYPE = "application/vnd.mcp-durable.receipt+json"
HEAD = "head"

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=str).encode


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Tip(NamedTuple):
    """The last receipt of a chain: its number and its digest. An empty chain has neither."""

    seq: int = 0
    digest: str | None = None

    def next_payload(self, kind: str, at: str, fields: Mapping[str, Any]) -> bytes:
        """ASCII, so that no store or transport can change the bytes."""
        return _encode({"kind": kind, "seq": self.seq + 1, "prev": self.digest, "at": at, **fields}).encode()

    def after(self, payload: bytes) -> "Tip":
        return Tip(self.seq + 1, digest(payload))


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def line(payload: bytes, key_id: str, signature: str) -> bytes:
    """`signature` is in base64."""
    envelope = {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key_id, "sig": signature}],
    }
    return _encode(envelope).encode() + b"\n"
