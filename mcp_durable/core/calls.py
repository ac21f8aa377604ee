"""A call's record, and the checkpoint that says what was accepted.

This module only describes and reads a call. `core.fold` is the one place that changes one, and only by an event.
The journal stores these types as JSON under the same field names, so a new field needs a default.
"""

from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, field

from mcp_durable.core import jsontext
from mcp_durable.core.hints import UNSAID, Hints
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.rules import NO_RULE, EffectClass, Job, Reconcile, Rule
from mcp_durable.core.states import OPEN, STATE_OF, UNCERTAIN, Effect, Kind, PauseReason, Phase, State
from mcp_durable.core.tracing import TraceContext

Ack = Literal["never_sent", "answered", "confirmed", "unconfirmed"]
"""What came of passing a cancel on."""
Subtrees = str | tuple[str, ...]
"""An envelope's path, or several."""
UNLISTED = "absent"
"""Stands for the digest of a tool that its server does not list."""
RUN_PREFIX = "e_run"
"""Begins the id of each envelope that is a run, and of no other."""


class Stored(Struct, frozen=True, omit_defaults=True):
    """Fields at their default are left out of the journal."""


class ClientInfo(Stored, frozen=True):
    revision: str
    capabilities: JsonObject
    name: str
    detached: bool = False
    """It asked for a task, the background or a later time, and so does not wait."""
    introduction: JsonObject | None = None
    """What a wrapped server is told of it."""
    connection: str = ""
    """Its connection's id, if it declares roots."""
    roots: JsonObject | None = None
    """What the call's server had been told of those."""


class Checkpoint(Stored, frozen=True, dict=True):
    """What was true when a call was accepted. It is sealed, so its JSON form must never change."""

    tool: str | None
    """A digest of the tool's definition. An undo has none: its tool was never listed to a client."""
    entry: str
    """A digest of the server's target."""
    written_rule: JsonObject = field(name="rule")
    transport: str
    credentials: list[str]
    """Where the server's credentials come from. Never their values."""
    catalog: list[str]
    """This and `cwd` are enough to load the call's catalog again."""
    cwd: str
    trust: str
    client: ClientInfo
    isolation: str
    epoch: int
    hints: Hints = UNSAID
    """Its tool's, by which a rule that is added later may match it."""
    webhooks: list[str] = []
    """Digests of the webhooks that are to hear of it."""
    notifiers: list[str] = []
    """The marks of the notifiers that are to tell a person, should it need one."""
    notify_arguments: bool = False

    @property
    def wrapping(self) -> bool:
        return self.trust == "command_line"

    @cached_property
    def rule(self) -> Rule:
        return Rule.model_validate(self.written_rule)


class Change(Stored, frozen=True):
    """The digests in a checkpoint that no longer hold, with their new values."""

    tool: str | None = None
    entry: str | None = None


class Consent(Stored, frozen=True):
    by: str
    at: float
    ref: str
    reason: str | None = None
    until: float | None = None
    """When the call fails, if no worker has sent it by then."""
    approver: tuple[str, ...] = ()
    """The names by which a rule may have meant whoever gave it."""


class OpenJob(Stored, frozen=True):
    """Work that goes on upstream: a job that a rule describes, or a task of the upstream's own."""

    kind: Literal["job", "task"]
    ref: Any
    until: float


class CancelOrder(Stored, frozen=True):
    by: str
    at: float
    reason: str | None = None
    envelope: str | None = None
    """The envelope whose cancel this is a part of."""
    epoch: int | None = None
    """This and the next two are where the call's own envelope stood."""
    run_step: int | None = None
    effect_cursor: int | None = None


class Verdict(Stored, frozen=True):
    outcome: Kind
    by: str
    at: float
    evidence: str
    automatic: bool = False
    started_at: float | None = None
    """When the probe that gave it began."""
    successor: str | None = None
    """After `run_again`: the call that runs in this one's place."""
    overridden: bool = False
    """The upstream's answer came after all, and said otherwise."""


class Captured(Stored, frozen=True):
    """How the capture of a write went. What was read is in its payloads `before` and `after`."""

    subject: str = ""
    """A keyed digest of its first read, and so equal for writes to one thing."""
    before: str | None = None
    """This and `after` are keyed digests of those payloads."""
    after: str | None = None
    limit: int = 0
    """The most bytes that were worth reading after it."""
    bytes: int = 0
    missed: str | None = None
    """Why it cannot be undone."""


class Departure(Stored, frozen=True):
    connection: str
    at: float


class Call(Struct, omit_defaults=True, gc=False):
    """Treated as immutable: events make a changed copy. Its payloads (request, answer) are kept apart."""

    id: str
    principal: str
    envelope_path: str
    """The ids from the root envelope down to the call's own, as `/root/child/`."""
    server: str
    upstream: str
    """The identity of the catalog entry that it was made under."""
    tool: str
    effect_class: EffectClass
    twin: str
    """Equal for twins: a keyed digest of principal, server name, tool and arguments."""
    arguments_digest: str
    checkpoint: Checkpoint
    trace: TraceContext
    created_at: float
    seal: str = ""
    """Binds the checkpoint to the stored request."""
    key: str | None = None
    """A keyed digest of the idempotency key and the envelope that it is scoped to."""
    written_key: str | None = None
    """The key as it was given, for a person. It may be an argument, so `"record": "digests"` keeps a keyed digest."""
    key_target: str | None = None
    """With a key: its target's digest as any folder of its repository has it."""
    credential: str | None = None
    """A keyed digest of the credentials that it was accepted, approved or last sent under, where that is known."""
    not_before: float | None = None
    cost: float = 0
    compensates: str | None = None
    repeats: str | None = None
    """The call that someone asked to run again, as this one."""
    after: str | None = None
    """A compensation that must end before this one is sent."""
    wakes: str | None = None
    """The path of another principal's root, whose compensation waits for this one."""
    expects: str | None = None
    """For an undo that rests on a capture: a keyed digest of the only state in which it may be sent."""
    more_to_undo: bool = False
    """It is not the last step of its undo."""
    tool_call_id: str | None = None
    """The id that its caller gave it."""
    run: str | None = None
    """The name of the nearest run in its chain, or of the run that it undoes a call of."""
    run_attempt: str | None = None
    """The latest attempt of that run to make it."""
    ordinal: int | None = None
    """Which of its run's equal writes it is, from 1."""
    roles: tuple[str, ...] = ()
    """Those that its caller had."""
    paid_by: str | None = None
    """The role whose budget counts it."""
    schedule: str | None = None
    """The name of the schedule that it is a firing of."""

    phase: Phase = Phase.NEW
    effect: Effect = Effect.NONE
    version: int = 0
    """How many events the call has."""
    updated_at: float = 0
    ended_at: float | None = None
    reason: str | None = None
    """Why it is held, or why it ended without an answer."""
    retry_at: float | None = None
    """It was denied by a limit, which may have room by then."""

    owner: str | None = None
    fence: int = 0
    due_at: float | None = None
    """When a worker must next look at it."""
    pause_reason: PauseReason | None = None
    held_at: float | None = None
    expires_at: float | None = None
    changed: Change | None = None
    """Under `tool_changed`: what `resume` accepts."""
    approval: Consent | None = None
    escalated: bool = False
    round: int = 0
    """How many times the client has replied to questions. A `requestState` is good for one round."""
    job: OpenJob | None = None

    attempts: int = 0
    attempt: str | None = None
    """The latest attempt's span id."""
    tries: int = 0
    """Failed attempts, polls or probes in a row, for backing off."""
    sent_at: float | None = None
    running_since: float | None = None
    running_time: float = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    progress: float | None = None
    purged: bool = False
    child_envelope: str | None = None
    captured: Captured | None = None

    answered: bool = False
    """The upstream itself answered."""
    answer_digest: str | None = None
    is_error: bool = False
    requests: dict[str, str] = {}
    """The requests that wait for it: their span ids, and the worker of each."""
    origin: str | None = None
    """The request that began it, or that continues it."""
    unattended: bool = False
    """That request timed out, went away or got a hand-off."""
    departure: Departure | None = None
    """Where and when it was handed off, or went away on a connection that keeps its messages in order."""
    handed_off: bool = False
    timed_out_after: float | None = None
    """How long a request had waited when it timed out."""
    retry_timed_out: bool = False
    """A request that joined it has timed out too."""
    delivered: bool = False
    """A caller has been told how it came out."""
    superseded: bool = False
    """Its tool-call id has since been given to another call of its run."""

    cancel: CancelOrder | None = None
    terminal_ack: Ack | None = None
    sender_stopped: bool = False
    settling: bool = False
    """An automatic settlement is near enough for callers to wait for it."""
    reported_unknown: bool = False
    doubted: bool = False
    """The journal may have missed what became of it, so only a person settles it."""
    verdict: Verdict | None = None
    repeated: Verdict | None = None
    """It took effect and nobody got its answer, and then someone asked for a second effect."""
    compensation: str | None = None

    @property
    def state(self) -> State:
        return STATE_OF[self.phase]

    @property
    def open(self) -> bool:
        return self.phase in OPEN

    @property
    def envelope_id(self) -> str:
        return self.envelope_path.rsplit("/", 2)[-2]

    @property
    def run_id(self) -> str:
        """The id of the nearest run in its chain, or nothing."""
        if self.run is None:
            return ""
        return next((each for each in reversed(ids_in(self.envelope_path)) if each.startswith(RUN_PREFIX)), "")

    @property
    def names_run(self) -> bool:
        """Its own envelope is a run. A call that a tool of the run makes in turn has a delegate's."""
        return self.run is not None and self.envelope_id.startswith(RUN_PREFIX)

    @property
    def caller_path(self) -> str:
        """The path of the envelope whose holder made it. Nobody holds a run."""
        return self.envelope_path.removesuffix(f"{self.envelope_id}/") if self.names_run else self.envelope_path

    @property
    def label(self) -> str:
        return f"{self.server}/{self.tool}"

    @property
    def rule(self) -> Rule:
        """As it was when the call was accepted."""
        return self.checkpoint.rule if self.checkpoint.written_rule else NO_RULE

    @property
    def is_read(self) -> bool:
        return self.effect_class is EffectClass.READ

    @property
    def reads_first(self) -> bool:
        """What it will replace is read just before it is sent."""
        rule = self.rule
        return self.expects is not None or (rule.capture is not None and not self.is_read and rule.record != "digests")

    @property
    def probe(self) -> Reconcile | None:
        """A pack's compares with what was captured, and can say nothing without that."""
        probe = self.rule.reconcile
        return None if probe and probe.pack and not (self.captured and self.captured.before) else probe

    @property
    def folder(self) -> str | None:
        """Where its server's command runs. A URL means the same from anywhere."""
        return self.checkpoint.cwd if self.checkpoint.transport == "stdio" else None

    @property
    def destination(self) -> str | None:
        return self.credential and destination(self.server, self.checkpoint.entry, self.credential)

    @property
    def job_rule(self) -> Job | None:
        """How to follow its open job, if that is one that a rule describes."""
        return self.rule.job if self.job and self.job.kind == "job" else None

    @property
    def open_task(self) -> str | None:
        """The id of the upstream's own task, if it answered with one."""
        return str(self.job.ref) if self.job and self.job.kind == "task" else None

    @property
    def uncertain(self) -> bool:
        """Its answer was lost, or it was cancelled after sending, and nobody has said whether it took effect."""
        return self.phase in UNCERTAIN and self.effect is Effect.UNKNOWN and self.verdict is None

    @property
    def went_wrong(self) -> bool:
        """Its server answered with an error, it failed or was denied, or nobody knows whether it took effect."""
        return self.is_error or self.uncertain or self.phase in (Phase.FAILED, Phase.DENIED)

    @property
    def met_approval(self) -> bool:
        """It waits for one, has one, or may have been refused one."""
        return self.pause_reason is PauseReason.APPROVAL or self.approval is not None or self.phase is Phase.DENIED

    @property
    def last_acted_at(self) -> float:
        """When it was made, sent or ended, whichever was last. A call that waited a day for approval acts today."""
        return max(self.created_at, self.sent_at or 0, self.ended_at or 0)

    @property
    def stopped_behind_caller(self) -> bool:
        """Its caller was told to ask again, and then someone else denied it, or cancelled it before it was sent."""
        told_to_ask = self.handed_off and not self.checkpoint.client.detached
        by_another = self.phase is Phase.DENIED or (self.cancel is not None and self.cancel.by != self.principal)
        return told_to_ask and by_another and not self.attempts

    @property
    def successor(self) -> str | None:
        return self.verdict.successor if self.verdict else None

    @property
    def live_key(self) -> str | None:
        """The key, unless the call has freed it or passed it to its successor."""
        if self.verdict and self.verdict.outcome is not Kind.APPLIED:
            return None
        if self.open or self.answered or self.effect is not Effect.NONE:
            return self.key
        return None

    @property
    def promised(self) -> bool:
        """Someone was told that it will run, so it waits for an upstream that is down instead of failing."""
        return bool(self.handed_off or self.approval or self.not_before or self.origin is None)

    @property
    def payload_bytes(self) -> int:
        """About how much its stored payloads take. Never 0 until they are dropped."""
        if self.purged:
            return 0
        return 1 + self.bytes_sent + self.bytes_received + (self.captured.bytes if self.captured else 0)

    def within(self, subtrees: Subtrees) -> bool:
        return self.envelope_path.startswith(subtrees)

    def arguments_sent(self, request: JsonObject) -> JsonObject:
        """With the call's id as the key, where the upstream takes one and the caller gave none."""
        arguments: JsonObject = request.get("arguments") or {}
        name = self.rule.idempotency_arg
        if name and arguments.get(name) in (None, ""):
            return {**arguments, name: self.id}
        return arguments

    def facts(self, request: JsonObject) -> JsonObject:
        """What a rule's paths can read."""
        facts = {"arguments": self.arguments_sent(request), "call_id": self.id}
        facts |= {"principal": self.principal, "roles": list(self.roles)}
        return {**facts, "job": self.job.ref} if self.job else facts

    def seal_with(self, request_body: bytes, key: bytes, body_digest: str = "") -> str:
        """`body_digest` is given where it is known already."""
        bound = [self.id, self.envelope_path, self.upstream, self.tool, self.checkpoint, self.not_before]
        return jsontext.digest([*bound, body_digest or jsontext.bytes_digest(request_body, key)], key)


def destination(server: str, target: str, credential: str) -> str:
    """Equal wherever a call would reach the same server on the same authority, whichever catalog names it."""
    return f"{target}.{credential}.{server}"
