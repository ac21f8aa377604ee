"""Adding a schedule, and firing it.

A firing is accepted in the very transaction that moves its schedule on to the next time. So each time fires once, among
any number of workers and whenever they are killed. From there on it is a call like any other.
"""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, jsontext, schedules, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.schedules import MOST_ARGUMENTS, MOST_SCHEDULES, Schedule, Standing
from mcp_durable.core.states import Phase
from mcp_durable.core.timing import Times, Timing
from mcp_durable.core.twins import Action, Arrival
from mcp_durable.core.units import iso
from mcp_durable.engine.steps.admit import accept
from mcp_durable.engine.steps.authorize import Draft
from mcp_durable.engine.steps.changes import cancel_call
from mcp_durable.engine.steps.recover import recover_dead_workers
from mcp_durable.journal import Tx


class Firing(NamedTuple):
    draft: Draft
    """With the tool and its rule as they are now."""
    fault: str | None
    """Why no call can be made of it, if none can."""


def require_room(tx: Tx, name: str, arguments: JsonObject) -> None:
    if tx.schedules.get(name):
        why = f"There is a schedule named {name} already. Choose another name, or remove that one first."
        raise Refusal(why, code="name_taken")
    if tx.schedules.count() >= MOST_SCHEDULES:
        raise Refusal(f"The journal has {MOST_SCHEDULES} schedules, which is the limit.", code="too_many")
    if (size := len(jsontext.encode(arguments))) > MOST_ARGUMENTS:
        raise Refusal(f"The arguments are {size} bytes; a schedule's limit is {MOST_ARGUMENTS}.", code="too_large")


def add(
    tx: Tx, name: str, pattern: Call, arguments: JsonObject, timing: Timing, catch_up: float, chain: Chain
) -> Schedule:
    tx.lock_everything()  # for its name
    require_room(tx, name, arguments)
    if why := envelopes.out_of_scope(chain, pattern.label, arguments):
        raise Refusal(f"Nothing was scheduled: {why}.", code="forbidden")
    call = replace(pattern, created_at=tx.now, checkpoint=replace(pattern.checkpoint, epoch=chain[-1].epoch))
    return tx.schedules.put(schedules.new(name, call, arguments, timing, catch_up, tx.now, tx.clock.skew))


def as_it_stands(tx: Tx, schedule: Schedule) -> Schedule:
    """What has become of its envelopes is stored only when it is next due."""
    return schedules.under(schedule, tx.envelopes.chain(schedule.call.envelope_path), tx.now)


def last_firing(tx: Tx, schedule: Schedule) -> Call | None:
    """Or the call that runs in its place. `None` also once it has been pruned."""
    call = tx.calls.get(schedule.last_call) if schedule.last_call else None
    while call and call.successor:
        call = tx.calls.get(call.successor)
    return call


def _require(schedule: Schedule, standing: Standing, action: str) -> None:
    if schedule.standing is not standing:
        stands = f"{schedule.standing} ({schedule.reason})" if schedule.reason else schedule.standing
        raise Refusal(f"Schedule {schedule.name} is {stands}, so it cannot be {action}.", code="moved_on")


def pause(tx: Tx, schedule: Schedule, by: str) -> Schedule:
    _require(schedule, Standing.ACTIVE, "paused")
    return tx.schedules.put(schedules.stopped(schedule, Standing.PAUSED, f"{by} paused it"))


def resume(tx: Tx, schedule: Schedule) -> Schedule:
    _require(schedule, Standing.PAUSED, "resumed")
    epoch = tx.envelopes.chain(schedule.call.envelope_path)[-1].epoch
    return tx.schedules.put(schedules.resumed(schedule, epoch, tx.now, tx.clock.skew))


def remove(tx: Tx, schedule: Schedule, by: str) -> Call | None:
    """A firing that has not been sent goes with it, and is returned."""
    tx.schedules.delete(schedule)
    last = last_firing(tx, schedule)
    if last and last.phase is Phase.QUEUED and not last.attempts:
        return cancel_call(tx, last, by=by, reason=f"its schedule {schedule.name} was removed")
    return None


def fire(tx: Tx, known: Schedule, firing: Firing, settings: Settings) -> None:
    """Nothing happens if another worker was quicker."""
    found = tx.schedules.get(known.name)
    if found is None or (found.call.id, found.version) != (known.call.id, known.version):
        return
    schedule, at = as_it_stands(tx, found), None
    if schedule.standing is Standing.ACTIVE:
        schedule, at = schedules.turn(schedule, tx.now, tx.clock.skew)
    if at is not None:
        schedule = _fire_or_skip(tx, schedule, at, firing, settings)
    tx.schedules.put(schedule)


def _fire_or_skip(tx: Tx, schedule: Schedule, at: float, firing: Firing, settings: Settings) -> Schedule:
    draft, last = firing.draft, last_firing(tx, schedule)
    pattern = _following(schedule.call, draft.call, last)
    call = replace(draft.call, checkpoint=replace(draft.call.checkpoint, entry=pattern.checkpoint.entry))
    if call.key is None:
        call.written_key = f"schedule/{schedule.name}/{iso(at)}"
        call.key = twins.key_digest(call.envelope_id, [pattern.id, str(schedule.version), iso(at)], tx.key)
    draft = replace(draft, call=call)
    if why := firing.fault or (last and schedules.overlap(last)) or _repeats(tx, draft, settings):
        return schedules.skipping(schedule, Times(at, at, 1), why)
    accept(tx, draft, tx.envelopes.chain(call.envelope_path), settings)
    return replace(schedule, call=pattern, fired=schedule.fired + 1, last_at=at, last_call=call.id)


def _following(pattern: Call, now: Call, last: Call | None) -> Call:
    """It follows its tool. It follows its server to another target only where a person has resumed a firing there."""
    entry, credential = pattern.checkpoint.entry, pattern.credential
    if last and last.checkpoint.entry != entry:
        entry, credential = last.checkpoint.entry, last.credential
    checkpoint = replace(now.checkpoint, entry=entry, written_rule={})
    return replace(pattern, checkpoint=checkpoint, credential=credential, effect_class=now.effect_class)


def _repeats(tx: Tx, draft: Draft, settings: Settings) -> str | None:
    """Why it is not a new call, by what holds for any call that nobody waits for."""
    call, target = draft.call, draft.tool.target
    assert call.key
    assert target
    if first := tx.calls.keyed(call.key):
        return f"call {first.id} has the key that its rule's key_from gives it"
    find = partial(tx.calls.twins, call.twin, run_id=call.run_id)
    if (found := find()) and recover_dead_workers(tx):
        found = find()
    since = tx.clock.ago(tx.now, settings.twin_window)
    found = [twin for twin in found if twins.concerns(twin, call.run_id) and twins.in_window(twin, since)]
    arrival = Arrival(tx.now, call.envelope_path, target, settings.replay_window, None, {}, detached=True)
    action, twin = twins.decide(found, replace(arrival, dedupe=call.rule.dedupe, is_read=call.is_read))
    if twin is None:
        return None
    other = f"the identical call {twin.id}" if twin.within(call.envelope_path) else "another agent's identical call"
    if action is Action.BLOCK:
        return f"nobody has said whether {other} took effect"
    return f'its rule has "dedupe": "always", and it would repeat {other}'
