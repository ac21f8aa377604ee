"""The sanitizer: a pure function from a tool and a profile to a tool and its repairs.

It never changes what it is given, and the tool that it returns may share parts with that.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mcp_durable.core import folding, jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.schemas.encoding import MAX_DEPTH, scrub, sendable
from mcp_durable.schemas.fields import ensure_description, mend_fields
from mcp_durable.schemas.keys import KeyMap
from mcp_durable.schemas.pipeline import Restore, repair_input, repair_output
from mcp_durable.schemas.report import Log, Repair, Unrepairable
from mcp_durable.schemas.roots import RESULT_KEY
from mcp_durable.schemas.unchanged import listing_fault

__all__ = ["PROFILES", "Repair", "Sanitized", "sanitize"]

PROFILES = ("portable", "openai-strict", "gemini", "off")

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


@dataclass(frozen=True)
class Sanitized:
    tool: JsonObject | None
    """None when withheld."""
    withheld: str | None = None
    """The reason."""
    repairs: tuple[Repair, ...] = ()
    _original: Any = field(default=None, repr=False, compare=False)
    _steps: tuple[Restore, ...] = field(default=(), repr=False, compare=False)
    _modern: bool = field(default=True, repr=False)
    _wrapped: bool = field(default=False, repr=False)

    @cached_property
    def bytes_saved(self) -> int:
        """Negative where the repairs made the tool larger."""
        if not self.repairs:
            return 0
        try:
            return len(jsontext.encode(self._original)) - len(jsontext.encode(self.tool))
        except (RecursionError, ValueError):
            return 0

    def restore(self, arguments: JsonObject) -> JsonObject:
        """A client's arguments as the upstream spells them; the same object when they already are."""
        for step in self._steps:
            arguments = step(arguments)
        return arguments

    def clash_once_restored(self, arguments: JsonObject) -> folding.Clash | None:
        """Two keys that the upstream may take for one. Whoever knows only the listed tool cannot see those."""
        if not self._steps:
            return None
        originals = {new: old for step in self._steps if isinstance(step, KeyMap) for new, old in step.names.items()}
        return folding.clash_anywhere(self.restore(arguments), originals)

    def adapt_result(self, result: JsonObject) -> JsonObject:
        """A `tools/call` result made to fit the listed tool and the client's revision."""
        if self._modern or "structuredContent" not in result:
            return result
        content = result["structuredContent"]
        if isinstance(content, dict) and not self._wrapped:
            return result
        # Clients check an error's structured content against the schema too, which it was not made for.
        if result.get("isError") if self._wrapped else content is None:
            return {key: value for key, value in result.items() if key != "structuredContent"}
        return result | {"structuredContent": {RESULT_KEY: content}}


def sanitize(tool: Any, profile: str = "portable", *, modern: bool = True, keep_draft_7: bool = False) -> Sanitized:
    """Takes any JSON value as the tool, and leaves its name alone.

    `modern` is false for a client of revision 2025-11-25 or older, which takes only objects as output.
    With `keep_draft_7`, `portable` leaves alone a tool whose one fault is to say that it is of draft 7.
    """
    if profile not in PROFILES:
        raise ValueError(f"unknown profile {profile!r}; use one of {', '.join(PROFILES)}")
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str) or not tool["name"]:
        return Sanitized(None, "it is not an object with a name", _modern=modern)
    try:
        if profile != "off":
            repaired = _repair(tool, profile, modern)
            is_sound = keep_draft_7 and profile == "portable" and _only_names_draft_7(tool, repaired.repairs)
            return Sanitized(tool, _modern=modern) if is_sound else repaired
        if fault := listing_fault(tool, modern=modern):
            raise Unrepairable(f'{fault}, so clients would refuse the listing; the "portable" profile repairs tools')
        return Sanitized(tool, _modern=modern)
    except Unrepairable as reason:
        return Sanitized(None, str(reason), _modern=modern)
    except RecursionError:
        return Sanitized(None, _TOO_DEEP, _modern=modern)


def _only_names_draft_7(tool: JsonObject, repairs: tuple[Repair, ...]) -> bool:
    """The TypeScript SDK says that of every schema, so every client and provider takes it."""
    named = [key for key in ("inputSchema", "outputSchema") if object_at(tool, key).get("$schema") == _DRAFT_7]
    return {repair.path for repair in repairs} <= {f"/{key}/$schema" for key in named}


def _repair(tool: JsonObject, profile: str, modern: bool) -> Sanitized:
    log = Log()
    clean = sendable(tool)
    listed = mend_fields(tool if clean else scrub(tool | {"name": ""}, "", log) | {"name": tool["name"]}, log)
    ensure_description(listed, log)
    listed["inputSchema"], steps = repair_input(listed, profile, log)
    wrapped = False
    if "outputSchema" in listed:
        listed["outputSchema"], wrapped = repair_output(listed["outputSchema"], log, modern=modern)
        if listed["outputSchema"] is None:
            del listed["outputSchema"]
    if not clean and not sendable(listed | {"name": ""}):
        raise Unrepairable(_TOO_DEEP)
    return Sanitized(listed if log.repairs else tool, None, tuple(log.repairs), tool, tuple(steps), modern, wrapped)
