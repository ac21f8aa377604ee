"""One tool of one upstream: its definition, its rule, and how a client is shown it.

A `Tool` is a copy from one listing. When the listing changes it stops being `fresh`, and a new one takes its place.
"""

from dataclasses import dataclass
from functools import cached_property

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Checkpoint
from mcp_durable.core.hints import UNSAID, Hints, selector
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import NO_RULE, EffectClass, Rule, RuleInDoubt, effect_class, over_pack
from mcp_durable.schemas import Sanitized
from mcp_durable.upstream.server import Upstream


def rule_of(settings: Settings, server: str, tool: str, hints: Hints = UNSAID, packed: Rule = NO_RULE) -> Rule:
    """With the defaults that the settings give every rule. `packed` is what a pack has for the tool."""
    rule = settings.rule_for(server, tool, hints)
    if rule.record is None and settings.record == "digests":
        rule = rule.model_copy(update={"record": "digests"})
    rule = over_pack(rule, packed)
    if fault := settings.fault:
        doubted = any(selector(pattern).matches(f"{server}/{tool}", hints) for pattern in fault.doubted)
        return RuleInDoubt.of(rule, fault.message, stops_reads=doubted)
    return rule


@dataclass(eq=False)
class Tool:
    upstream: Upstream
    name: str
    """At the upstream."""
    definition: JsonObject
    digest: str
    hints: Hints
    rule: Rule
    sanitized: Sanitized
    withheld: str | None
    """Why clients are not shown it, if they are not."""
    fresh: bool = False
    """Its upstream lists it just so, and has not said since that it changed."""
    checkpoint: Checkpoint | None = None
    """That of its latest call. The next is most often equal, and sharing it saves parsing the rule again."""

    @cached_property
    def entry(self) -> ServerEntry:
        return self.upstream.entry

    @cached_property
    def label(self) -> str:
        return f"{self.entry.name}/{self.name}"

    @cached_property
    def effect_class(self) -> EffectClass:
        return effect_class(self.definition, self.rule, trust_annotations=self.entry.trust_annotations)

    @cached_property
    def key_from(self) -> str | None:
        """A rule for all of a server's tools must not freeze its reads."""
        return None if self.effect_class is EffectClass.READ else self.rule.key_from

    @cached_property
    def written_rule(self) -> JsonObject:
        return self.rule.written()

    def listed(self, name: str) -> JsonObject:
        listed = {**(self.sanitized.tool or {}), "name": name}
        if self.rule.job:  # the call ends with a poll's result, which the start's schema does not describe
            listed.pop("outputSchema", None)
        required = listed["inputSchema"].get("required")
        if isinstance(required, list) and self.rule.idempotency_arg in required:  # we fill it
            rest = [each for each in required if each != self.rule.idempotency_arg]
            listed["inputSchema"] = {**listed["inputSchema"], "required": rest}
        return listed
