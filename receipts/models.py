"""The payloads, typed. `python -m receipts.models` writes their JSON Schemas to `schemas/`.

Every field is always present; one with nothing true to say is null. Later versions may add fields.
"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

Sha256 = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Keyed = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
"""A digest under the journal's secret, so that nobody can test guesses against it."""
Ack = Literal["never_sent", "answered", "confirmed", "unconfirmed"]
Scope = list[str | dict[str, Any]]


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, use_attribute_docstrings=True)


class Link(Part):
    seq: Annotated[int, Field(ge=1)]
    """Its place in the chain, from 1."""
    prev: Sha256 | None
    """The digest of the previous payload's bytes. Null for the first."""
    at: AwareDatetime
    """When the event that it records happened."""


class Usage(Part):
    attempts: NonNegativeInt
    running_time: float
    """Seconds."""
    bytes_sent: NonNegativeInt
    bytes_received: NonNegativeInt
    cost: float
    last_progress: float | None


class Verdict(Part):
    outcome: Literal["applied", "not_applied", "run_again"]
    by: str
    automatic: bool
    evidence_digest: Keyed | None
    successor: str | None
    """The call that `run_again` made."""
    overridden: bool
    """The upstream later said otherwise."""


class LoopBudget(Part):
    envelope_id: str
    limits: dict[str, float]
    calls: NonNegativeInt
    """Calls spent so far."""


class Call(Link):
    """A call ended, became unknown, or had its outcome settled or changed. A call's last one stands."""

    kind: Literal["call"]
    invocation_id: str
    """The call's id."""
    server: str
    tool: str
    envelope_id: str
    run: str | None = None
    """The name of its run. Receipts from before there were runs lack this field."""
    parent_ref: str
    """The call that this one undoes, or else the nearest that delegated to it, or else its envelope."""
    approval_ref: str | None
    approved_by: str | None
    denied_by: str | None
    """A person, `policy` or `expiry`."""
    terminal_state: Literal["completed", "failed", "cancelled", "denied", "unknown"]
    effect: Literal["none", "unknown", "applied", "failed", "compensated"]
    verdict: Verdict | None
    truncated: bool
    """The real end of the work was not seen."""
    usage_so_far: Usage
    arguments_digest: Keyed
    answer_digest: Keyed | None
    effect_digest: Sha256 | None
    """Of `[server, tool, arguments_digest, effect, answer_digest]` as compact ASCII JSON. Null if never sent."""
    effect_cursor: NonNegativeInt
    """The writes sent so far under its envelope."""
    replay_ref: str
    """What to give `mcp-durable replay`."""
    trace_id: str
    workspace_trust: Literal["named", "user", "trusted_workspace", "command_line"]
    """Why its catalog was trusted."""
    task_isolation: str
    """`shared`, or the envelope whose own upstream processes it used."""
    credential_origin: list[str] | None
    """Where the upstream's credentials came from, never their values."""
    loop_budget: LoopBudget | None
    """The nearest budget over it."""
    tool_response_state: Literal["result", "error", "unanswered", "never_sent"]


class Preconditions(Part):
    arguments_digest: Keyed
    tool_digest: str | None
    entry_digest: str
    envelope_id: str
    not_before: AwareDatetime | None


class TimeoutPolicy(Part):
    expires_at: AwareDatetime
    on_expiry: Literal["deny", "fail", "cancel", "unknown"]


class Suspension(Link):
    """A call was held, or that hold ended."""

    kind: Literal["suspension"]
    execution_id: str
    """The call's id."""
    run: str | None = None
    """The name of its run. Receipts from before there were runs lack this field."""
    job_ref: Keyed | None
    pause_reason: str
    held_at: AwareDatetime
    checkpoint_ref: Keyed
    """The seal that binds its checkpoint to its arguments."""
    capability_set: Scope | None
    """Its envelope's scope."""
    cancellation_epoch: NonNegativeInt
    effect_cursor: NonNegativeInt
    resume_condition: str
    """What it waits for."""
    resume_preconditions: Preconditions
    """What must still hold then."""
    timeout_policy: TimeoutPolicy
    terminal_verdict: (
        Literal["approved", "resumed", "superseded", "expired", "completed", "failed", "cancelled", "denied", "unknown"]
        | None
    )
    """How the hold ended: `superseded` is by another hold. Null as it begins."""
    replay_ref: str


class Cancellation(Link):
    """A call or an envelope was cancelled, and the cancel's fate is known."""

    kind: Literal["cancellation"]
    subject: str
    """The call's or the envelope's id."""
    requested_by: str
    requested_at: AwareDatetime
    reason_digest: Keyed | None
    cancellation_epoch: NonNegativeInt
    run_step: NonNegativeInt
    """The envelope's calls when the cancel was asked for."""
    absorbed_at: AwareDatetime
    """When it took hold."""
    effect_cursor: NonNegativeInt
    retry_after: float | None
    """For how many seconds a root envelope refuses new calls."""
    terminal_verdict: Literal["stopped", "too_late", "effect_unknown"]
    terminal_ack: Ack
    """For an envelope, the weakest among its calls."""


class Delegation(Link):
    """An envelope was issued, or it and its calls have ended."""

    kind: Literal["delegation"]
    envelope_id: str
    parent_id: str | None
    state: Literal["issued", "ended", "cancelled"]
    delegator: str
    delegatee: str
    tool_call_id: str | None
    """The call that it was issued for, under a `delegate` rule."""
    capability_scope: Scope
    expires_at: AwareDatetime | None
    cancellation_epoch: NonNegativeInt
    effect_cursor: NonNegativeInt
    terminal_ack: Ack | None
    """Null as it is issued."""


class ScopeState(Link):
    """An envelope was paused, or it and its calls have ended."""

    kind: Literal["scope"]
    scope_id: str
    """The envelope's id."""
    state: Literal["paused", "ended", "cancelled"]
    runtime_state_digest: Sha256
    """Of its state, epoch, budget, upstreams and counts."""
    service_graph: list[str]
    """The upstreams that its subtree used."""
    turn_cursor: NonNegativeInt
    """Its subtree's calls."""
    step_budget: dict[str, float] | None
    effect_cursor: NonNegativeInt
    disposal_verdict: Literal["retained", "clean", "unknown_effects"]


class Finalization(Link):
    """A connection has ended, and its calls have too."""

    kind: Literal["finalization"]
    connection_id: str
    disconnected_at: AwareDatetime
    truncated: bool
    """It died with its worker, some time before `disconnected_at`."""
    session_lineage: list[str]
    """The connections that made or joined its calls."""
    worker_set: list[str]
    disconnect_epoch: NonNegativeInt | None
    """Its envelope's epoch at the disconnect. Null if it made no call."""
    reconnect_state: Literal["none", "rejoined"]
    draft_commit: NonNegativeInt
    """Answers that are recorded and not delivered."""
    effect_cursor: NonNegativeInt | None
    finalization_verdict: Literal["clean", "undelivered", "unknown_effects"]


class CapabilityDiff(Part):
    added: list[str]
    removed: list[str]
    changed: list[str]


class Surface(Link):
    """A client's view of an upstream's identity or tools differs from the last one."""

    kind: Literal["surface"]
    server: str
    client_surface: str | None
    """The client's name."""
    core_version: str
    """The proxy's."""
    session_file_mode: Literal["read-only", "writable"]
    """The journal's."""
    catalog_write_scope: str | None
    server_identity: dict[str, str] | None
    """Its name and version, as it gave them."""
    capability_diff: CapabilityDiff | Sha256
    """Tool names, or their digest if they take more than 1 MiB."""


class Head(Link):
    """The last line of an export, made at `at`. It vouches for all before it, and is no part of later exports."""

    kind: Literal["head"]
    archived: NonNegativeInt = 0
    """The receipts up to this one had been archived, and the export begins after them. Older heads leave it out."""


Receipt = Call | Suspension | Cancellation | Delegation | ScopeState | Finalization | Surface | Head
_RECEIPT: TypeAdapter[Receipt] = TypeAdapter(Annotated[Receipt, Field(discriminator="kind")])


def parse(payload: bytes | str) -> Receipt:
    """Checks the shape alone: `receipts.verify` checks that it is genuine."""
    return _RECEIPT.validate_python(json.loads(payload))


def schemas() -> dict[str, dict[str, Any]]:
    """By kind."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    found = (model.model_json_schema() for model in get_args(Receipt))
    return {schema["properties"]["kind"]["const"]: {**dialect, **schema} for schema in found}


if __name__ == "__main__":
    for kind, schema in schemas().items():
        (Path(__file__).with_name("schemas") / f"{kind}.json").write_text(json.dumps(schema, indent=2) + "\n")
