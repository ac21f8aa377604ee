"""Settings for the time that a file does not load: what is sound in it, and for the rest what it said before.

These keep servers connected and find the journal. They send no write: the `Fault` that comes with them refuses every
one, and every read that the broken rules may be meant for.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp_durable.catalog import sections
from mcp_durable.catalog.formats import jsonc
from mcp_durable.catalog.formats.documents import Document, nearest
from mcp_durable.catalog.settings import Fault, Settings
from mcp_durable.catalog.sources import Source, with_settings
from mcp_durable.catalog.variables import Scope
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at

_CAUTIOUS: JsonObject = {"record": "digests", "control_tools": ["wait"], "roles": {}}
"""In place of a setting that is meant to be there, and cannot be read."""

_PATTERN_KEY = re.compile(r"""["']([^"'\n]*[/*][^"'\n]*)["']\s*(?:[:=]\s*|(?=\{))|tools\.["']([^"'\n]+)""")
_SETTING_KEY = re.compile(r"""(?<![\w$-])["']?(store|auth|roles|record|control_tools)["']?\s*[:={"]\s*""")
_ABOUT_AUTH = re.compile(r"'(?:o?auth|authentication|issuer)':", re.IGNORECASE)
_UNREADABLE = object()


def _value_at(text: str, start: int) -> Any:
    try:
        return json.JSONDecoder().raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return _UNREADABLE


def _rules_named(document: Document) -> JsonObject:
    """Whatever looks like a rule, wherever in the file it stands. One that is none matches no tool."""
    text = jsonc.plain(document.text)
    named = {found[1] or found[2]: _value_at(text, found.end()) for found in _PATTERN_KEY.finditer(text)}
    return named | object_at(document.data, "durable", "tools")


def _section_now(source: Source) -> JsonObject:
    """Of a file that is broken as a whole, the settings that it would be worst to overlook."""
    section = source.document.data.get("durable")
    if isinstance(section, dict):
        return section
    if section is None and not source.fault:
        return {}
    text = jsonc.plain(source.document.text)
    found = {each[1]: _value_at(text, each.end()) for each in _SETTING_KEY.finditer(text)}
    # Out of its place a value may mean anything. Only a database's address speaks for itself.
    return {key: value if key == "store" and isinstance(value, str) else _UNREADABLE for key, value in found.items()}


@dataclass
class _Salvage:
    files: list[tuple[Document, Scope]] = field(default_factory=list)
    """Those so far, each with settings that load."""
    messages: list[str] = field(default_factory=list)
    doubted: list[str] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)

    def add(self, source: Source, scope: Scope) -> None:
        document = source.document
        if message := source.fault or self._fault_of(document, scope):
            if source.lapsed:
                message = f"{document.path}: what was trusted in it is no longer known, and {source.lapsed}"
            self.messages.append(message)
            document = with_settings(document.path, self._sound_section(source, scope))
        self.files.append((document, scope))

    def _fault_of(self, document: Document, scope: Scope) -> str | None:
        try:
            sections.settings_of([*self.files, (document, scope)])
        except ConfigError as error:
            return error.message
        return None

    def _loads(self, source: Source, scope: Scope, key: str, value: Any) -> bool:
        if value is _UNREADABLE:
            return False
        return not self._fault_of(with_settings(source.document.path, {key: value}), scope)

    def _sound_section(self, source: Source, scope: Scope) -> JsonObject:
        now, before = _section_now(source), source.copy.durable if source.copy and not source.lapsed else {}
        by_preference = (before, now) if source.fault else (now, before)
        sound: JsonObject = {}
        for key in (now.keys() | before.keys()) - {"tools"}:
            for value in (each[key] for each in by_preference if key in each):
                if self._loads(source, scope, key, value):
                    sound[key] = value
                    break
        meant = {nearest(key, list(Settings.model_fields)) or key for key in now.keys() | before.keys()}
        unknown = meant - sound.keys()
        if source.copy and "store" not in source.copy.durable:
            unknown.discard("store")  # so far the journal has been the embedded one
        # It may be misplaced, or in a part of the file that is not there.
        if "auth" not in sound and (_ABOUT_AUTH.search(repr(now)) or (source.fault and not source.copy)):
            unknown.add("auth")
        self.unknown |= unknown
        cautious = {key: value for key, value in _CAUTIOUS.items() if key in unknown}
        return sound | cautious | {"tools": self._sound_rules(source, scope)}

    def _sound_rules(self, source: Source, scope: Scope) -> JsonObject:
        """The last good ones, so that a broken edit lifts none. With no copy, those of the file that load."""
        given = object_at(source.copy.durable if source.copy else source.document.data.get("durable"), "tools")
        sound = {name: rule for name, rule in given.items() if self._loads(source, scope, "tools", {name: rule})}
        named = given | _rules_named(source.document)
        self.doubted += [name for name, rule in named.items() if sound.get(name) != rule or name not in sound]
        if source.lapsed and not source.copy:
            self.doubted.append("*")
        return sound


def sound_parts(files: Sequence[tuple[Source, Scope]]) -> tuple[list[tuple[Document, Scope]], Fault | None]:
    """For each file, one whose settings load in its place."""
    salvage = _Salvage()
    for source, scope in files:
        salvage.add(source, scope)
    if not salvage.messages:
        return salvage.files, None
    return salvage.files, Fault(salvage.messages[0], tuple(salvage.doubted), frozenset(salvage.unknown))
