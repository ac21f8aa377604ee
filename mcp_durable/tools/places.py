"""Where each server was last served. Its rules are those of that place, which may not be the reader's own."""

import msgspec

from mcp_durable.catalog.model import Catalog
from mcp_durable.core import jsontext
from mcp_durable.core.calls import Stored
from mcp_durable.journal import Tx

_FACTS = "places"


class Place(Stored, frozen=True):
    """Enough to load a workspace's settings again."""

    folder: str
    files: tuple[str, ...]
    wrapping: bool


def note(tx: Tx, catalog: Catalog) -> None:
    here = Place(str(catalog.workspace), tuple(map(str, catalog.named_files)), catalog.wrapping)
    known = last_served(tx)
    for entry in catalog.servers.values():
        if known.get(entry.identity) != here:
            tx.set_fact(f"{_FACTS}/{entry.identity}", jsontext.to_plain(here))


def last_served(tx: Tx) -> dict[str, Place]:
    """By the servers' identities."""
    return {identity: msgspec.convert(each, Place) for identity, each in tx.facts_under(_FACTS).items()}
