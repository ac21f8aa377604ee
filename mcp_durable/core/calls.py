"""A call's record. `core.events` is the one place that changes it."""

from decimal import Decimal
from typing import Self

from msgspec import Struct, to_builtins

from mcp_durable.core.jsontext import JsonObject, digest
from mcp_durable.core.rules import NO_RULE, EffectClass, Rule, read_rule
from mcp_durable.core.states import OPEN, STATE_OF, UNCERTAIN, Effect, PauseReason, Phase, State


class Call(Struct, omit_defaults=True, gc=False):
    """Treated as immutable: events make a changed copy. Its payloads (request, answer) are kept apart."""

    id: str
    principal: str
    envelope_path: str
    """The ids from the root envelope down to the call's own, as `/root/child/`."""
    server: str
    upstream: str
    """The server's identity, which outlasts edits of its entry."""
    tool: str
    effect_class: EffectClass
    twin: str
    """Equal for twins: a keyed digest of principal, upstream, tool and arguments."""
    arguments_digest: str
    checkpoint: JsonObject
    """The digests `tool` and `entry`, the `rule`, `epoch` and `client`, and where to find its server again."""
    trace: JsonObject
    """`trace_id`, `span_id`, `sampled`, and where there is one `parent_span_id`, `tracestate` and `sink`."""
    created_at: float
    seal: str = ""
    """Binds the checkpoint to the stored request."""
    key: str | None = None
    """A keyed digest of the idempotency key and the envelope that it is scoped to."""
    not_before: float | None = None
    cost: float = 0
    compensates: str | None = None
    after: str | None = None
    """A compensation that must end before this one is sent."""

    phase: Phase = Phase.NEW
    effect: Effect = Effect.NONE
    version: int = 0
    """How many events the call has."""
    updated_at: float = 0
    ended_at: float | None = None
    reason: str | None = None
    """Why it is held, or why it ended without an answer."""

    owner: str | None = None
    fence: int = 0
    due_at: float | None = None
    """When a worker must next look at it."""
    pause_reason: PauseReason | None = None
    held_at: float | None = None
    expires_at: float | None = None
    changed: JsonObject | None = None
    """Under `tool_changed`: the digests that `resume` accepts."""
    approval: JsonObject | None = None
    """`by`, `at`, `ref`, `reason`."""
    escalated: bool = False
    round: int = 0
    """How many times the client has replied to questions. A `requestState` is good for one round."""
    job: JsonObject | None = None
    """`kind` (`job` or `task`), `ref`, `until`."""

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
    handed_off: bool = False
    timed_out_after: float | None = None
    """How long a request had waited when its client reported a timeout."""
    delivered: bool = False
    """A caller has the answer, or was told why its twin was not sent."""

    cancel: JsonObject | None = None
    """`by`, `at`, `reason`."""
    terminal_ack: str | None = None
    sender_stopped: bool = False
    settling: bool = False
    """An automatic settlement is near enough for callers to wait for it."""
    reported_unknown: bool = False
    verdict: JsonObject | None = None
    """`outcome`, `by`, `at`, `evidence`; `successor` after `run_again`; `overridden` after a contrary answer."""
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
    def label(self) -> str:
        return f"{self.server}/{self.tool}"

    @property
    def rule(self) -> Rule:
        return read_rule(written) if (written := self.checkpoint.get("rule")) else NO_RULE

    @property
    def is_read(self) -> bool:
        return self.effect_class == "read"

    @property
    def unsettled(self) -> bool:
        """It has ended, and nobody knows or has said whether it took effect."""
        return self.phase in UNCERTAIN and self.effect is Effect.UNKNOWN and self.verdict is None

    @property
    def live_key(self) -> str | None:
        """The key, unless the call has freed it or passed it to its successor."""
        if self.verdict and self.verdict["outcome"] != "applied":
            return None
        return self.key if self.open or self.answered or self.effect is not Effect.NONE else None

    @property
    def parks(self) -> bool:
        """Someone was told that it will run, so it waits for an upstream that is down instead of failing."""
        return bool(self.handed_off or self.approval or self.not_before or self.origin is None)

    @property
    def payload_bytes(self) -> int:
        """About how much its stored request and answer take. Never 0 until they are dropped."""
        return 0 if self.purged else 1 + self.bytes_sent + self.bytes_received

    def within(self, envelope_path: str) -> bool:
        return self.envelope_path.startswith(envelope_path)

    def seal_with(self, request_digest: str, key: bytes) -> str:
        bound = [self.id, self.envelope_path, self.upstream, self.tool, self.checkpoint, self.not_before]
        return digest([*bound, request_digest], key)

    def stored(self) -> JsonObject:
        """Without the fields left at their default, so that records stay small and new fields need no migration."""
        stored: JsonObject = to_builtins(self, builtin_types=[Decimal])
        return stored

    @classmethod
    def from_stored(cls, stored: JsonObject) -> Self:
        call = cls(**stored)
        call.effect_class = EffectClass(call.effect_class)
        call.phase = Phase(call.phase)
        call.effect = Effect(call.effect)
        call.pause_reason = PauseReason(call.pause_reason) if call.pause_reason else None
        return call
