"""The line of calls that wait their turn: behind an envelope's or a role's `max_outstanding`, or an earlier undo.

`core.backpressure` says whose turn it is. This module reads the contenders for it, and wakes those that may go.
"""

from mcp_durable.core.backpressure import Contender, with_room
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.events import CallResumed
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.states import PauseReason, Phase, State
from mcp_durable.journal import CallFilter, Tx

_ROLE = "role {}"
"""Its name among the limits, where the others are envelopes' ids."""


def calls_ahead(tx: Tx, call: Call, chain: Chain) -> int | None:
    """`None` when it is the call's turn; otherwise how many others are already held in line."""
    if _waits_for_predecessor(tx, call):
        return 0
    if (top := outermost_limit(call, chain)) is None:
        return None
    contenders = {each.id: each for each in _contenders(tx, top, chain[0])}
    contenders[call.id] = Contender(call.id, call.envelope_path, Phase.QUEUED, None, _ROLE.format(call.paid_by or ""))
    if call.id in _with_room(tx, top, list(contenders.values()), chain[0]):
        return None
    return sum(each.pause_reason == PauseReason.BACKPRESSURE for each in contenders.values())


def outermost_limit(call: Call, chain: Chain) -> str | None:
    """The path of the subtree whose calls it takes turns with, if any."""
    if call.paid_by and _ROLE.format(call.paid_by) in _role_limits(chain[0]):
        return chain[0].path
    return next((each.path for each in chain if "max_outstanding" in each.budget), None)


def wake(tx: Tx, envelope_path: str) -> None:
    """Let go the calls of this principal whose turn has come."""
    if (root := tx.envelopes.get(ids_in(envelope_path)[0])) is None:
        return
    contenders = _contenders(tx, root.path, root)
    allowed = _with_room(tx, root.path, contenders, root)
    for each in contenders:
        if each.id in allowed and each.pause_reason == PauseReason.BACKPRESSURE:
            call = tx.calls.get(each.id)
            if call and not _waits_for_predecessor(tx, call):
                tx.record(call, CallResumed(tx.now, by="proxy"))


def _role_limits(root: Envelope) -> dict[str, int]:
    budgets = {_ROLE.format(name): each.budget for name, each in root.allowances.items()}
    return {name: budget["max_outstanding"] for name, budget in budgets.items() if "max_outstanding" in budget}


def _contenders(tx: Tx, path: str, root: Envelope) -> list[Contender]:
    """Oldest first. Only a call's whole record says which role pays for it."""
    if not _role_limits(root):
        return tx.calls.open_within(path)
    calls = reversed(tx.calls.find(CallFilter(states=[State.HELD, State.RUNNING], within=path)))
    return [
        Contender(each.id, each.envelope_path, each.phase, each.pause_reason, _ROLE.format(each.paid_by or ""))
        for each in calls
    ]


def _with_room(tx: Tx, path: str, contenders: list[Contender], root: Envelope) -> set[str]:
    # Not the whole subtree, which has every run that there has been.
    ids = {envelope_id for each in contenders for envelope_id in ids_in(each.envelope_path)}
    subtree = [each for each in map(tx.envelopes.get, ids) if each and each.path.startswith(path)]
    limits = {each.id: each.budget["max_outstanding"] for each in subtree if "max_outstanding" in each.budget}
    delegated_by = {each.id: each.tool_call_id for each in subtree if each.tool_call_id}
    return with_room(contenders, limits | _role_limits(root), delegated_by)


def _waits_for_predecessor(tx: Tx, call: Call) -> bool:
    predecessor = tx.calls.get(call.after) if call.after else None
    return predecessor is not None and predecessor.open
