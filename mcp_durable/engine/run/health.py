"""What a workspace can say of its servers' health.

A process that dies is noticed at once. A remote server has no connection that ends with it, and is known only by what
came of the latest request. Nothing polls, so when a person asks, each remote server is sent one that does nothing.
"""

import asyncio

from mcp_durable.core.workers import ServerHealth
from mcp_durable.journal import Journal, Tx
from mcp_durable.tools import places, troubles
from mcp_durable.tools.directory import ToolDirectory
from mcp_durable.tools.troubles import Trouble
from mcp_durable.upstream.contract import Contact
from mcp_durable.upstream.server import Upstream

ASKED_OF_SERVERS = "servers"
"""In place of a tree, in a ping that asks a workspace to check its remote servers."""
CHECK_WAIT = 2.0
"""How long a server has to answer that."""


class Health:
    def __init__(self, directory: ToolDirectory, journal: Journal) -> None:
        self._directory = directory
        self._journal = journal
        self._noted: object = None

    def _latest_contacts(self) -> dict[str, tuple[Contact, Upstream]]:
        """By identity. Each principal has a connection of its own, and the latest word holds for them all."""
        heard = [(each.contact, each) for each in self._directory.pool.all() if each.contact]
        return {each.entry.identity: (contact, each) for contact, each in sorted(heard, key=lambda each: each[0].at)}

    def reports(self) -> list[ServerHealth]:
        contacts = self._latest_contacts()

        def report(upstream: Upstream) -> ServerHealth:
            entry = upstream.entry
            if upstream.contact is None:
                return ServerHealth(entry.name, upstream.up, upstream.problem, entry.identity)
            problem = contacts[entry.identity][0].problem
            return ServerHealth(entry.name, problem is None, problem, entry.identity, remote=True)

        return list(dict.fromkeys(map(report, self._directory.pool.all())))

    async def check(self) -> None:
        await asyncio.gather(*(upstream.check(CHECK_WAIT) for _, upstream in self._latest_contacts().values()))

    def leave_word(self) -> None:
        """For after this worker: where its servers are, and what is wrong with them.

        What a server wrote, which may quote a call, is left to its log.
        """
        catalog, reports = self._directory.catalog, self.reports()
        up = {each.identity for each in reports if each.up}
        causes = {each.entry.identity: each.why_down().message for each in self._directory.pool.all() if each.problem}
        down = {each.identity: each for each in reports if each.problem and each.identity not in up}
        found = [Trouble(at, each.name, causes.get(at) or each.problem or "") for at, each in down.items()]
        found += troubles.skipped_in(catalog)

        def note(tx: Tx) -> None:
            places.note(tx, catalog)
            troubles.note(tx, catalog, found, up)

        if (state := (found, up, [each.identity for each in catalog.servers.values()])) != self._noted:
            self._noted = state
            self._journal.write(note, locking=troubles.LOCK)
