"""The rules of one server's tools: its pack's, if it has one, and over those the user's own.

Both go by what the server says of itself. Where its annotations are not trusted, neither is its name.
"""

from collections.abc import Callable

from mcp_durable.catalog import packs
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import hints
from mcp_durable.core.hints import Hints
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import NO_RULE, EffectClass, Rule
from mcp_durable.tools.tool import rule_of

_AS_ANNOTATIONS = {EffectClass.READ: {"readOnlyHint": True}, EffectClass.IDEMPOTENT: {"idempotentHint": True}}


class Rulebook:
    def __init__(
        self, settings: Settings, server: str, info: JsonObject, listed: Callable[[str], JsonObject], *, trusted: bool
    ) -> None:
        """`info` is the server's `serverInfo`. `listed` gives a tool's definition, or an empty one."""
        self.settings = settings
        self.server = server
        self.listed = listed
        self.trusted = trusted
        self.known_as = packs.name_for(info)
        """The pack that is written for it, whether or not that is used."""
        self.pack = self.known_as if trusted and self.known_as and settings.uses_pack(self.known_as) else None

    def packed(self, name: str, definition: JsonObject) -> Rule:
        """A definition that is not the listed one is that of a tool which has since changed or gone."""
        if self.pack is None or definition != self.listed(name):
            return NO_RULE
        return packs.named(self.pack).rule_for(name, self.listed)

    def judge(self, name: str, definition: JsonObject) -> tuple[Hints, Rule]:
        packed = self.packed(name, definition)
        annotations = object_at(definition, "annotations") if self.trusted else {}
        if packed.effect:  # a pack gives one only where the tool says nothing of it
            annotations = annotations | _AS_ANNOTATIONS.get(packed.effect, {})
        held = hints.of(annotations)
        return held, rule_of(self.settings, self.server, name, held, packed)
