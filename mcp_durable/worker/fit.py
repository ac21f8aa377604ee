"""Whether a launcher fits into a worker that serves others already.

A worker has one journal, one tracing backend and one set of webhooks, and the libraries behind them read the process's
own environment. So launchers must agree on those. Everything else is a workspace's own.
"""

import os
from dataclasses import dataclass, field

from mcp_durable.catalog import forwarded
from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.settings import Telemetry, Webhook
from mcp_durable.evidence import telemetry
from mcp_durable.evidence.variables import Variables
from mcp_durable.journal import is_embedded
from mcp_durable.platform import environments
from mcp_durable.platform.descriptors import limit

_NAME_A_FILE = ("_CERTIFICATE", "_CLIENT_KEY", "PGPASSFILE", "PGSERVICEFILE", "PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT")
_DESCRIPTORS_OF_A_CLIENT, _DESCRIPTORS_OF_A_SERVER = 7, 5


@dataclass(frozen=True)
class Needs:
    """What a catalog needs of the whole process."""

    store: str | None = field(repr=False)
    telemetry: Telemetry | None
    webhooks: list[Webhook]
    receipts_key: str | None
    variables: dict[str, str] = field(repr=False)


def needs_of(catalog: Catalog) -> Needs:
    settings, environ, folder = catalog.settings, environments.by_key(catalog.environ), str(catalog.workspace)
    store = None if is_embedded(settings) or not settings.store else settings.store.get_secret_value()
    exports = telemetry.destination(settings.telemetry, Variables(environ)) is not None
    prefixes = ("PG",) * bool(store) + ("OTEL_",) * exports
    variables = {name: value for name, value in environ.items() if name.startswith(prefixes)}
    for name, value in variables.items():
        if name.endswith(_NAME_A_FILE) and value and value != "system":
            variables[name] = os.path.join(folder, value)
    if exports or settings.webhooks:
        variables |= forwarded.network_in(environ, folder)
    exported = settings.telemetry if exports else None
    return Needs(store, exported, list(settings.webhooks), settings.receipts_key, variables)


def descriptors_for(catalog: Catalog) -> int:
    return _DESCRIPTORS_OF_A_CLIENT + _DESCRIPTORS_OF_A_SERVER * len(catalog.servers)


def has_room_for(descriptors: int) -> bool:
    """The limit is not raised, since servers would inherit that."""
    most = limit()
    return most is None or descriptors <= most * 3 // 4
