"""Which servers each set of roles has anything of. A request asks several times, and a large catalog makes it slow."""

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.rights import Rights

_MOST_REMEMBERED = 1024


class Reach:
    def __init__(self) -> None:
        self._catalog: Catalog | None = None
        self._servers: dict[object, tuple[str, ...]] = {}

    def servers(self, rights: Rights, catalog: Catalog) -> tuple[str, ...]:
        if catalog is not self._catalog or len(self._servers) > _MOST_REMEMBERED:
            self._catalog, self._servers = catalog, {}
        if (key := (len(rights.chain), *map(tuple, rights.role_sets))) not in self._servers:
            self._servers[key] = rights.servers_among(catalog.servers)
        return self._servers[key]
