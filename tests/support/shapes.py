"""JSON texts that cost far more parsed than written, and some that people really send."""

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
