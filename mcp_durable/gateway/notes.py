"""Putting a note of ours into a tool's result, where this client's model will see it.

A note is one last text block. Some clients show their model nothing but `structuredContent` where there is any. For
them it goes in there too, under a key of its own, unless the tool's `outputSchema` might refuse that key. Then it
goes in a link, for a client that still shows those.
"""

from enum import Enum, auto

from mcp_durable.core import uris
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.notices import MARK
from mcp_durable.core.profiles import Profile
from mcp_durable.gateway import results

KEY = "mcp-durable"

# Keywords that say nothing of a key that `properties` does not name.
_OPEN_TO_ANY_KEY = frozenset(
    {"type", "properties", "required", "title", "description", "default", "examples", "definitions"}
    | {"$schema", "$id", "$defs", "$comment"}
)


class Place(Enum):
    """Where a model sees a note."""

    TEXT = auto()
    STRUCTURED = auto()
    LINK = auto()


def _takes_our_key(schema: JsonObject | None) -> bool:
    if schema is None:
        return True
    if KEY in schema.get("properties", ()):
        return False
    others = {name: value for name, value in schema.items() if not (name in _OPEN_TO_ANY_KEY or name.startswith("x-"))}
    return others in ({}, {"additionalProperties": True}, {"additionalProperties": {}})


def place_in(result: JsonObject, profile: Profile, schema: JsonObject | None) -> Place | None:
    """`None` if this client's model would see no note in this result."""
    structured = result.get("structuredContent")
    if structured is None or not profile.shows_only_structured:
        return Place.TEXT
    if isinstance(structured, dict) and _takes_our_key(schema):
        return Place.STRUCTURED
    return Place.LINK if profile.shows_links else None


def with_note(result: JsonObject, words: str, place: Place | None = None) -> JsonObject:
    """It is a text block in any case."""
    noted = {**result, "content": [*results.blocks(result), results.text(words)]}
    if place is Place.STRUCTURED:
        structured, words = result["structuredContent"], words.removeprefix(f"{MARK} ")
        earlier = structured.get(KEY)  # our own note, or that of a proxy behind us
        noted["structuredContent"] = {**structured, KEY: words if earlier is None else f"{earlier} {words}"}
    elif place is Place.LINK:
        noted["content"].insert(-1, {"type": "resource_link", "uri": uris.NOTE, "name": words})
    return noted
