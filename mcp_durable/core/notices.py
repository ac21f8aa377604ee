"""What the proxy says in its own voice. A model reads these and does what they say.

Each tells what happened, whether anything was sent, and what to do next.
"""

from mcp_durable.core.calls import Call
from mcp_durable.core.states import Effect, Kind, PauseReason, Phase
from mcp_durable.core.units import spoken_moment


def _named(call: Call) -> str:
    return f"{call.id} ({call.label})"


def _when(at: float | None) -> str:
    return spoken_moment(at or 0)


def _because(call: Call) -> str:
    return f": {call.reason.rstrip('.')}" if call.reason else ""


def _how_to_settle(call: Call, can_resolve: bool) -> str:
    if can_resolve and call.rule.resolve == "agent":
        return (
            f'Check with a read-only tool, then call durable_resolve with call_id "{call.id}" and outcome "applied" or '
            '"not_applied" ("run_again" accepts the risk of a duplicate).'
        )
    return (
        "Do not repeat it or work around it. Ask the user to check, and then to run: "
        f"mcp-durable resolve {call.id} applied|not_applied|run_again --evidence TEXT"
    )


def handed_off(call: Call, *, can_wait: bool) -> str:
    if call.pause_reason is PauseReason.APPROVAL:
        stands = (
            "is held for a person's approval and has not been sent. You cannot approve it: tell the user to run "
            f"`mcp-durable approve {call.id}` (or `deny`)"
        )
    elif call.pause_reason is PauseReason.TOOL_CHANGED:
        stands = f"is held{_because(call)}. Tell the user to check it and run `mcp-durable resume {call.id}`"
    elif call.phase is Phase.UNKNOWN:
        stands = "lost its answer, and the proxy is still finding out whether it took effect"
    elif call.phase is Phase.QUEUED and call.reason:
        stands = f"is accepted and held{_because(call)}"
    else:
        stands = "is still running"
    collect = f"The user can read its result with `mcp-durable show {call.id}`."
    if can_wait:
        collect = f'Call durable_wait with call_id "{call.id}" to collect its result.'
    return f"Call {_named(call)} {stands}. This is not a failure: it goes on by itself, so do not repeat it. {collect}"


def ended(call: Call, *, can_resolve: bool) -> str:
    """For a call that has ended and has no answer to show."""
    name = f"Call {_named(call)}"
    if call.answered:
        how = "reported an error" if call.is_error else "succeeded"
        return f"{name} ran and {how} at {_when(call.ended_at)}. Its answer is no longer stored."
    if verdict := call.verdict:
        by = f"{verdict.by} settled this at {_when(verdict.at)}"
        if verdict.outcome is Kind.APPLIED:
            return f"{name} took effect, though its answer was lost; {by}. Do not repeat it unless you want it twice."
        if verdict.outcome is Kind.NOT_APPLIED:
            return f"{name} lost its answer and did not take effect; {by}. It is safe to call the tool again."
        return f"{name} lost its answer, and was run again as {verdict.successor}; {by}. Do not repeat it."
    if call.phase is Phase.UNKNOWN:
        return (
            f"{name} was sent at {_when(call.sent_at)} and its outcome is unknown{_because(call)}. It may or may not "
            f"have taken effect, so it was not sent again. {_how_to_settle(call, can_resolve)}"
        )
    if call.phase is Phase.DENIED:
        return f"{name} was denied{_because(call)}. Nothing was sent. Do not retry it unchanged; tell the user."
    if call.phase is Phase.CANCELLED:
        said = f"{name} was cancelled at {_when(call.ended_at)}{_because(call)}."
        if call.effect is Effect.NONE:
            return f"{said} It had no effect."
        return f"{said} It was sent at {_when(call.sent_at)} and may have taken effect: check before repeating it."
    if not call.attempts:
        return f"{name} could not be sent{_because(call)}. Nothing was sent, so it is safe to try again later."
    return f"{name} was interrupted{_because(call)}. The tool is safe to repeat: call it again."


def blocked(twin: Call, *, visible: bool, can_resolve: bool) -> str:
    if not visible:
        return (
            f"This call was not sent. An identical one was sent for another agent at {_when(twin.sent_at)}, and its "
            "outcome is unknown. Do not repeat it; report this to whoever gave you the task, who can settle it."
        )
    return f"This call was not sent, because it repeats an earlier one. {ended(twin, can_resolve=can_resolve)}"


def told(twin: Call, *, with_answer: bool) -> str:
    if twin.answered:
        how = "reported an error" if twin.is_error else "succeeded"
        what = f"was already sent at {_when(twin.sent_at)} and {how}, but its answer never reached the caller"
        what += ". That answer follows" if with_answer else ""
    else:
        what = f"was sent at {_when(twin.sent_at)} and then cancelled, so it may have taken effect"
    return (
        f"This call was not sent. An identical call, {_named(twin)}, {what}. If you do want it run a second time, "
        "call again and it will be."
    )


def replayed(call: Call) -> str:
    again = "" if call.rule.dedupe == "always" else " Calling again runs it anew."
    return (
        f"[mcp-durable] This is the answer to the identical call {call.id}, made at {_when(call.created_at)}. "
        f"It was not run a second time.{again}"
    )


def collected(call: Call) -> str:
    return f"[mcp-durable] Call {_named(call)} ended at {_when(call.ended_at)}."


def key_conflict(first: Call, *, same_request: bool) -> str:
    difference = "another tool or other arguments"
    if same_request:
        difference = f"another server of the name {first.server} (its command, URL, folder or environment differs)"
    return (
        f"This call was not sent. Its idempotency key was already used for call {_named(first)}, with {difference}. "
        "Use a new key for a new call."
    )


def other_target(twin: Call, *, can_wait: bool) -> str:
    stands = f"is still {twin.state}" if twin.open else f"was sent at {_when(twin.sent_at)} and may have taken effect"
    collect = f"Tell the user, who can see it with `mcp-durable show {twin.id}`."
    if can_wait:
        collect = f'Call durable_wait with call_id "{twin.id}" to learn how it came out, before you repeat it.'
    return (
        f"This call was not sent. An identical call, {_named(twin)}, {stands}. That one was made under another "
        f"configuration or other credentials of {twin.server}, so it does not answer this one. {collect}"
    )


def unrecorded(cause: str) -> str:
    return f"This call was not sent, because it could not be recorded first. {cause} It is safe to try again later."
