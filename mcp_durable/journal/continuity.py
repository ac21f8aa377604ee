"""Holding the journal against its witness, and making it safe to use if it may have missed something.

`verify` runs inside a write, ahead of its work, until one such write has been committed. So nothing is ever decided
from a journal that has not been verified. What counts as a gap, and what it does to a call, is in `core.continuity`.
"""

import logging
import secrets

import msgspec
from msgspec.structs import replace

from mcp_durable.core import continuity, jsontext, schedules
from mcp_durable.core.calls import Call
from mcp_durable.core.continuity import Cause, Gap, Sighting
from mcp_durable.core.envelopes import Standing
from mcp_durable.core.events import EnvelopeEnded, EnvelopePaused
from mcp_durable.core.states import State
from mcp_durable.journal import history
from mcp_durable.journal.filters import CallFilter
from mcp_durable.journal.store import REPLACED, JournalError, Witness
from mcp_durable.journal.transaction import Tx

logger = logging.getLogger(__name__)

KEY = "digest_key"
PLACE = "continuity/place"
BACKED_UP_AT = "continuity/backed_up_at"
"""A backup has this fact, and a journal in use never does."""
MOVED = "continuity/moved"
"""Seals a journal that `migrate` has copied, or is copying."""
HALF_MOVED = "journal_half_moved"
_GAP = "continuity/gap"


def standing_gap(tx: Tx) -> Gap | None:
    if (stored := tx.fact(_GAP)) is None:
        return None
    gap = msgspec.convert(stored, Gap)
    unsettled = any(call.doubted for call in tx.calls.find(CallFilter(states=[State.UNKNOWN]), 100))
    return gap if continuity.still_matters(gap, tx.now, unsettled) else None


def is_verified(tx: Tx, witness: Witness) -> bool:
    """From a snapshot. A commit at the same moment may make it say no, and never yes, by mistake."""
    _refuse_moved(tx)
    place, said = tx.fact(PLACE), witness.testify(tx.sql)
    return place is not None and continuity.cause(place, history.highest(tx.sql), said) is None


def verify(tx: Tx, witness: Witness, *, restored: bool = False) -> None:
    """`restored`: a person says that it was put back, which no witness may be able to tell."""
    if restored:
        tx.drop_fact(MOVED)
    _refuse_moved(tx)
    place, reached, said = tx.fact(PLACE), history.highest(tx.sql), witness.testify(tx.sql)
    cause = continuity.cause(place, reached, said)
    key = tx.fact(KEY) or said.key or tx.key.hex() or secrets.token_hex(32)
    if tx.key and tx.key.hex() != key:
        raise JournalError(
            "The journal is not the one that this server began with. The user must restart it.", code=REPLACED
        )
    if place is not None and cause is None and not restored:
        return
    tx.lock_everything()
    tx.set_fact(KEY, key)
    if restored or tx.fact(BACKED_UP_AT):
        cause = Cause.RESTORED
    if cause:
        lost = witness.sightings(after=reached) if key == said.key else []
        history.skip_to(tx.sql, max(reached, said.reached))  # the outboxes have told others of those numbers
        _bridge(tx, cause, lost)
    tx.set_fact(PLACE, witness.begin(tx.sql, key))


def _refuse_moved(tx: Tx) -> None:
    if not (moved := tx.fact(MOVED)):
        return
    stands, advice, code = "was moved", "Set durable.store to that database.", "journal_moved"
    if not moved["done"]:
        stands, advice, code = "was being moved", "Run `mcp-durable migrate` again, to finish that.", HALF_MOVED
    raise JournalError(
        f"This home's journal {stands} to {moved['to']}, and is sealed so that no call is sent from both. {advice}",
        code=code,
    )


def _bridge(tx: Tx, cause: Cause, lost: list[Sighting]) -> None:
    since = tx.fact(BACKED_UP_AT) or history.latest_moment(tx.sql)
    _disown_workers(tx)
    unsettled = tx.calls.find(CallFilter(states=[State.HELD, State.RUNNING, State.UNKNOWN]))
    for call in reversed(unsettled):
        if doubted := continuity.doubted(call, tx.now, cause):
            tx.record(call, doubted)
            _end_delegation(tx, call)
    recalled = _recall(tx, lost, cause)
    unknown = sum(call.uncertain for call in tx.changed.values())
    delegated = [each for each in tx.envelopes.subtree() if each.token_digest and each.standing is Standing.ACTIVE]
    for each in delegated:  # what it has missed may be a cancel
        tx.envelopes.update(replace(each, standing=Standing.PAUSED))
        tx.append(each.id, EnvelopePaused(tx.now, each.epoch, by="proxy"))
    active = [each for each in tx.schedules.all() if each.due_at is not None]
    for schedule in active:  # it may have missed a firing, or its removal
        tx.schedules.put(schedules.stopped(schedule, schedules.Standing.PAUSED, continuity.WHAT_HAPPENED[cause]))
    gap = Gap(cause, tx.now, since, unknown, recalled, len(delegated), len(active))
    tx.set_fact(_GAP, jsontext.to_plain(gap))
    tx.drop_fact(BACKED_UP_AT)
    logger.warning("%s", continuity.words(gap))


def _disown_workers(tx: Tx) -> None:
    """They may live on beside the original, so recovering them here must leave their home alone."""
    for worker in tx.workers.all():
        if not worker.alive:
            tx.workers.describe(worker.id, replace(worker.record, home=None))


def _end_delegation(tx: Tx, call: Call) -> None:
    child = tx.envelopes.get(call.child_envelope) if call.child_envelope else None
    for each in tx.envelopes.subtree(child.path) if child else ():
        if each.ended_at is None:
            tx.envelopes.update(replace(each, standing=Standing.ENDED, ended_at=tx.now))
            tx.append(each.id, EnvelopeEnded(tx.now, each.epoch, reason="the call that delegated is unknown"))


def _recall(tx: Tx, lost: list[Sighting], cause: Cause) -> int:
    """Returns how many calls it recorded."""
    sent = {each.call_id: each.call for each in lost if each.call}
    last = {each.call_id: each for each in lost}
    count = 0
    for call in sent.values():
        if call.key and tx.calls.keyed(call.key):  # the call that has the key stops its retries
            call = replace(call, key=None)
        if not tx.calls.get(call.id) and (events := continuity.recalled(call, last[call.id], cause)):
            tx.record(call, *events)
            count += 1
    return count
