"""A request that asks for a call, and what `admit` can answer. Each way of finding an earlier call shares these."""

from collections.abc import Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.targets import Target
from mcp_durable.core.twins import Action
from mcp_durable.engine.steps import deliver
from mcp_durable.engine.steps.authorize import Draft, SendPermit
from mcp_durable.engine.steps.deliver import OpenRequest
from mcp_durable.engine.steps.recover import recover_dead_workers
from mcp_durable.journal import TreePing, Tx


class Admission(Struct):
    action: Action
    call: Call
    """The new call, or the earlier one that stands in its way or in its place."""
    permit: SendPermit | None = None
    by_key: bool = False
    by_step: bool = False
    """The earlier call has this one's tool-call id, or its place in an attempt."""
    foreign: bool = False
    """The earlier call blocks this one from another run, so its answer will never be this one's."""
    same_request: bool = True
    """Under a key, the earlier call has the same tool and arguments."""
    given_up: Collection[str] = ()
    """The earlier call's requests, by span id, whose place this one has taken."""


class Doubt(Struct):
    """No decision yet. It is to be asked for again in a moment."""

    pings: list[TreePing]
    """Workers that must show life first."""


class Application(Struct):
    """A request that asks for a call."""

    draft: Draft
    request: OpenRequest
    key: str | None
    """The caller's own, unless a rule gives the call one."""
    later: bool
    """It asks for the background or a later time."""
    settings: Settings
    attempt: str | None = None
    """Of the run that it names."""
    latest_attempt: str | None = None
    """That run's, as this transaction finds it."""
    silent: Collection[str] | None = None
    """The workers that did not answer a ping. `None` until those in doubt have been asked."""
    waited: float = 0
    """How long it has been kept waiting for a decision."""

    @property
    def target(self) -> Target:
        assert self.draft.tool.target, "a request's tool was found in the catalog"
        return self.draft.tool.target


def recovered(tx: Tx, asked: Application, find: Callable[[], Call | None]) -> Call | None:
    """The earlier call, as it stands once it is known whether its worker lives."""
    first = find()
    if first and first.owner not in (None, asked.request.joining.worker) and recover_dead_workers(tx):
        return find()
    return first


def seat(tx: Tx, asked: Application, earlier: Call, how: str, *, origin: bool = False) -> RequestJoined:
    """The event by which the request waits for an earlier call, which from now on is this step of its run too."""
    call, joined = asked.draft.call, deliver.seat(tx, asked.request, earlier, how, origin=origin)
    if earlier.run_id != call.run_id:
        return joined
    if call.tool_call_id and how != "tell":  # a refusal of ours is no answer to give again
        tx.runs.add_id(call.tool_call_id, call.envelope_id, earlier)
    attempt = asked.attempt if asked.attempt == asked.latest_attempt else None
    return replace(joined, tool_call_id=call.tool_call_id, run_attempt=attempt)
