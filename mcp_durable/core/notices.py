"""What the proxy says in its own voice. A model reads these and does what they say.

Each tells what is known, what is unknown or only believed, and a next step that this model can take. Some clients do
not tell their model that a result is an error, so the words alone must say whether anything was sent.
"""

from msgspec import Struct

from mcp_durable.core import approvers, jsontext, limits, losses, twins
from mcp_durable.core.calls import Call, Verdict
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.core.states import Effect, Kind, PauseReason, Phase
from mcp_durable.core.units import spoken_moment

MARK = "[mcp-durable]"
"""Begins a note of ours inside an upstream's answer."""

NOT_TAKEN = "This request was not taken. A call that was accepted earlier still stands."
"""For a refusal that comes before a request is known to be new. It may be the retry of a call that will yet run."""

_LONG_ARGUMENT = 80
_EARLIER_STANDS = "An identical call that was accepted earlier still stands, and may yet run."


class Means(Struct, frozen=True, kw_only=True):
    """The tools that the caller has been offered."""

    wait: bool
    resolve: bool
    read: bool
    """A read-only tool of the server of an uncertain write."""
    tool: str | None = None
    """A wrapper's one control tool, which takes an action. A catalog has a tool for each."""

    def control(self, action: str, call: Call) -> str:
        """What to call, and with what."""
        if self.tool:
            return f'{self.tool} with action "{action}", call_id "{call.id}"'
        return f'durable_{action} with call_id "{call.id}"'


def _named(call: Call) -> str:
    return f"{call.id} ({call.label})"


def _when(at: float | None) -> str:
    return spoken_moment(at or 0)


def _because(call: Call) -> str:
    return f": {call.reason.rstrip('.')}" if call.reason else ""


# A call that goes on


def standing(call: Call) -> str:
    """What it is doing, or what it waits for."""
    name = f"Call {_named(call)}"
    if call.pause_reason is PauseReason.APPROVAL:
        how = f"`mcp-durable approve {call.id}` (or `deny`)"
        decides = f"The user decides with {how}."
        if (approval := call.rule.approval) and approval.by:
            decides = f"Only {approvers.spoken(approval)} may approve it, in the console or with {how}."
        return f"{name} is held for a person's approval and has not been sent. {decides}"
    if call.pause_reason is PauseReason.TOOL_CHANGED:
        return f"{name} is held{_because(call)}. The user can check it and run `mcp-durable resume {call.id}`."
    if call.settling:
        return f"{name} got no answer, and the proxy is still finding out whether it took effect."
    if call.phase is Phase.QUEUED and call.reason:
        return f"{name} is accepted and held{_because(call)}."
    return f"{name} is still running{_because(call)}."


def handed_off(call: Call, means: Means, *, repeat_joins: bool) -> str:
    """`repeat_joins`: the same request again would wait for this call."""
    meanwhile = "It goes on by itself. Hold back any work that depends on it."
    if call.pause_reason in (PauseReason.APPROVAL, PauseReason.TOOL_CHANGED):
        meanwhile = "Do not decide it yourself: give the user that command, and go on only once they have decided."
    collect = _how_to_collect(call, means, again="the same tool" if repeat_joins else None)
    return f"{standing(call)} This is not a failure. {meanwhile} {collect}"


def _how_to_collect(call: Call, means: Means, *, again: str | None) -> str:
    """`again` names the tool to call again, where that would wait for this call."""
    waiting = means.control("wait", call)
    if again:
        repeat = f"To get its result, call {again} again with the same arguments: that does not run it twice."
        return f"{repeat} Or call {waiting}." if means.wait else repeat
    if means.wait:
        return f"Do not repeat it. To get its result, call {waiting}."
    return f"Do not repeat it. The user can read its result with `mcp-durable show {call.id}`."


def approval_prompt(call: Call, arguments: JsonObject) -> str:
    """For a person. Some clients show three lines of it, so the arguments take one, with the long ones last."""
    by_length = sorted(arguments.items(), key=lambda pair: len(jsontext.dumps(pair[1])) > _LONG_ARGUMENT)
    shown = printable(", ".join(f"{jsontext.dumps(name)}: {jsontext.dumps(value)}" for name, value in by_length))
    again = " It runs an earlier call again, which risks a duplicate." if call.repeats else ""
    when = f", not before {spoken_moment(call.not_before)}" if call.not_before else ""
    return (
        f"Approve this call to {printable(call.label)}?{again}\n{{{shown}}}\nAccept sends it{when}. Decline denies it."
    )


# A call that has ended


def ended(call: Call, means: Means) -> str:
    """For a call that has no answer to show."""
    name = f"Call {_named(call)}"
    if call.answered:
        how = "reported an error" if call.is_error else "succeeded"
        return f"{name} ran and {how} at {_when(call.ended_at)}. Its answer is no longer stored."
    if call.verdict:
        return _settled(call, call.verdict)
    if call.uncertain:
        return f"{_uncertain(call)} {_how_to_settle(call, means)}"
    if call.phase is Phase.DENIED and call.retry_at:
        when = f"in {limits.seconds_until(call.retry_at, call.updated_at)} seconds (at {_when(call.retry_at + 1)})"
        return f"{name} was denied for now{_because(call)}. Nothing was sent. Try again {when}."
    if call.phase is Phase.DENIED:
        return f"{name} was denied{_because(call)}. Nothing was sent. Do not retry it unchanged; tell the user."
    if call.phase is Phase.CANCELLED:
        cancelled = f"{name} was cancelled at {_when(call.ended_at)}{_because(call)}."
        return f"{cancelled} It had no effect. Call it again only if the user still wants it."
    if not call.attempts:
        return f"{name} could not be sent{_because(call)}. Nothing was sent, so it is safe to try again later."
    if call.reason and call.reason.endswith(losses.WOULD_REPEAT):
        return f"{name} ran, and its answer cannot be passed on{_because(call)}. Ask for less, or tell the user."
    return f"{name} was interrupted{_because(call)}. The tool is marked as safe to repeat: call it again."


def out_of_reach(call: Call) -> str:
    """In place of an answer that its caller had the right to ask for, and has no more."""
    how = "reported an error" if call.is_error else "succeeded"
    ran = f"Call {_named(call)} ran and {how} at {_when(call.ended_at)}, and was not sent again."
    return f"{ran} Its answer is not shown, because your roles no longer allow that tool. Tell the user."


def _uncertain(call: Call) -> str:
    if call.doubted:
        accepted = f"Call {_named(call)} was accepted at {_when(call.created_at)}"
        return f"{accepted} and its outcome is unknown{_because(call)}. It may or may not have taken effect."
    sent = f"Call {_named(call)} was sent at {_when(call.sent_at)}"
    if call.phase is Phase.CANCELLED:
        unknown = "Its outcome is unknown: it may have taken effect."
        return f"{sent} and then cancelled{_because(call)}. {unknown} If the user stopped it, redo it only if they ask."
    return f"{sent} and its outcome is unknown{_because(call)}. It may or may not have taken effect."


def _how_to_settle(call: Call, means: Means) -> str:
    if not twins.blocks(call):
        return "The tool is marked as safe to repeat."
    stays = "An identical call is not sent until that is settled, so calling again does not help."
    command = f"mcp-durable resolve {call.id} applied|not_applied|run_again --evidence TEXT"
    if not _may_resolve(call, means):
        return f"{stays} Do not work around it. Ask the user to check, and then to run: {command}"
    find_out = "Ask the user whether it did."
    if means.read:
        find_out = f"Find out with a read-only tool of {call.server} if one shows it, or else ask the user."
    return (
        f'{stays} {find_out} Then call {means.control("resolve", call)} and outcome "applied" or "not_applied" '
        f'("run_again" sends it anew, at the risk of a duplicate). The user can do the same with: {command}'
    )


def _may_resolve(call: Call, means: Means) -> bool:
    return means.resolve and call.rule.resolve == "agent" and not call.doubted


def _settled(call: Call, verdict: Verdict) -> str:
    name, when = f"Call {_named(call)} got no answer", _when(verdict.at)
    if verdict.automatic:
        basis = f"The proxy checked at {when}: {verdict.evidence}."
    else:
        who = "the agent that made it" if verdict.by == call.principal else verdict.by
        basis = f"That rests on the word of {who} at {when}; the proxy did not check it."
    if verdict.outcome is Kind.APPLIED:
        return f"{name}, and is settled: it took effect. {basis} Nothing more is needed."
    if verdict.outcome is Kind.NOT_APPLIED:
        return f"{name}, and is settled: it did not take effect. {basis} An identical call will now be sent."
    return f"{name}, and was run again as {verdict.successor}, at the risk of a duplicate. Do not repeat it."


def second_effect(call: Call, means: Means) -> str:
    """For a write that took effect, and whose twins are not sent."""
    if _may_resolve(call, means):
        how = f'call {means.control("resolve", call)} and outcome "run_again"'
    else:
        how = f"ask the user to run: mcp-durable resolve {call.id} run_again --evidence TEXT"
    return f"Calling again does not run it. Only if a second effect is wanted, {how}."


def let_through(call: Call) -> str:
    return f"Nothing was sent, since the arguments of call {_named(call)} are not stored. Calling again now runs it."


# A new call that is not sent


def blocked(twin: Call, means: Means, *, visible: bool) -> str:
    if not visible:
        sent_at = twin.sent_at or twin.created_at
        return (
            f"This call was not sent. An identical one was sent for another agent at {_when(sent_at)}, and its "
            "outcome is unknown. Do not repeat it; report this to whoever gave you the task, who can settle it."
        )
    return f"This call was not sent, because it repeats an earlier one. {ended(twin, means)}"


def already_done(twin: Call, means: Means, *, with_answer: bool) -> str:
    if twin.answered:
        done = f"An identical call, {_named(twin)}, was sent at {_when(twin.sent_at)} and succeeded"
        done += ", but its answer never reached the caller. Nothing more is needed."
    else:
        done = ended(twin, means)
    words = f"This call was not sent, because the work is already done. {done} {second_effect(twin, means)}"
    return f"{words} The earlier answer follows." if with_answer else words


def key_conflict(first: Call, *, same_request: bool, key_from: str | None) -> str:
    key, advice = "Its idempotency key", "Use a new key for a new call."
    if key_from:
        key, advice = f"Its idempotency key, {key_from},", "If this is meant as a new call, give it a new value there."
    difference = "another tool or other arguments"
    if same_request:
        difference = f"another server of the name {first.server} (its command, URL, folder or environment differs)"
    return f"This call was not sent. {key} was already used for call {_named(first)}, with {difference}. {advice}"


def other_target(twin: Call, means: Means) -> str:
    stands = f"is still {twin.state}" if twin.open else f"was sent at {_when(twin.sent_at)} and took effect"
    collect = f"Tell the user, who can see it with `mcp-durable show {twin.id}`."
    if means.wait:
        collect = f"Call {means.control('wait', twin)} to learn how it came out, before you repeat it."
    return (
        f"This call was not sent. An identical call, {_named(twin)}, {stands}. That one was made under another "
        f"configuration, other roots or other credentials of {twin.server}, so it does not answer this one. {collect}"
    )


def unrecorded(cause: str) -> str:
    why = f"This call was not sent, because it could not be recorded first. {cause}"
    return f"{why} {_EARLIER_STANDS} It is safe to try again later."


def stopping() -> str:
    return f"This call was not sent, because the proxy is stopping. {_EARLIER_STANDS} Try again shortly."


def replica_ended() -> str:
    """For a request that cannot be answered as it would have been."""
    return (
        "The proxy lost this request before it was answered. It may have been sent. "
        "Make the same request again: a tool call that was sent is not run twice, and you are told what became of it."
    )


def waited_for(call_id: str) -> str:
    return f"It waited for call {call_id}, which `mcp-durable show {call_id}` describes."


def worker_ended(call_id: str, *, was_retry: bool) -> str:
    """For a request that the next worker cannot seat beside its call again."""
    sent = "This request was taken for its retry, and was not sent" if was_retry else "It may have been sent"
    return (
        f"The proxy's worker ended while this request waited for call {call_id}. {sent}. "
        f"`mcp-durable show {call_id}` says what became of that call."
    )


# Notes inside an answer


def unrecorded_read(cause: str) -> str:
    return f"{MARK} Warning: this read was not recorded. {cause}"


def replayed(call: Call) -> str:
    whose = f"{MARK} This is the answer to the identical call {call.id}, made at {_when(call.created_at)}."
    return f"{whose} It was not run a second time.{_next_repeat(call)}"


def replayed_in_words(call: Call, means: Means) -> str:
    """In place of a replay, for a twin that has no answer to give."""
    return f"This call was not run, since an identical call came before it. {ended(call, means)}{_next_repeat(call)}"


def _next_repeat(call: Call) -> str:
    return "" if call.rule.dedupe == "always" else " You know how it came out now. Calling again runs it anew."


def undone(call: Call) -> str:
    return f"{MARK} This is the answer that call {call.id} had at {_when(call.ended_at)}. It has since been undone."


def collected(call: Call) -> str:
    return f"{MARK} Call {_named(call)} ended at {_when(call.ended_at)}."


def uncollected(call: Call, means: Means) -> str:
    """About a write whose request timed out, so that its model holds neither its id nor its answer."""
    lead = f"{MARK} Your earlier call to {call.label} timed out"
    if call.uncertain:
        return f"{lead}. {ended(call, means)}"
    if call.open:
        collect = _how_to_collect(call, means, again=None if call.rule.dedupe == "off" else call.label)
        return f"{lead}, and was not stopped. {standing(call)} {collect}"
    how = "took effect" if call.effect is Effect.APPLIED else "reported an error"
    ran = f"{lead}, but it ran: call {call.id} {how} at {_when(call.ended_at)}."
    return f"{ran} {_how_to_collect(call, means, again=None)}"
