"""Which webhook receivers a worker posts to: those that any of its workspaces names, as their catalogs now stand.

A call carries the marks of its own catalog's URLs, so no receiver hears of another workspace's calls. Where two name
one URL, the latest to change gives its secret and its events.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mcp_durable.catalog.settings import Webhook
from mcp_durable.evidence.chores import Chore
from mcp_durable.journal import Journal

if TYPE_CHECKING:
    from mcp_durable.evidence.webhooks import Receiver


class _Named(NamedTuple):
    hooks: Sequence[Webhook]
    environ: Mapping[str, str]


def check(hooks: Sequence[Webhook]) -> None:
    """Raises `ConfigError` for a URL or a secret that cannot be used."""
    if hooks:
        from mcp_durable.evidence import webhooks

        webhooks.grouped(hooks)


class Receivers:
    def __init__(self, journal: Journal, worker_id: str, on_due: Callable[[], None]) -> None:
        self.chores: list[Chore] = []
        self.entries: dict[str, int] = {}
        """By the name of each one's outbox: its place in `durable.webhooks`."""
        self._journal = journal
        self._worker_id = worker_id
        self._on_due = on_due
        self._named: dict[str, _Named] = {}
        """By workspace, the latest to change last."""
        self._made: dict[tuple[str, bool], tuple[Receiver, Chore]] = {}

    def use(self, workspace: str, hooks: Sequence[Webhook], environ: Mapping[str, str]) -> None:
        """Before that workspace accepts a call under them."""
        self._named.pop(workspace, None)
        self._named[workspace] = _Named(hooks, environ)
        if not (hooks or self._made):
            return
        from mcp_durable.evidence.webhooks import Receiver, grouped

        wanted = {key: (group, named) for named in self._named.values() for key, group in grouped(named.hooks).items()}
        self.chores, self.entries = [], {}
        for key, (group, named) in wanted.items():
            if key not in self._made:
                receiver = Receiver(self._journal, group, self._worker_id, named.environ)
                self._made[key] = receiver, Chore("Webhooks", receiver.send, self._on_due)
            receiver, chore = self._made[key]
            receiver.hooks = group
            self.chores.append(chore)
            self.entries[receiver.name] = named.hooks.index(group[0][0])
        self._on_due()

    def leave(self, workspace: str) -> None:
        """Its receivers stay until the next change, so that its last notices are sent."""
        self._named.pop(workspace, None)

    async def close(self) -> None:
        for receiver, _ in self._made.values():
            await receiver.close()
