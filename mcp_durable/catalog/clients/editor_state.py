"""The switches that VS Code and its forks keep in databases: one for the user, and one for each workspace."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from mcp_durable.catalog.clients.rules import NameRule, about_servers
from mcp_durable.catalog.clients.setup import matching
from mcp_durable.core.errors import ConfigError
from mcp_durable.platform import paths

_DATABASES = ("globalStorage/state.vscdb", "profiles/*/globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")


def switched_servers(user_folder: Path, keys: tuple[str, ...], server_id: str) -> Iterator[NameRule]:
    """`server_id` is a regex that finds a server's name in the values of these keys."""
    import sqlite3

    for path in matching(user_folder, *_DATABASES):
        try:
            with closing(sqlite3.connect(f"{paths.sqlite_address(path)}?mode=ro", uri=True)) as database:
                query = "SELECT CAST(value AS TEXT) FROM ItemTable WHERE key = ?"
                values = [value for key in keys for (value,) in database.execute(query, (key,))]
        except sqlite3.Error as error:
            raise ConfigError(f"{path} cannot be read: {error}.") from None
        yield from about_servers(path, re.findall(server_id, str(values)))
