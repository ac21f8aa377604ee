"""Runs, their attempts and tool-call ids: how a caller says that it is doing a step again.

A run is a child envelope with a name, and has just the authority of its parent. An attempt is the run begun anew from
its start. Finding the earlier call that an id or an attempt points to is left to `engine.steps.by_step`.
"""

from mcp_durable.core import jsontext, twins
from mcp_durable.core.calls import RUN_PREFIX, Call, Subtrees
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.targets import Target
from mcp_durable.core.twins import Action


def envelope_id(parent: Envelope, name: str) -> str:
    """The same in every process, and after a restore, so a restarted agent needs to keep nothing but the name."""
    return RUN_PREFIX + jsontext.digest([parent.id, name])[:24]


def path_under(parent: Envelope, name: str | None) -> str:
    return f"{parent.path}{envelope_id(parent, name)}/" if name else parent.path


def envelope(parent: Envelope, name: str, now: float) -> Envelope:
    return Envelope(
        id=envelope_id(parent, name),
        path=path_under(parent, name),
        principal=parent.principal,
        delegator=parent.delegatee,
        delegatee=name,
        created_at=now,
        scope=parent.scope,
        isolation=parent.isolation,
        trace=parent.trace,
        run=name,
        epoch=parent.epoch,
        roles=parent.roles if parent.parent_id else (),
    )


def trace_id(parent: Envelope, name: str, secret: bytes) -> str:
    """For the calls that bring no trace of their own."""
    return jsontext.digest(["trace", parent.id, name], secret)[:32]


def has_outcome(call: Call) -> bool:
    """It has an answer or an effect, or may get one. Otherwise nothing is repeated by making it anew."""
    took_effect = call.effect in (Effect.APPLIED, Effect.COMPENSATED)
    return call.open or call.answered or took_effect or twins.blocks(call)


def keeps_its_id(call: Call, caller: str) -> bool:
    """A step that someone else has stopped stays stopped, however often its agent is resumed.

    One that was told to try again later is made anew when it does.
    """
    if (call.is_read and call.purged) or call.retry_at:
        return False
    stopped = call.phase is Phase.DENIED or (call.cancel is not None and call.cancel.by != caller)
    return has_outcome(call) or (stopped and not call.attempts)


def keeps_its_place(call: Call) -> bool:
    """Whether an equal write of its run can be this one again. A write that was undone is made anew."""
    return has_outcome(call) and call.effect is not Effect.COMPENSATED


def comes_before(twin: Call, recorded: Call) -> bool:
    return twin.run_id == recorded.run_id and (twin.ordinal or 0) < (recorded.ordinal or 0)


def action(first: Call, subtrees: Subtrees, target: Target) -> Action:
    """For a request that is this call again, by its tool-call id or by its place in an attempt."""
    if twins.blocks(first):
        return Action.BLOCK
    if not twins.stands_in(first, subtrees, target):
        may_act = not first.is_read and (first.open or first.effect is Effect.APPLIED)
        return Action.REFUSE if may_act else Action.RUN
    return Action.JOIN if first.open else Action.REPLAY


def is_left_over(call: Call, own: Envelope | None) -> bool:
    """It is a write that acts or may, and its run has since gone on without it. `own` is its envelope."""
    if own is None or own.id != call.envelope_id or not own.is_run or call.is_read:
        return False
    if not (call.open or call.uncertain or call.effect is Effect.APPLIED):
        return False
    return call.superseded or call.run_attempt != own.attempt
