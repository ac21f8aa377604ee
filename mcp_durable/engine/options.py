"""What a request asks of the proxy itself: its key, its run, its tool-call id, and when to send it.

Each may come from `_meta`, from a header or from the worker's environment, and the first of those wins. Whatever is
malformed is refused here, before anything is recorded.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from mcp_durable.core import jsontext, meta, paths
from mcp_durable.core.errors import ConfigError, DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable
from mcp_durable.core.units import parse_moment
from mcp_durable.wire import headers as http_headers

LONGEST_NAME = 255
"""In characters: a key, a run, an attempt or a tool-call id."""

RUN_VARIABLE, ATTEMPT_VARIABLE = "MCP_DURABLE_RUN", "MCP_DURABLE_ATTEMPT"
_HEADERS = {
    meta.IDEMPOTENCY_KEY: "Idempotency-Key",
    meta.RUN: "Mcp-Durable-Run",
    meta.ATTEMPT: "Mcp-Durable-Attempt",
    meta.TOOL_CALL_ID: "Mcp-Durable-Tool-Call-Id",
}
_NAMES = (meta.RUN, meta.ATTEMPT, meta.TOOL_CALL_ID)
_HEADER_NAMES = frozenset(map(str.lower, _HEADERS.values()))


class BadRequest(DurableError):
    code = "bad_request"


def _refused(what: str, fault: str) -> BadRequest:
    return BadRequest(f"{what} {fault}. Nothing was sent.")


def _text_fault(value: Any) -> str | None:
    if not (isinstance(value, str) and value):
        return "must be a string that is not empty"
    if len(value) > LONGEST_NAME:
        return f"is {len(value)} characters; the limit is {LONGEST_NAME}"
    return None


def _name_fault(value: Any) -> str | None:
    """People read these names and type them."""
    if fault := _text_fault(value):
        return fault
    if printable(value) != value or value != value.strip():
        return "must hold no control or invisible character, and no space at either end"
    return None


class RunName(Struct, frozen=True):
    """A run and its attempt."""

    run: str | None = None
    attempt: str | None = None

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "RunName":
        for variable in (RUN_VARIABLE, ATTEMPT_VARIABLE):
            if environ.get(variable) and (fault := _name_fault(environ[variable])):
                raise ConfigError(f"{variable} {fault}. Correct it, or unset it.")
        return cls(environ.get(RUN_VARIABLE) or None, environ.get(ATTEMPT_VARIABLE) or None)

    def under(self, run: str | None, attempt: str | None) -> "RunName":
        """With what a caller says itself. The attempt of one run says nothing of another."""
        run = self.run if run is None else run
        if attempt is None and self.run in (None, run):
            attempt = self.attempt
        return RunName(run, attempt)


class CallOptions(Struct):
    key: str | None = None
    run: str | None = None
    attempt: str | None = None
    tool_call_id: str | None = None
    background: bool = False
    not_before: float | None = None
    task: bool = False

    @classmethod
    def of(cls, params: JsonObject, headers: Mapping[str, str] | None, ambient: RunName) -> "CallOptions":
        """Raises `BadRequest`."""
        in_headers = _from_headers(headers) if headers and not _HEADER_NAMES.isdisjoint(headers) else {}
        if not (in_headers or "_meta" in params or "idempotencyKey" in params or ambient.run or ambient.attempt):
            return cls()
        given = object_at(params, "_meta")
        run, attempt, tool_call_id = (_name(given, in_headers, key) for key in _NAMES)
        named = ambient.under(run, attempt)
        options = cls(_key(params, in_headers), named.run, named.attempt, tool_call_id or _claude_codes_id(given))
        if options.attempt and not options.run:
            how = f"Name one with {meta.RUN}, the header {_HEADERS[meta.RUN]} or {RUN_VARIABLE}."
            raise BadRequest(f"This call has an attempt and no run. Nothing was sent. {how}")
        options._take_timing(given)
        return options

    def _take_timing(self, given: JsonObject) -> None:
        if not isinstance(given.get(meta.BACKGROUND), bool | None):
            raise BadRequest(f"{meta.BACKGROUND} must be true or false.")
        self.background = bool(given.get(meta.BACKGROUND))
        if given.get(meta.NOT_BEFORE) is not None:
            try:
                self.not_before = parse_moment(given[meta.NOT_BEFORE])
            except ValueError as error:
                raise BadRequest(f"{meta.NOT_BEFORE}: {error}.") from None

    @property
    def later(self) -> bool:
        return self.background or self.not_before is not None


def _from_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """By the `_meta` key that each stands for."""
    found = {}
    for key, header in _HEADERS.items():
        if header.lower() not in headers:
            continue
        try:
            found[key] = http_headers.one_string(headers[header.lower()])
        except ValueError as error:
            raise _refused(f"The {header} header", str(error)) from None
        if fault := (_name_fault if key in _NAMES else _text_fault)(found[key]):
            raise _refused(f"The {header} header", fault)
    return found


def _name(given: JsonObject, in_headers: Mapping[str, str], key: str) -> str | None:
    if given.get(key) is None:
        return in_headers.get(key)
    if fault := _name_fault(given[key]):
        raise _refused(key, fault)
    return str(given[key])


def _key(params: JsonObject, in_headers: Mapping[str, str]) -> str | None:
    given = object_at(params, "_meta")
    in_body = (given.get(meta.IDEMPOTENCY_KEY), params.get("idempotencyKey"), given.get(meta.UNOFFICIAL_KEY))
    key = next((each for each in in_body if each is not None), in_headers.get(meta.IDEMPOTENCY_KEY))
    if key is not None and (fault := _text_fault(key)):
        raise _refused("The idempotency key", fault)
    return key


def _claude_codes_id(given: JsonObject) -> str | None:
    """It is not meant for us, so an odd one is no fault. An outer proxy sends it again for a second effect."""
    value = given.get(meta.CLAUDE_CODE_ID)
    return None if meta.CALL_ID in given or _name_fault(value) else value


def key_from(path: str, arguments: JsonObject) -> str:
    """The key that a rule finds in a call's arguments. Raises `BadRequest`."""
    what = f"This tool's rule takes its idempotency key from {path}, which"
    try:
        value = paths.lookup(path, {"arguments": arguments})
    except paths.MissingField:
        raise _refused(what, "the arguments do not have") from None
    if jsontext.is_number(value) and -(10**LONGEST_NAME) < value < 10**LONGEST_NAME and value == int(value):
        value = str(int(value))  # a retry may spell 17 as "17" or 17.0
    if fault := _text_fault(value):
        raise _refused(what, fault.replace("a string", "a whole number or a string"))
    return str(value)
