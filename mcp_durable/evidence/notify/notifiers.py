"""The places where a person is told, and what the journal keeps of each.

A call carries the marks of its own catalog's notifiers, so none hears of another workspace's calls, or of calls from
before it was set. A URL holds secrets. The journal has only its mark, and people see only its name.
"""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.attention import NotifierState
from mcp_durable.journal import Tx
from mcp_durable.platform import desktop, environments
from mcp_durable.platform.files import user_name

DESKTOP = "desktop"
OFF_SWITCH = os.path.join(".config", "mcp-durable", "no-desktop-notices")
"""A file under the user's own folder. Unlike a variable it outlasts any editor, and it holds for every catalog."""


@dataclass(frozen=True)
class Notifier:
    mark: str
    name: str
    """Such as `notify[0] (slack)`. Even a URL's host may be a token."""
    address: str = field(repr=False)
    """An Apprise URL, or where the desktop is."""

    @property
    def is_desktop(self) -> bool:
        return self.name == DESKTOP

    @property
    def lock(self) -> str:
        """What a write locks to change its state, and the name under which that is kept."""
        return f"notifier/{self.mark}"

    def state(self, tx: Tx) -> NotifierState:
        return msgspec.convert(tx.fact(self.lock) or {}, NotifierState)

    def store(self, tx: Tx, state: NotifierState) -> None:
        tx.set_fact(self.lock, jsontext.to_plain(state))

    def ready_in(self, tx: Tx, state: NotifierState) -> float | None:
        """How long until it has a notice that it may send."""
        due_in = tx.owed_notices.due_in(self.mark)
        return None if due_in is None else max(due_in, state.pause(tx.now))


def desktop_switch(settings: Settings, environ: Mapping[str, str]) -> str | None:
    """What has switched desktop notices off, if anything has."""
    if not settings.desktop_notices:
        return "durable.desktop_notices"
    switch = os.path.join(environments.user_home(environ), OFF_SWITCH)
    return switch if os.path.exists(switch) else None


def of(settings: Settings, environ: Mapping[str, str], key: bytes) -> list[Notifier]:
    """`key` is the journal's."""

    def mark(*about: str) -> str:
        return jsontext.digest(list(about), key)[:16]

    found: dict[str, Notifier] = {}
    if not desktop_switch(settings, environ) and (place := desktop.find(environ)):
        found[DESKTOP] = Notifier(mark(DESKTOP, user_name(), socket.gethostname()), DESKTOP, place)
    for index, secret in enumerate(settings.notify):
        url = secret.get_secret_value()
        found.setdefault(url, Notifier(mark(url), f"notify[{index}] ({url.partition(':')[0].lower()})", url))
    return list(found.values())
