"""JSON that loses nothing: integers of any size, lone surrogates, and decimals that a float would round.

Whatever `loads` returns, `encode` can write. A number that a float cannot give back is parsed as a `Decimal` and
written digit for digit. So are the `NaN` and `Infinity` that some servers write: they are not JSON, but some clients
read them, so they are passed on. msgspec does the work; what it refuses goes to the standard library.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeGuard

import msgspec

from mcp_durable.core import slices

JsonObject = dict[str, Any]
OBJECT_OR_NULL = (dict, type(None))
_CONTAINERS = (dict, list)
_AT_ONCE = 2**20

# The C encoder cannot emit raw text, so a Decimal travels as a string that no peer can forge.
_MARK = secrets.token_hex(16)
# One object for each, so that two lists or objects that hold NaN can be equal.
_NOT_FINITE = {name: Decimal(name) for name in ("NaN", "Infinity", "-Infinity")}


def parse_float(text: str) -> float | Decimal:
    number = float(text)
    # A float of ordinary size holds any 15 digits.
    if (len(text) <= 15 and 1e-307 < abs(number) < 1e308) or repr(number) == text:
        return number
    try:
        exact = Decimal(text)
    except ArithmeticError:
        # Its exponent is too long even for a Decimal. To every parser it is zero or an infinity, and so is this.
        return Decimal("1e999999").copy_sign(Decimal(number)) if number else number
    return number if exact == Decimal(repr(number)) else exact


def _parse_int(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:  # more digits than Python converts
        return Decimal(text)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def to_plain(struct: msgspec.Struct) -> JsonObject:
    """A typed record as the JSON object that it is written as."""
    plain: JsonObject = msgspec.to_builtins(struct, builtin_types=[Decimal])
    return plain


def _plain(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return to_plain(value)
    if isinstance(value, Decimal):
        return f"{_MARK}{value}{_MARK}"
    raise TypeError(f"{type(value).__name__} is not JSON")


def _encoder(**options: Any) -> json.JSONEncoder:
    return json.JSONEncoder(default=_plain, check_circular=False, **options)


_decode = json.JSONDecoder(parse_float=parse_float, parse_int=_parse_int, parse_constant=_NOT_FINITE.get).decode
_decode_strictly = json.JSONDecoder(
    parse_float=parse_float, parse_int=_parse_int, parse_constant=_refuse_constant
).decode
_fast_decode = msgspec.json.Decoder(float_hook=parse_float).decode
# `int` raises for the text of a fraction or an exponent.
_refuse_fractions = msgspec.json.Decoder(float_hook=int).decode
_fast_encode = msgspec.json.Encoder(decimal_format="number").encode
_fast_lines = msgspec.json.Encoder(decimal_format="number").encode_lines
_fast_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
_compact = _encoder(separators=(",", ":"), ensure_ascii=False).encode
_sorted = _encoder(separators=(",", ":"), sort_keys=True).encode


def _unmark(text: str) -> str:
    return text.replace(f'"{_MARK}', "").replace(f'{_MARK}"', "") if _MARK in text else text


def _text_of(data: bytes | bytearray, *, strict: bool) -> str:
    return data.decode("utf-8", "strict" if strict else "replace")


def loads(data: bytes | bytearray | str, *, strict: bool = False) -> Any:
    """Raises `ValueError` for what is not JSON, and `RecursionError` for what is nested too deep to parse.

    Unless `strict`, `NaN` and `Infinity` are let through, and bytes that are not UTF-8 become U+FFFD.
    """
    try:
        return _fast_decode(data)
    except (msgspec.MsgspecError, ValueError):
        text = data if isinstance(data, str) else _text_of(data, strict=strict)
        return (_decode_strictly if strict else _decode)(text)


class TooManyDecimals(Exception):
    pass


class CountingLoader:
    """`loads` for the parts of a large text. A `Decimal` takes four times a float's memory, so they are counted."""

    def __init__(self, most_decimals: int, *, strict: bool = False) -> None:
        self._decimals_left = most_decimals
        self._strict = strict

    def loads(self, data: bytes) -> Any:
        """Raises `TooManyDecimals`."""
        left = self._decimals_left
        try:
            return msgspec.json.Decoder(float_hook=self._parse_float).decode(data)
        except (msgspec.MsgspecError, ValueError):
            self._decimals_left = left
        constant = _refuse_constant if self._strict else _NOT_FINITE.get
        text = _text_of(data, strict=self._strict)
        return json.loads(text, parse_float=self._parse_float, parse_int=_parse_int, parse_constant=constant)

    def _parse_float(self, text: str) -> float | Decimal:
        number = parse_float(text)
        if type(number) is Decimal:
            self._decimals_left -= 1
            if self._decimals_left < 0:
                raise TooManyDecimals
        return number


def encode(value: Any) -> bytes:
    """One line of valid UTF-8. A lone surrogate is written as its escape."""
    try:
        return _fast_encode(value)
    except (ValueError, TypeError):
        return _unmark(_compact(value)).encode("utf-8", "backslashreplace")


def line(value: Any) -> bytes:
    """`encode` and a newline, without copying a large value for the sake of one byte."""
    try:
        return _fast_lines([value])
    except (ValueError, TypeError):
        return encode(value) + b"\n"


def dumps(value: Any, *, indent: int | None = None) -> str:
    """Like `encode`, as text."""
    if indent is None:
        return encode(value).decode()
    text = _encoder(indent=indent, ensure_ascii=False).encode(value)
    return _unmark(text if text.isascii() else text.encode("utf-8", "backslashreplace").decode())


def strictly_json(value: Any) -> Any:
    """A copy for programs that take only JSON, in which `NaN` and the infinities are strings."""
    if isinstance(value, dict):
        return {key: strictly_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strictly_json(item) for item in value]
    if isinstance(value, float | Decimal) and not is_number(value):
        return str(Decimal(value))
    return value


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = to_plain(value)
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _sorted_text(value: Any) -> bytes | None:
    try:
        return _fast_sorted(value)
    except (msgspec.MsgspecError, ValueError, TypeError):
        return None


def _canonical(value: Any, data: bytes | None) -> bytes:
    """`data` is the value's `_sorted_text`, which is often canonical already."""
    if data and data.isascii() and 0x7F not in data:  # the two encoders differ in these, and in fractions
        try:
            _refuse_fractions(data)
            return data
        except (msgspec.MsgspecError, ValueError):
            pass
    text = _sorted(value)
    return _unmark(_sorted(_whole_numbers(value)) if ".0" in text or "e+" in text else text).encode()


def canonical(value: Any) -> bytes:
    """Equal for equal JSON values: key order aside, and `1.0` as `1`, since clients rewrite both.

    Journals hold digests of this, so it must never change.
    """
    return _canonical(value, _sorted_text(value))


def digest(value: Any, key: bytes = b"") -> str:
    """A fingerprint of a JSON value. With a secret key, nobody can test guesses against it."""
    data = _sorted_text(value)
    if data and len(data) <= _AT_ONCE:
        return bytes_digest(_canonical(value, data), key)
    del data
    hashed = hasher(key)
    # Made at once, the canonical form would cost a large value several copies of itself.
    for piece in slices.pieces(value, canonical, sort_keys=True):
        hashed.update(piece)
    return hashed.hexdigest()


def hasher(key: bytes) -> "hashlib.blake2b":
    """For `bytes_digest`, a piece at a time."""
    return hashlib.blake2b(key=key, digest_size=16)


def bytes_digest(body: bytes, key: bytes) -> str:
    """A keyed fingerprint of these very bytes."""
    return hashlib.blake2b(body, key=key, digest_size=16).hexdigest()


def _items(container: JsonObject | list[Any]) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def depth(value: Any) -> int:
    """How many arrays and objects enclose the innermost value."""
    levels = 0
    layer: list[Any] = [[value]]
    while layer := [item for each in layer for item in _items(each) if isinstance(item, _CONTAINERS)]:
        levels += 1
    return levels


def is_number(value: object) -> TypeGuard[int | float | Decimal]:
    """A finite number. Python counts booleans as integers; JSON does not."""
    if isinstance(value, float):
        return value - value == 0
    if isinstance(value, Decimal):
        return value.is_finite()
    return isinstance(value, int) and not isinstance(value, bool)


def object_at(value: Any, *keys: str) -> JsonObject:
    """The object under these keys, or an empty one where a peer sent anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
