"""What a notice says. Pure.

A notice may land in a chat room. So it has no reasons or results, and arguments only where they were asked for. What an
upstream or an agent has written loses the characters that begin a mention, a tag or a URL.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.attention import Need
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.states import Phase
from mcp_durable.core.units import spoken_moment
from mcp_durable.platform import shells

_LONGEST_NAME = 80
_LONGEST_ARGUMENTS = 500
_MOST_LISTED = 10
_MARKUP = re.compile(r"[<>&@#`*~|\[\]]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_LOGIN = re.compile(r"run mcp-durable (login (?!.*(?://|\\\\|www\.))[\w ./\\:=+,-]+)$", re.ASCII)
"""Its scopes are the server's words. With any that are not plain, the command is left for `show` to give."""

_STANDS = {
    Need.APPROVAL: "waits for approval",
    Need.TOOL_CHANGED: "is held because its tool or server changed",
    Need.LOGIN: "waits for a login",
    Need.PAUSED: "is held because its envelope is paused",
    Need.INPUT: "waits for an answer to its server's question",
    Need.VERDICT: "may or may not have taken effect",
}


class Notice(NamedTuple):
    title: str
    body: str


@dataclass(frozen=True)
class Commands:
    """Writes commands that work from any folder of any terminal."""

    program: Sequence[str]
    home: str
    journal_in_home: bool

    def line(self, call: Call, *words: str, needs_catalog: bool = False) -> str:
        command, checkpoint = [*self.program, *words, "--home", self.home], call.checkpoint
        if self.journal_in_home and not needs_catalog:
            return printable(shells.command_line(command))
        command += [word for path in checkpoint.catalog for word in ("--config", path)]
        folder = checkpoint.cwd if checkpoint.trust == "trusted_workspace" else None
        return printable(shells.command_line(command, folder))


def _inert(text: str) -> str:
    """As JSON escapes, so that JSON text stays the same data."""
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", printable(text))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _label(call: Call) -> str:
    return "/".join(_inert(_cut(name, _LONGEST_NAME)) for name in (call.server, call.tool))


def _arguments(arguments: JsonObject) -> str:
    written = redacted(jsontext.dumps(arguments), ())
    shown = _JSON_STRING.sub(lambda found: _inert(found[0]), written)
    more = " (there is more: read them whole before you decide)" if len(shown) > _LONGEST_ARGUMENTS else ""
    return f"Arguments: {_cut(shown, _LONGEST_ARGUMENTS)}{more}"


def _ways_to_act(call: Call, need: Need, commands: Commands) -> dict[str, str]:
    cancel = {"Cancel it": commands.line(call, "cancel", call.id)}
    match need:
        case Need.APPROVAL:
            return {f"{word.title()} it": commands.line(call, word, call.id) for word in ("approve", "deny")}
        case Need.TOOL_CHANGED:
            return {"Send it all the same": commands.line(call, "resume", call.id), **cancel}
        case Need.LOGIN if login := _LOGIN.search(call.reason or ""):
            return {"Log in": commands.line(call, *login[1].split(), needs_catalog=True), **cancel}
        case Need.PAUSED:
            return {"Find the paused envelope, to resume it": commands.line(call, "envelopes"), **cancel}
        case Need.VERDICT:
            verdicts = {"If it took effect": "applied", "If it did not": "not_applied"}
            return {
                case: commands.line(call, "resolve", call.id, verdict, "--evidence", "I checked")
                for case, verdict in verdicts.items()
            }
    return cancel


def _state(call: Call, need: Need) -> str:
    if need is Need.VERDICT:
        why = "It was cancelled after it was sent" if call.phase is Phase.CANCELLED else "No answer to it is known"
        return f"{why}. Check with the server, and then say what you found."
    return f"It waits until {spoken_moment(call.expires_at)}." if call.expires_at else "It waits."


def of_call(call: Call, need: Need, arguments: JsonObject | None, commands: Commands) -> Notice:
    """Its body stands alone, since some services drop the title."""
    headline = f"{_label(call)} {_STANDS[need]}"
    lines = [f"A call to {headline}. {_state(call, need)}"]
    if call.repeats and need is not Need.VERDICT:
        lines.append(f"It runs call {call.repeats} again, which risks a duplicate.")
    if arguments is not None:
        lines.append(_arguments(arguments))
    ways = {"See it": commands.line(call, "show", call.id), **_ways_to_act(call, need, commands)}
    lines += [f"{way}:\n{command}" for way, command in ways.items()]
    return Notice(f"mcp-durable: {headline}", "\n".join(lines))


def of_many(calls: Sequence[tuple[Call, Need]], commands: Commands) -> Notice:
    if len(calls) <= _MOST_LISTED:
        lines = [f"{_label(call)} {_STANDS[need]}: {call.id}" for call, need in calls]
    else:
        kinds = Counter(f"{_label(call)} {_STANDS[need]}" for call, need in calls).most_common()
        lines = [f"{kind} ({count})" for kind, count in kinds[:_MOST_LISTED]]
        if others := sum(count for _, count in kinds[_MOST_LISTED:]):
            lines.append(f"and {others} more")
    by_state = {"unknown" if need is Need.VERDICT else "held": call for call, need in calls}
    lines += ["List them:", *(commands.line(call, "calls", "--state", state) for state, call in by_state.items())]
    return Notice(f"mcp-durable: {len(calls)} calls need you", "\n".join(lines))


TRIAL = Notice("mcp-durable: a test", "Notices arrive here. You get one when a call needs you.")
