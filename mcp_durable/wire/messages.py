"""JSON-RPC messages. They stay plain dicts, so that no field is lost on the way through."""

from collections.abc import Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.footprint import ALWAYS_FITS, DECIMAL, MOST_MEMORY, Footprint, footprint_in_steps
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.slices import LARGE, Steps, at_once
from mcp_durable.wire.large.reading import Reader

RequestId = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_CUT_OFF = "mcp-durable/cut-off"
_BOM = b"\xef\xbb\xbf"
_COUNTED = 64 * 1024  # a larger frame with few brackets has few values, which are quicker to walk


class RpcError(Exception):
    """Raised by a handler to answer with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.error: JsonObject = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data


@dataclass(frozen=True)
class Limits:
    size: int = 64 * 2**20
    depth: int = 200

    @property
    def memory(self) -> int:
        """The largest footprint of a message. It rises with the size, so that one setting lifts both."""
        return max(MOST_MEMORY, MOST_MEMORY * self.size // Limits.size)

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(settings.max_frame_size, settings.max_frame_depth)


def request(request_id: RequestId, method: str, params: JsonObject | None = None) -> JsonObject:
    message: JsonObject = {"jsonrpc": "2.0", "id": request_id, "method": method}
    if params is not None:
        message["params"] = params
    return message


def notification(method: str, params: JsonObject | None = None) -> JsonObject:
    message: JsonObject = {"jsonrpc": "2.0", "method": method}
    if params is not None:
        message["params"] = params
    return message


def response(request_id: RequestId | None, answer: JsonObject) -> JsonObject:
    """`answer` is `{"result": …}` or `{"error": …}`."""
    return {"jsonrpc": "2.0", "id": request_id, **answer}


def object_in(data: bytes | bytearray) -> JsonObject:
    """The JSON object that these bytes are, or an empty one if they are anything else."""
    try:
        return object_at(jsontext.loads(data.removeprefix(_BOM)))
    except (ValueError, RecursionError):
        return {}


def without_meta(params: JsonObject, keys: Set[str]) -> JsonObject:
    """`params` less these keys of its `_meta`, and less a `_meta` that had no others. The original is not changed."""
    meta = object_at(params, "_meta")
    if keys.isdisjoint(meta):
        return params
    result = {**params, "_meta": {key: value for key, value in meta.items() if key not in keys}}
    if not result["_meta"]:
        del result["_meta"]
    return result


def is_request_id(value: object) -> bool:
    return type(value) is int or type(value) is str


def number_in(value: object) -> int | None:
    """The whole number that a server means by an id or a token. Some write 1 as `1.0`, and some as `"1"`."""
    if type(value) is int:
        return value
    if not isinstance(value, float | Decimal | str):
        return None
    try:
        number = float(value)
    except ValueError:
        return None
    return int(number) if number.is_integer() else None


def too_large(size: int, limits: Limits) -> RpcError:
    return RpcError(INVALID_REQUEST, f"The message is {size} bytes; the limit is {limits.size} (max_frame_size).")


def cut_off(why: str) -> RpcError:
    """For a request that we stop waiting beside. Its work may go on, so this must not pass for the work's failure."""
    return RpcError(INTERNAL_ERROR, why, {_CUT_OFF: True})


def is_cut_off(message: JsonObject) -> bool:
    return object_at(message, "error", "data").get(_CUT_OFF) is True


def _too_costly(size: int, cost: str, limits: Limits) -> RpcError:
    why = f"The message is {size} bytes, and {cost}; the limit is {limits.memory} (it rises with max_frame_size)."
    return RpcError(INVALID_REQUEST, f"{why} Put less in one message.")


def measure(frame: bytes | bytearray, limits: Limits) -> Footprint:
    return at_once(measure_in_steps(frame, limits))


def measure_in_steps(frame: bytes | bytearray, limits: Limits) -> Steps[Footprint]:
    """Raises `RpcError` if the frame would take too much memory."""
    found = yield from footprint_in_steps(frame, limits.memory)
    if found.memory > limits.memory:
        cost = f"its first {found.values} or so values would take {found.memory} bytes of memory"
        raise _too_costly(len(frame), cost, limits)
    return found


def parse(frame: bytes | bytearray, limits: Limits, *, strict: bool = False, measured: Footprint | None = None) -> Any:
    """The JSON in one frame. Raises `RpcError` for one that is malformed or past a limit.

    A client's is read strictly: no `NaN` is sent on, and no bytes that its server might read otherwise. An answer is
    not thrown away for either.
    """
    if len(frame) > limits.size:
        raise too_large(len(frame), limits)
    if len(frame) > LARGE:
        return at_once(parse_in_steps(frame, limits, strict=strict, measured=measured))
    try:
        value = jsontext.loads(frame[len(_BOM) :] if frame.startswith(_BOM) else frame, strict=strict)
    except (RecursionError, ValueError) as error:
        raise _unreadable(error, limits) from None
    few_brackets = len(frame) < _COUNTED and frame.count(b"{") + frame.count(b"[") <= limits.depth
    if not few_brackets and (levels := jsontext.depth(value)) > limits.depth:
        raise _too_deep(str(levels), limits)
    return value


def parse_in_steps(
    frame: bytes | bytearray, limits: Limits, *, strict: bool = False, measured: Footprint | None = None
) -> Steps[Any]:
    """Like `parse`, for a frame of any size."""
    if not LARGE < len(frame) <= limits.size:
        return parse(frame, limits, strict=strict)
    if measured is None and len(frame) > ALWAYS_FITS:
        measured = yield from measure_in_steps(frame, limits)
    values, memory = measured or (0, 0)
    loader = jsontext.CountingLoader((limits.memory - memory) // DECIMAL, strict=strict)
    reader = Reader(frame, loader.loads, limits.depth, start=len(_BOM) if frame.startswith(_BOM) else 0)
    try:
        value = yield from reader.read()
    except (RecursionError, ValueError) as error:
        raise _unreadable(error, limits) from None
    except jsontext.TooManyDecimals:
        cost = f"its {values} or so values would take more than {limits.memory} bytes of memory"
        raise _too_costly(len(frame), cost, limits) from None
    if reader.depth > limits.depth:
        raise _too_deep(str(reader.depth), limits)
    return value


def _unreadable(error: RecursionError | ValueError, limits: Limits) -> RpcError:
    if isinstance(error, RecursionError):
        return _too_deep(f"more than {limits.depth}", limits)
    return RpcError(PARSE_ERROR, f"The message is not valid JSON: {error}")


def _too_deep(levels: str, limits: Limits) -> RpcError:
    why = f"The message is nested {levels} levels deep; the limit is {limits.depth} (max_frame_depth)."
    return RpcError(INVALID_REQUEST, why)
