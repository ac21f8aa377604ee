"""The line of calls that wait their turn: behind an envelope's `max_outstanding`, or behind an earlier undo.

`core.backpressure` says whose turn it is. This module reads the contenders for it, and wakes those that may go.
"""

from mcp_durable.core.backpressure import Contender, with_room
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import CallResumed
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.journal import Tx


def calls_ahead(tx: Tx, call: Call, chain: Chain) -> int | None:
    """`None` when it is the call's turn; otherwise how many others are already held in line."""
    if _waits_for_predecessor(tx, call):
        return 0
    limited = [each for each in chain if "max_outstanding" in each.budget]
    if not limited:
        return None
    top = limited[0].path
    contenders = {each.id: each for each in tx.calls.open_within(top)}
    contenders[call.id] = Contender(call.id, call.envelope_path, Phase.QUEUED, None)
    if call.id in _with_room(tx, top, list(contenders.values())):
        return None
    return sum(each.pause_reason == PauseReason.BACKPRESSURE for each in contenders.values())


def wake(tx: Tx, envelope_path: str) -> None:
    """Let go the calls of this principal whose turn has come."""
    root_path = f"/{envelope_path.split('/')[1]}/"
    contenders = tx.calls.open_within(root_path)
    allowed = _with_room(tx, root_path, contenders)
    for each in contenders:
        if each.id in allowed and each.pause_reason == PauseReason.BACKPRESSURE:
            call = tx.calls.get(each.id)
            if call and not _waits_for_predecessor(tx, call):
                tx.record(call, CallResumed(tx.now, by="proxy"))


def _with_room(tx: Tx, path: str, contenders: list[Contender]) -> set[str]:
    # Not the whole subtree, which has every run that there has been.
    ids = {envelope_id for each in contenders for envelope_id in ids_in(each.envelope_path)}
    subtree = [each for each in map(tx.envelopes.get, ids) if each and each.path.startswith(path)]
    limits = {each.id: each.budget["max_outstanding"] for each in subtree if "max_outstanding" in each.budget}
    delegated_by = {each.id: each.tool_call_id for each in subtree if each.tool_call_id}
    return with_room(contenders, limits, delegated_by)


def _waits_for_predecessor(tx: Tx, call: Call) -> bool:
    predecessor = tx.calls.get(call.after) if call.after else None
    return predecessor is not None and predecessor.open
