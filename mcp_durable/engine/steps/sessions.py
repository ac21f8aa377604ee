"""Storing an HTTP session, making a copy of it, and telling its other copies what they must know.

Each step is for one session. One that has ended meanwhile is left so: the step does nothing, and says that.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from mcp_durable.core import sessions
from mcp_durable.core.events import ConnectionEnded
from mcp_durable.core.sessions import Handshake, Letter, SessionState
from mcp_durable.journal import CopyRow, SessionRow, Tx

_MOST_UNREAD = 1000
_letter_numbers = itertools.count()


class Holder(NamedTuple):
    """A worker, and the session that it acts for."""

    key: str
    """The digest of the session's id."""
    worker: str
    """Empty when no worker ends it."""
    tree: str
    """What each step locks, so that it keeps its order with the calls of the session's caller."""


class Stored(NamedTuple):
    """A session as the journal has it."""

    row: SessionRow
    now: float
    subscriptions: set[str] | None
    """`None` if they are as the reader knows them."""


class NewCopy(NamedTuple):
    stored: Stored
    handshake: Handshake
    number: int
    has_others: bool


def begin(tx: Tx, holder: Holder, envelope_id: str, connection_id: str, handshake: Handshake) -> None:
    tx.sessions.insert(holder.key, holder.tree, envelope_id, connection_id, handshake, SessionState(holder.worker))
    tx.sessions.add_copy(holder.key, holder.worker, 0)


def look(tx: Tx, holder: Holder, subscription_changes: int) -> Stored | None:
    if (row := tx.sessions.get(holder.key, holder.worker)) is None:
        return None
    are_known = row.state.subscription_changes == subscription_changes
    return Stored(row, tx.now, None if are_known else tx.sessions.subscriptions(holder.key))


def copy(tx: Tx, holder: Holder, number: int | None) -> NewCopy | None:
    """`number` is that of a copy whose worker was taken for dead, and is not."""
    if (stored := look(tx, holder, 0)) is None:
        return None
    state, others = stored.row.state, _others(tx, holder)
    number = sessions.number_of_copy(state.copies) if number is None else number
    tx.sessions.store(holder.key, replace(state, copies=state.copies + 1))
    tx.sessions.add_copy(holder.key, holder.worker, number)
    if len(others) == 1:  # it has been the only one, and has had no need to look
        _post(tx, holder, others, Letter("changed"))
    return NewCopy(stored, tx.sessions.handshake(holder.key), number, bool(others))


def change(
    tx: Tx, holder: Holder, changed: Callable[[SessionState], SessionState], letter: Letter | None
) -> SessionState | None:
    if (row := tx.sessions.get(holder.key, holder.worker)) is None:
        return None
    tx.sessions.store(holder.key, state := changed(row.state))
    if letter:
        _post(tx, holder, _others(tx, holder), letter)
    return state


def subscribe(tx: Tx, holder: Holder, uri: str, *, wanted: bool) -> SessionState | None:
    def counted(state: SessionState) -> SessionState:
        return replace(state, subscription_changes=state.subscription_changes + 1)

    if (state := change(tx, holder, counted, Letter("changed"))) is None:
        return None
    if wanted:
        tx.sessions.subscribe(holder.key, uri)
    else:
        tx.sessions.unsubscribe(holder.key, uri)
    return state


def tell(tx: Tx, holder: Holder, letter: Letter) -> bool:
    """A reply goes to the copy that asked, what is for the client to the one with its stream, and the rest to all.

    Whether it went to any.
    """
    if (row := tx.sessions.get(holder.key, holder.worker)) is None:
        return False
    others = _others(tx, holder)
    if letter.kind == "replied":
        others = [each for each in others if each.number == sessions.copy_that_asked(letter.body["id"])]
    elif letter.kind == "emitted":
        others = [each for each in others if each.worker == row.state.listener]
    _post(tx, holder, others, letter)
    return bool(others)


def end(tx: Tx, holder: Holder, reason: str, envelope_id: str | None = None) -> bool:
    """With `envelope_id`, only if it is that caller's."""
    row = tx.sessions.get(holder.key, holder.worker)
    if row is None or envelope_id not in (None, row.envelope_id):
        return False
    _post(tx, holder, _others(tx, holder), Letter("ended", reason))
    client = tx.sessions.handshake(holder.key).client
    tx.append(row.connection_id, ConnectionEnded(tx.now, holder.worker or row.state.listener, reason, client))
    tx.sessions.delete(holder.key)
    return True


def drop_copy(tx: Tx, holder: Holder, last_reason: str | None) -> None:
    """With a `last_reason`, the session ends if that was its only copy."""
    tx.sessions.remove_copy(holder.key, holder.worker)
    if last_reason:
        end_if_unheld(tx, holder, last_reason)


def end_if_unheld(tx: Tx, holder: Holder, reason: str) -> None:
    if not tx.sessions.copies(holder.key):
        end(tx, holder, reason)


def _others(tx: Tx, holder: Holder) -> list[CopyRow]:
    return [each for each in tx.sessions.copies(holder.key) if each.worker != holder.worker]


def _post(tx: Tx, holder: Holder, copies: list[CopyRow], letter: Letter) -> None:
    """A worker that reads nothing, because it is frozen, is sent no more."""
    for each in copies:
        if each.unread < _MOST_UNREAD:
            letter_id = f"{holder.worker}/{next(_letter_numbers):016x}"
            tx.sessions.post(each.worker, letter_id, holder.key, holder.tree, letter)
