"""Whose resource a URI is, among the servers of a catalog: that of the server which gave it out first.

Another server's equal URI is shown with that server's name in it, and so needs no memory of ours. Asking the servers
for their listings is left to `methods.resources`.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

from mcp_durable.catalog.clients.setup import objects_in
from mcp_durable.core import jsontext, patterns, uris
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import Engine, View, Viewpoint

_MOST_REMEMBERED = 100_000
_SEVERAL = ""
"""In place of the server that gave a link."""


@dataclass
class _Listed:
    templates: dict[str, str] = field(default_factory=dict)
    """The server of each, by its pattern."""
    asked: bool = False
    """Its servers have been asked for their listings."""


class Ownership:
    def __init__(self, engine: Engine) -> None:
        self._directory = engine.directory
        self._owners: OrderedDict[str, str] = OrderedDict()
        """By a digest of the principal and the URI, the longest unused first."""
        self._listed: WeakKeyDictionary[View, _Listed] = WeakKeyDictionary()

    @property
    def matters(self) -> bool:
        return len(self._directory.catalog.servers) > 1

    def listed(self, at: Viewpoint) -> _Listed:
        """The pages that tools name count from the start, so that every worker gives each to the same server."""
        view = self._directory.view(at)
        if view not in self._listed:
            self._listed[view] = _Listed()
            for tool in view.tools.values():
                self.in_tool(at, tool.entry.name, tool.definition)
        return self._listed[view]

    def owners(self, at: Viewpoint, uri: str) -> list[str]:
        """The server that gave it out, or else those with a template for it."""
        templates = self.listed(at).templates
        if owner := self._remembered(_key(at, uri)) or self._remembered(_link_key(at, uri)):
            return [owner]
        as_pattern = uris.pattern_of(uri)  # a completion names a template
        return list(dict.fromkeys(each for pattern, each in templates.items() if patterns.matches(pattern, as_pattern)))

    def _remembered(self, key: str) -> str | None:
        if self._owners.get(key) not in self._directory.catalog.servers:
            return None
        self._owners.move_to_end(key)
        return self._owners[key]

    def _remember(self, key: str, server: str) -> None:
        self._owners[key] = server
        if len(self._owners) > _MOST_REMEMBERED:
            self._owners.popitem(last=False)

    def note_links(self, at: Viewpoint, server: str, result: JsonObject) -> None:
        """A link to the web is shown as it is. A client may still read it here, so who gave it is remembered."""
        blocks = objects_in(result.get("content"))
        blocks += [object_at(message, "content") for message in objects_in(result.get("messages"))]
        for uri in (str(block.get("uri")) for block in blocks if block.get("type") == "resource_link"):
            if uri.startswith(("https://", "http://")):
                key = _link_key(at, uri)
                self._remember(key, server if self._owners.get(key, server) == server else _SEVERAL)

    def shown(self, at: Viewpoint, server: str, uri: str) -> str:
        """For a URI that this server lists."""
        if not self.matters:
            return uri
        if uris.unqualified(uri):  # it would pass for one of ours
            return uris.qualified(server, uri)
        key = _key(at, uri)
        if self._remembered(key) is None:
            self._remember(key, server)
        return uri if self._owners[key] == server else uris.qualified(server, uri)

    def shown_link(self, at: Viewpoint, server: str, uri: str) -> str:
        """One that another server's template covers may be in a client's hands already."""
        owners = self.owners(at, uri) if self.matters else []
        return self.shown(at, server, uri) if owners[:1] in ([], [server]) else uris.qualified(server, uri)

    def shown_template(self, at: Viewpoint, server: str, template: str) -> str:
        owner = self.listed(at).templates.setdefault(uris.pattern_of(template), server)
        return template if owner == server else uris.qualified(server, template)

    def in_tool(self, at: Viewpoint, server: str, tool: JsonObject) -> JsonObject:
        return uris.in_meta(tool, partial(self.shown, at, server))


def _key(at: Viewpoint, uri: str) -> str:
    return jsontext.digest([at.principal, at.isolation, uri])


def _link_key(at: Viewpoint, uri: str) -> str:
    return f"link {_key(at, uri)}"
