"""JSON texts that cost far more parsed than written, and some that people really send."""

from decimal import Decimal

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import DECIMAL, MOST_MEMORY, footprint
from mcp_durable.wire.messages import Limits

SHAPES = {
    "arrays": b"[]",
    "objects": b"{}",
    "zeros": b"0",
    "integers": b"1000",
    "empty strings": b'""',
    "short strings": b'"ab"',
    "wide strings": '"\U0001f600a"'.encode(),
    "fractions": b"0.5",
    "long fractions": b"0.10000000000000001",
    "huge exponents": b"1e999",
    "whole exponents": b"1e300",
    "long integers": b"9" * 5000,
    "nested arrays": b"[" * 100 + b"]" * 100,
    "nested objects": b'{"":' * 100 + b"0" + b"}" * 100,
    "keys": b'"%07x":0',
    "keyed objects": b'{"%07x":"ab"}',
    "text": b'"%s"' % (b"x" * 90_000),
    "curly quotes": b'"%s"' % ("x" * 90_000 + "\u201d").encode(),
    "emoji": b'"%s"' % ("x" * 90_000 + "\U0001f600").encode(),
    "rows": b'{"id":1%07d,"name":"Ada Lovelace","email":"ada@example.com","balance":12.5,"active":true}',
}


def repeated(shape, size):
    """An array of about `size` bytes, or for "keys" an object."""
    item = SHAPES[shape]
    if b"%" in item:
        items = b",".join(item % number for number in range(size // len(item % 0 + b",")))
    else:
        items = (item + b",") * (size // len(item + b",") - 1) + item
    return b"{%s}" % items if shape == "keys" else b"[%s]" % items


def largest(shape):
    """The largest text of this shape that a message can hold, with the default limits."""
    sample = repeated(shape, 1_000_000)
    decimals = sum(isinstance(each, Decimal) for each in jsontext.loads(sample))
    cost = (footprint(sample).memory + DECIMAL * decimals) / len(sample)
    return repeated(shape, min(int(0.99 * MOST_MEMORY / cost), Limits.size - 1000))
