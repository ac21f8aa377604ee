"""Rules that come with the product, for servers that it knows. Each module here is one pack.

A pack is chosen by the name that a server gives itself, which any server could. So it holds nothing that a server
could not have had by its annotations, it only ever calls that same server, and it is not used where annotations are
not trusted. No pack asks for an approval.
"""

from importlib import import_module

from mcp_durable.catalog.packs.pack import Pack
from mcp_durable.core.captures import NoUndo, Recipe
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import PackName

_BY_SERVER_NAME: dict[str, PackName] = {
    "secure-filesystem-server": "filesystem",
    "mcp-git": "git",
    "memory-server": "memory",
}


def name_for(server_info: JsonObject) -> PackName | None:
    name = server_info.get("name")
    return _BY_SERVER_NAME.get(name) if isinstance(name, str) else None


def named(name: PackName) -> Pack:
    pack: Pack = import_module(f"{__name__}.{name}").PACK
    return pack


def recipe(pack: PackName, tool: str) -> Recipe:
    """Raises `NoUndo`, since a user's rule can name a pack for any tool."""
    if (write := named(pack).writes.get(tool)) is None or write.recipe is None:
        raise NoUndo(f"the {pack} pack captures nothing for this tool")
    return write.recipe
