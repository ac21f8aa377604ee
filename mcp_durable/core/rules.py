"""A tool's rule: what the user says about it under `durable.tools`.

These models are also the configuration's schema, and their docstrings its reference. A call keeps the rule that it was
accepted under, and `core.gate` holds it to the rule of the moment too.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mcp_durable.core import paths, principals
from mcp_durable.core.conditions import Condition, evaluate
from mcp_durable.core.folding import Clash, ReadKeys, Steps
from mcp_durable.core.grants import Conditions, Grant
from mcp_durable.core.hints import NAMES, UNSAID, Hints, selector
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.limits import CallCap, CallRate, Limit
from mcp_durable.core.model import Amount, Duration, Model
from mcp_durable.core.units import DAY


class EffectClass(StrEnum):
    READ = "read"
    IDEMPOTENT = "idempotent"
    WRITE = "write"


BY_CAUTION = (EffectClass.READ, EffectClass.IDEMPOTENT, EffectClass.WRITE)
PackName = Literal["filesystem", "git", "memory"]


def _checked_path(path: str) -> str:
    paths.steps(path)
    return path


def _checked_argument(path: str) -> str:
    root, *rest = paths.steps(path)
    if root != "arguments" or not rest:
        raise ValueError(f"{path!r} names no argument; write a path such as $.arguments.ref")
    return path


def _checked_reading(path: str) -> str:
    if paths.steps(path)[0] not in ("output", "text"):
        raise ValueError(f"{path!r} is not in what the read returns; write $.output, $.text or a path below $.output")
    return path


def _checked_approver(name: str) -> str:
    if not name.startswith((principals.ROLE, *principals.KINDS)):
        raise ValueError(
            f"{name!r} does not say what it names; write role:NAME, oauth:NAME, operator:NAME or local:USER"
        )
    return name


def _known_before_sending(conditions: list[Condition]) -> list[Condition]:
    for each in conditions:
        if paths.steps(each.path)[0] not in ("arguments", "principal", "roles"):
            raise ValueError(f"{each.path} is not known before a call is sent; use $.arguments, $.principal or $.roles")
    return conditions


Approvers = Annotated[list[Annotated[str, AfterValidator(_checked_approver)]], Field(min_length=1)]
Interval = Annotated[Duration, Field(gt=0)]
Test = Annotated[Conditions, Field(min_length=1)]


class Step(Model):
    """A call that the proxy makes to another tool of the same server."""

    tool: str
    """The tool's name at the upstream."""
    arguments: Annotated[JsonObject, AfterValidator(paths.check_template)] = {}
    """A template: each string that is a path is replaced by the value there."""


class PackStep(Step):
    pack: PackName | None = None
    """The pack whose code works the step out, where no template could."""


class Capture(PackStep):
    """A read, made just before each call and just after it, of what the call replaces."""

    value: Annotated[str, AfterValidator(_checked_reading)] = "$.output"
    """The part of its result that counts. `compensate` has it as `$.before`, and is sent only if it is unchanged."""

    @model_validator(mode="after")
    def _can_be_made_first(self) -> Self:
        for root, *_ in paths.read_by(self.arguments):
            if root not in ("arguments", "principal", "roles", "call_id"):
                raise ValueError(f"$.{root} is not known before a call is sent, so a capture cannot use it")
        return self


class Undo(PackStep):
    """The call that undoes another."""


class Approval(Model):
    """A person must agree before the call is sent. `true` is short for `{}`."""

    when: Conditions = []
    """Ask only when this holds, or cannot be judged."""
    by: Approvers | None = None
    """Who may approve: patterns such as `role:finance`, `oauth:NAME`, `operator:NAME` or `local:USER`.

    By default, any operator.
    """
    expires: Duration = 3 * DAY
    """The call is denied when nobody has decided by then."""
    elicit: bool = False
    """Also ask through the client's own elicitation prompt."""
    remind_every: Interval | None = None
    """Send the `reminder` webhook this often."""
    escalate_after: Duration | None = None
    """Tell the webhooks marked `escalation` when nobody has decided by then."""

    @model_validator(mode="after")
    def _asks_one_party(self) -> Self:
        if self.elicit and self.by:
            raise ValueError("elicit asks the caller's own user, and by names who may approve; keep one of the two")
        return self


class Denial(Model):
    """Calls that are refused, whoever would approve them. `true` is short for `{}`, which refuses all."""

    when: Annotated[Conditions, AfterValidator(_known_before_sending)] = []
    """Refuse when this holds, or cannot be judged."""
    reason: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """What the caller is told, in place of the condition."""


class Reconcile(PackStep):
    """A probe that asks the upstream whether a call whose answer was lost took effect."""

    after: Duration = 5.0
    """How long to wait before probing."""
    applied_if: Test | None = None
    """What the probe's output shows when the call took effect. Only a pack's probe needs none."""
    trust_absence: bool = False
    """Settle `not_applied` on an empty probe even when the upstream may still be working on the call."""

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if not (self.applied_if or self.pack):
            raise ValueError('a probe needs the key "applied_if"')
        return self


class Job(Model):
    """Turns a start, poll and cancel trio of tools into one call that ends when the job does."""

    ref: Annotated[str, AfterValidator(_checked_path)]
    """Where the start's output names the job. Later steps read it as `$.job`."""
    poll: Step
    """Asks how the job stands."""
    done_if: Test
    """What a poll's output shows when the job has succeeded."""
    failed_if: Test | None = None
    """What a poll's output shows when the job has failed."""
    cancel: Step | None = None
    """Stops the job."""
    progress: Annotated[str, AfterValidator(_checked_path)] | None = None
    """Where a poll's output has a number to pass on as progress."""
    every: Interval = 5.0
    """The time between polls. Polls that fail back off from it."""
    max_every: Interval | None = None
    """Let the time between polls grow up to this."""
    timeout: Duration = DAY
    """How long the job may take."""
    on_timeout: Literal["cancel", "unknown"] = "cancel"
    """At the timeout, cancel the job, or leave it running and mark the call `unknown`."""


def _approval_shorthand(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    return value


def _denial_shorthand(value: object) -> object:
    if value is None or isinstance(value, bool):
        return [{}] if value else []
    return [value] if isinstance(value, dict) else value


def _cap_shorthand(value: object) -> object:
    return value if value is None or isinstance(value, dict) else {"calls": value}


class Rule(Model):
    """How calls to the matching tools are treated. Later matches win, key by key."""

    hide: bool = False
    """Neither list the tool nor accept calls to it."""
    rename: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")] | None = None
    """The name that clients see."""
    pin: bool | None = None
    """Withhold the tool when its definition changes, until the change is accepted."""
    effect: EffectClass | None = None
    """Overrides the tool's annotations. It decides re-sending, and nothing else."""
    deadline: Duration | None = None
    """Cancel the call after this long running. By default none while a caller waits, then 1h."""
    dedupe: Literal["undelivered", "always", "off"] = "undelivered"
    """Which twins stop a repeat: those whose answer was never delivered, all of them, or none."""
    on_disconnect: Literal["cancel", "finish"] = "cancel"
    """What a closed 2026-07-28 HTTP stream does to a call that has no key and no run."""
    record: Literal["payloads", "digests"] | None = None
    """With `digests`, arguments and results are dropped as soon as the call no longer needs them."""
    cost: Amount = 0
    """Units that each call spends from `max_cost` budgets."""
    resolve: Literal["agent", "operator"] = "agent"
    """Who may give a verdict on an unknown outcome."""
    key_from: Annotated[str, AfterValidator(_checked_argument)] | None = None
    """The argument that is a write's idempotency key, such as `$.arguments.ref`. It wins over the caller's own key."""
    idempotency_arg: str | None = None
    """An argument that the upstream takes as an idempotency key. The proxy fills it."""
    approval: Annotated[
        Approval | None, BeforeValidator(_approval_shorthand, json_schema_input_type=Approval | bool | None)
    ] = None
    """Hold calls for a person's approval."""
    deny: Annotated[
        list[Denial], BeforeValidator(_denial_shorthand, json_schema_input_type=Denial | list[Denial] | bool | None)
    ] = []
    """Refuse the calls that any of these describes. One needs no list around it."""
    rate_limit: CallRate | None = None
    """Limit how often the matching tools are called, all of them together."""
    max_concurrent: Annotated[
        CallCap | None, BeforeValidator(_cap_shorthand, json_schema_input_type=CallCap | int | None)
    ] = None
    """Limit how many calls to the matching tools run at once, all of them together."""
    reconcile: Reconcile | None = None
    """Settle unknown outcomes by asking the upstream."""
    capture: Capture | None = None
    """Keep what each call replaces, so that `compensate` can put it back."""
    compensate: Undo | None = None
    """The call that undoes this one."""
    no_undo: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """Why calls cannot be undone, for a tool that has no `compensate`."""
    job: Job | None = None
    """Follow the job that this tool starts."""
    delegate: Grant | None = None
    """Hand each call a child token with this grant."""

    def written(self) -> JsonObject:
        """As a checkpoint stores it."""
        return self.model_dump(mode="json", exclude_unset=True) if self.model_fields_set else {}


class RuleInDoubt(Rule):
    """A tool's last good rule, while the files that hold the rules do not load."""

    fault: Annotated[str, Field(exclude=True)]
    stops_reads: Annotated[bool, Field(exclude=True)]
    """What does not load may be meant for this very tool."""

    @classmethod
    def of(cls, rule: Rule, fault: str, *, stops_reads: bool) -> "RuleInDoubt":
        given = {name: getattr(rule, name) for name in rule.model_fields_set}
        return cls.model_construct(**given, fault=fault, stops_reads=stops_reads)


NO_RULE = Rule.model_construct()


def checked_pattern(pattern: str) -> str:
    if mistakes := selector(pattern).mistakes:
        raise ValueError(f"{mistakes[0]!r} is no hint; write one of {', '.join(NAMES)}, or one of those after 'not'")
    return pattern


def checked_rules(rules: dict[str, Rule]) -> dict[str, Rule]:
    for pattern, rule in rules.items():
        if selector(pattern).tests and (rule.pin is not None or rule.rename):
            raise ValueError(f"{pattern!r} goes by hints, which a server can change, so it cannot have pin or rename")
    return rules


def rule_for(rules: Mapping[str, Rule], server: str, tool: str, hints: Hints = UNSAID) -> Rule:
    merged: JsonObject = {}
    for pattern, rule in rules.items():
        if selector(pattern).matches(f"{server}/{tool}", hints):
            for name in rule.model_fields_set:
                value = getattr(rule, name)
                merged[name] = value.over(pattern) if isinstance(value, Limit) else value
    return Rule.model_construct(**merged) if merged else NO_RULE


def over_pack(own: Rule, packed: Rule) -> Rule:
    """The user's keys win. A pack's undo and probe rest on its capture, so the three stand or fall together."""
    if not packed.model_fields_set:
        return own
    given = {name: getattr(own, name) for name in own.model_fields_set}
    brought = {name: getattr(packed, name) for name in packed.model_fields_set - given.keys()}
    if given.keys() & {"compensate", "no_undo"}:
        brought.pop("compensate", None)
        brought.pop("no_undo", None)
    capture = given.get("capture", packed.capture)
    if own.record == "digests" or capture is None or capture.pack is None:
        brought.pop("reconcile", None)
        if brought.pop("compensate", None):
            brought["no_undo"] = "its rule keeps the pack from capturing what it replaces"
    steps = (given.get(name, brought.get(name)) for name in ("compensate", "reconcile"))
    if not any(step and step.pack for step in steps):
        brought.pop("capture", None)
    return Rule.model_construct(**brought, **given)


def effect_class(definition: JsonObject, rule: Rule, *, trust_annotations: bool) -> EffectClass:
    """A tool's name is never evidence: one that says nothing is a write."""
    if rule.effect is not None:
        return rule.effect
    hints = object_at(definition, "annotations") if trust_annotations else {}
    if hints.get("readOnlyHint") is True:
        return EffectClass.READ
    return EffectClass.IDEMPOTENT if hints.get("idempotentHint") is True else EffectClass.WRITE


def _read_by(rule: Rule) -> Iterator[Steps]:
    """Every path that the rule reads or writes."""
    conditions = list(rule.approval.when) if rule.approval else []
    conditions += [condition for denial in rule.deny for condition in denial.when]
    steps: list[Step | None] = [rule.reconcile, rule.capture, rule.compensate]
    if rule.idempotency_arg:
        yield "arguments", rule.idempotency_arg
    if rule.key_from:
        yield paths.steps(rule.key_from)
    if rule.reconcile:
        conditions += rule.reconcile.applied_if or ()
    if job := rule.job:
        conditions += [*job.done_if, *(job.failed_if or ())]
        steps += [job.poll, job.cancel]
        yield paths.steps(job.ref)
    for condition in conditions:
        yield from condition.reads()
    for step in filter(None, steps):
        yield from paths.read_by(step.arguments)


def clash_with(rule: Rule, arguments: Any) -> Clash | None:
    """A key of the arguments that the server may take for one that the rule reads or writes."""
    if rule is NO_RULE:
        return None
    return ReadKeys.along(_read_by(rule)).clash({"arguments": arguments})


def needs_approval(approval: Approval, facts: JsonObject) -> bool:
    return evaluate(approval.when, facts) is not False


def denial(rule: Rule, facts: JsonObject) -> str | None:
    """Why the rule refuses the call, if it does.

    A condition that is plainly false lets it pass, so a denial for interns asks nothing of anyone else's arguments.
    """
    for each in rule.deny:
        if False in (verdicts := [evaluate(condition, facts) for condition in each.when]):
            continue
        when = " and ".join(map(str, each.when))
        why = each.reason or (f"its rule denies it when {when}" if when else "its rule denies every call")
        return (
            why if all(verdicts) else f"{why.rstrip('.')} (a value that the rule reads is missing, or of another type)"
        )
    return None
