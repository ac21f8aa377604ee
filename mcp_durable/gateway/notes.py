"""Putting a note of ours into a tool's result, where this client's model will see it.

A note is one last text block. Some clients show their model nothing but `structuredContent` where there is any. For
them it goes in there too, under a key of its own, unless the tool's `outputSchema` might refuse that key. Then it
goes in a link, for a client that still shows those.
"""

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.notices import MARK
from mcp_durable.core.profiles import Profile

KEY = "mcp-durable"

# Keywords that say nothing of a key that `properties` does not name.
_OPEN_TO_ANY_KEY = frozenset(
    {"type", "properties", "required", "title", "description", "default", "examples", "definitions"}
    | {"$schema", "$id", "$defs", "$comment"}
)


def takes_our_key(schema: JsonObject | None) -> bool:
    if schema is None:
        return True
    if KEY in schema.get("properties", ()):
        return False
    others = {name: value for name, value in schema.items() if not (name in _OPEN_TO_ANY_KEY or name.startswith("x-"))}
    return others in ({}, {"additionalProperties": True}, {"additionalProperties": {}})


def would_be_seen(result: JsonObject, profile: Profile, schema: JsonObject | None) -> bool:
    structured = result.get("structuredContent")
    if structured is None or not profile.shows_only_structured:
        return True
    return profile.shows_links or (isinstance(structured, dict) and takes_our_key(schema))


def with_text(result: JsonObject, words: str) -> JsonObject:
    """For a note that no model needs to see."""
    blocks = content if isinstance(content := result.get("content"), list) else []
    return {**result, "content": [*blocks, {"type": "text", "text": words}]}


def with_note(result: JsonObject, words: str, profile: Profile, schema: JsonObject | None) -> JsonObject:
    noted = with_text(result, words)
    structured = result.get("structuredContent")
    if structured is None or not profile.shows_only_structured:
        return noted
    if isinstance(structured, dict) and takes_our_key(schema):
        earlier = structured.get(KEY)  # our own note, or that of a proxy behind us
        words = words.removeprefix(f"{MARK} ")
        noted["structuredContent"] = {**structured, KEY: words if earlier is None else f"{earlier} {words}"}
    elif profile.shows_links:
        noted["content"].insert(-1, {"type": "resource_link", "uri": "mcp-durable:note", "name": words})
    return noted
