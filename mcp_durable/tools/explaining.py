"""The rule in force for a tool, by its configuration keys, and where each part of it came from."""

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.hints import Hints, selector
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import NO_RULE, effect_class
from mcp_durable.tools.rulebook import Rulebook
from mcp_durable.tools.server_tools import by_name


def _source(kind: str, words: str, **where: str | None) -> JsonObject:
    return {"from": kind, "pack": None, "file": None, "pattern": None, **where, "words": words}


def _written_keys(rulebook: Rulebook, name: str, hints: Hints) -> dict[str, JsonObject]:
    """The source of each key that the user's rules give: the last rule that has it."""
    sources: dict[str, JsonObject] = {}
    for file, pattern, keys in rulebook.settings.written_rules:
        if selector(pattern).matches(f"{rulebook.server}/{name}", hints):
            sources |= dict.fromkeys(keys, _source("file", f'"{pattern}" in {file}', file=file, pattern=pattern))
    return sources


def _effect_source(rulebook: Rulebook, definition: JsonObject) -> JsonObject:
    if not rulebook.trusted:
        return _source("default", "the default, since its server has trust_annotations off")
    if object_at(definition, "annotations").keys() & {"readOnlyHint", "idempotentHint"}:
        return _source("hints", "the tool's hints")
    return _source("default", "the default, for a tool with no hints")


def _about_pack(rulebook: Rulebook, name: str) -> str | None:
    """Why a pack that a person may expect says nothing."""
    if (pack := rulebook.known_as) is None:
        return None
    if not rulebook.trusted:
        return f"The {pack} pack is not used, since this server has trust_annotations off."
    if rulebook.pack is None:
        return f"The {pack} pack is turned off (durable.packs)."
    if rulebook.packed(name, rulebook.listed(name)) is NO_RULE:
        return f"The {pack} pack does not know this tool, or not with these arguments."
    return None


def explain(rulebook: Rulebook, name: str, *, server_pins: bool = False) -> JsonObject:
    """Keys that are at their default are left out, but for `effect`. `server_pins`: its entry has `pin`."""
    definition, pack = rulebook.listed(name), rulebook.pack
    hints, rule = rulebook.judge(name, definition)
    keys, written = rule.written(), _written_keys(rulebook, name, hints)
    sources = {key: written.get(key) or _source("pack", f"the {pack} pack", pack=pack) for key in keys}
    if rule.record and "record" not in written:
        sources["record"] = _source("setting", "durable.record")
    if rule.pin is None and (rulebook.settings.pin or server_pins):
        keys["pin"], sources["pin"] = True, _source("setting", "its server's entry" if server_pins else "durable.pin")
    if rule.effect is None:
        sources["effect"] = _effect_source(rulebook, definition)
    effect = str(effect_class(definition, rule, trust_annotations=rulebook.trusted))
    keys = {"effect": effect} | keys | {"effect": effect}
    # Where trust has lapsed, the stricter of two rules can have keys that neither wrote, at their defaults.
    stated = (
        written.keys() | rulebook.packed(name, definition).model_fields_set | {"effect", "record", "pin", "no_undo"}
    )
    keys = {key: value for key, value in keys.items() if key in stated}
    if keys.get("approval") == {}:
        keys["approval"] = True
    return {
        "server": rulebook.server,
        "tool": name,
        "pack": pack,
        "hints": list(hints),
        "effect": effect,
        "rule": keys,
        "sources": {key: sources[key] for key in keys},
        "notes": list(filter(None, [_about_pack(rulebook, name)])),
    }


def stored_rulebook(settings: Settings, server: str, listing: JsonObject) -> Rulebook:
    """From the copy of a listing that the journal keeps, so no server is started."""
    definitions = {name: each.tool for name, each in by_name(listing.get("tools", [])).items()}
    info, trusted = object_at(listing, "peer", "info"), listing.get("trust_annotations", True)
    return Rulebook(settings, server, info, lambda name: definitions.get(name, {}), trusted=trusted)


def rules_in_force(settings: Settings, server: str, listing: JsonObject) -> list[JsonObject]:
    """`explain` for each tool of a stored listing, the hidden included."""
    rulebook = stored_rulebook(settings, server, listing)
    return [explain(rulebook, name) for name in sorted(by_name(listing.get("tools", [])))]
