"""Envelopes: who may call what, how much, and until when.

A *chain* is an envelope with its ancestors, root first. Every check reads the whole chain, so a child can do
nothing that an ancestor may not, whatever its own record says.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from mcp_durable.core import conditions, jsontext, patterns, principals
from mcp_durable.core.calls import RUN_PREFIX
from mcp_durable.core.errors import Refusal
from mcp_durable.core.folding import ReadKeys
from mcp_durable.core.grants import Budget, Grant, Permit
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.tracing import TraceContext
from mcp_durable.core.units import spoken_moment, spoken_number

MAX_DEPTH = 16
MOST_SCOPE = 2**20
"""In bytes of JSON. A scope is stored, and is read and sent with each call."""


class Standing(StrEnum):
    ACTIVE = auto()
    PAUSED = auto()
    CANCELLED = auto()
    ENDED = auto()


class Allowance(Struct, frozen=True):
    """What a user has spent of one role's budget."""

    since: float
    budget: JsonObject
    """As the setting had it at the latest call."""
    calls: int = 0
    cost: float = 0
    last_twin: str | None = None
    repeats: int = 0


class Envelope(Struct, frozen=True, gc=False):
    id: str
    path: str
    """The ids from the root down to this one, as `/root/child/`."""
    principal: str
    delegator: str
    delegatee: str
    created_at: float
    scope: list[Any] = field(default_factory=lambda: ["*"])
    """Permits, as they are written."""
    budget: JsonObject = {}
    expires_at: float | None = None
    isolation: str = ""
    """The id of the nearest envelope in the chain that has upstream processes of its own."""
    tool_call_id: str | None = None
    trace: TraceContext | None = None
    """The trace context of the call that delegated."""
    token_digest: str | None = None
    run: str | None = None
    """The name of the nearest run in its chain."""

    epoch: int = 0
    standing: Standing = Standing.ACTIVE
    retry_at: float | None = None
    ended_at: float | None = None
    attempt: str | None = None
    """A run's latest."""
    roles: tuple[str, ...] = ()
    """A root's are those of its user's newest token. A delegate's are those that it was issued under."""
    roles_at: float = 0
    """When that token was issued."""
    allowances: dict[str, Allowance] = {}
    """A root's, by role."""

    calls: int = 0
    """This and the counters below cover the whole subtree."""
    cost: float = 0
    writes: int = 0
    last_twin: str | None = None
    repeats: int = 0

    @property
    def ids(self) -> list[str]:
        return ids_in(self.path)

    @property
    def parent_id(self) -> str | None:
        return self.ids[-2] if len(self.ids) > 1 else None

    @property
    def is_run(self) -> bool:
        return self.id.startswith(RUN_PREFIX)

    @property
    def permits(self) -> list[Permit]:
        return [
            Permit.model_construct(tool=each) if isinstance(each, str) else Permit.model_validate(each)
            for each in self.scope
        ]


Chain = Sequence[Envelope]
Spender = TypeVar("Spender", Envelope, Allowance)


def root(envelope_id: str, principal: str, now: float) -> Envelope:
    return Envelope(envelope_id, f"/{envelope_id}/", principal, principal, principal, now)


def without_runs(chain: Chain) -> Chain:
    """A run is no delegation: its calls are made by whoever holds its parent."""
    return chain if chain[-1].run is None else [each for each in chain if not each.is_run]


def holder(chain: Chain) -> Envelope:
    """Whose requests a limit counts these as: the user's, or that of a token which the OS user gave out.

    Whoever delegates further shares their own limit, or else each new token would bring a new one.
    """
    given_out = len(chain) > 1 and not (chain[1].is_run or chain[1].tool_call_id)
    return chain[1] if given_out and chain[0].principal.startswith(principals.LOCAL) else chain[0]


def death(chain: Chain, now: float) -> str | None:
    """Why the chain's last envelope is dead for good, if it is."""
    for each in chain:
        if each.standing is Standing.ENDED:
            return f"envelope {each.id} has ended"
        if each.standing is Standing.CANCELLED:
            return f"envelope {each.id} was cancelled"
        if each.expires_at is not None and each.expires_at <= now:
            return f"envelope {each.id} expired at {spoken_moment(each.expires_at)}"
    return None


def paused(chain: Chain) -> Envelope | None:
    for each in chain:
        if each.standing == Standing.PAUSED:
            return each
    return None


def lists(chain: Chain, name: str) -> bool:
    """Whether some call to `name` could be in scope."""
    return all(any(patterns.matches(permit.tool, name) for permit in each.permits) for each in chain[1:])


def facts(chain: Chain, roles: Sequence[str], arguments: Any) -> JsonObject:
    """What the conditions of a scope, an approval and a denial can read."""
    return {"arguments": arguments, "principal": chain[0].principal, "roles": list(roles)}


def unmet(permits: Iterable[Permit], name: str, facts: JsonObject, scope: str = "its scope") -> str | None:
    """Why none of these permits allows the call."""
    named = [permit for permit in permits if patterns.matches(permit.tool, name)]
    if any(not permit.when for permit in named):
        return None
    read = ReadKeys.along(path for permit in named for condition in permit.when for path in condition.reads())
    if clash := read.clash(facts):
        return f"{clash}, which {scope} reads"
    if any(conditions.evaluate(permit.when, facts) for permit in named):
        return None
    needs = " or ".join(" and ".join(map(str, permit.when)) for permit in named)
    return f"{name} is outside {scope}" + (f", which needs {needs}" if needs else "")


def out_of_scope(chain: Chain, name: str, arguments: Any) -> str | None:
    for each in chain[1:]:
        if why := unmet(each.permits, name, facts(chain, each.roles, arguments), f"the scope of envelope {each.id}"):
            return why
    return None


def counting(spender: Spender, twin: str, cost: float) -> Spender:
    repeats = spender.repeats + 1 if spender.last_twin == twin else 1
    return replace(
        spender, calls=spender.calls + 1, cost=round(spender.cost + cost, 9), last_twin=twin, repeats=repeats
    )


def not_counting(spender: Spender, cost: float) -> Spender:
    return replace(spender, calls=spender.calls - 1, cost=round(spender.cost - cost, 9))


def spend(chain: Chain, twin: str, cost: float) -> list[Envelope]:
    return [counting(each, twin, cost) for each in chain]


def refund(chain: Chain, cost: float) -> list[Envelope]:
    return [not_counting(each, cost) for each in chain]


def broken_limit(spender: Envelope | Allowance, cost: float, *, admitting: bool) -> str | None:
    """For counters that include the call."""
    spent = {"max_calls": spender.calls, "max_cost": spender.cost if cost else 0}
    if admitting:
        spent["max_identical"] = spender.repeats
    for name, amount in spent.items():
        if name in spender.budget and amount > spender.budget[name]:
            return f"{name} is {spoken_number(spender.budget[name])}"
    return None


def overspent(chain: Chain, cost: float, *, admitting: bool) -> str | None:
    """The budget that is broken by a chain whose counters include the call."""
    for each in chain:
        if each.budget and (limit := broken_limit(each, cost, admitting=admitting)):
            return f"the budget of envelope {each.id} is spent ({limit})"
    return None


def _too_wide(part: str) -> Refusal:
    return Refusal(f"The grant is wider than its parent: {part}. Nothing was issued.", code="grant_too_wide")


def _narrowed(permit: Permit, parent: Envelope) -> list[Permit]:
    """`permit` under the conditions of each of the parent's permits that covers it."""
    covering = [outer for outer in parent.permits if patterns.covers(outer.tool, permit.tool)]
    if not covering:
        raise _too_wide(f"scope {permit.tool!r} is not inside {[outer.tool for outer in parent.permits]}")
    if any(not outer.when for outer in covering):
        return [permit]
    fitting = [
        outer
        for outer in covering
        if not any(conditions.loosens(inner, limit) for inner in permit.when for limit in outer.when)
    ]
    if not fitting:
        asked, allowed = (" and ".join(map(str, each.when)) for each in (permit, covering[0]))
        raise _too_wide(f"scope {permit.tool!r} asks for {asked}, and the parent needs {allowed}")
    return [
        Permit(tool=permit.tool, when=[*outer.when, *(each for each in permit.when if each not in outer.when)])
        for outer in fitting
    ]


def _scope_under(parent: Envelope, grant: Grant) -> list[Any]:
    scope, size = [], 0
    for permit in grant.scope:
        narrowed = [each.written() for each in _narrowed(permit, parent)]
        if (size := size + len(jsontext.encode(narrowed))) > MOST_SCOPE:
            why = f"The scope comes to at least {size} bytes; the limit is {MOST_SCOPE}. Nothing was issued."
            raise Refusal(why, code="too_large")
        scope += narrowed
    return scope


def limits_under(chain: Chain, budget: Budget, *, for_run: bool = False) -> JsonObject:
    """The budget as it is stored. Raises `Refusal` for a limit above an ancestor's."""
    limits = budget.model_dump(include=set(Budget.model_fields), exclude_none=True)
    distance = 0 if for_run else 1  # in levels of delegation, which a run is not
    for ancestor in reversed(chain):
        for name, most in ancestor.budget.items():
            most = most - distance if name == "max_depth" else most
            if most < 0:
                raise _too_wide(f"envelope {ancestor.id} allows no further delegation (max_depth)")
            if limits.get(name, 0) > most:
                asked, allowed = spoken_number(limits[name]), spoken_number(most)
                raise _too_wide(f"{name} is {asked}, and envelope {ancestor.id} allows {allowed}")
        distance += not ancestor.is_run
    return limits


def child(chain: Chain, grant: Grant, envelope_id: str, delegatee: str, now: float) -> Envelope:
    """Raises `Refusal`, naming the part at fault, for a grant that is wider than its parent."""
    parent, holders = chain[-1], without_runs(chain)
    giver = holders[-1]
    if why := death(chain, now):
        raise Refusal(f"Nothing was issued: {why}.", code="dead_envelope")
    if len(holders) > MAX_DEPTH:
        raise _too_wide(f"it would be {len(holders)} levels deep, and the limit is {MAX_DEPTH}")
    expires_at = giver.expires_at if grant.ttl is None else now + grant.ttl
    if giver.expires_at is not None and expires_at is not None and expires_at > giver.expires_at:
        raise _too_wide(f"its ttl ends after the parent expires, at {spoken_moment(giver.expires_at)}")
    return Envelope(
        id=envelope_id,
        path=f"{parent.path}{envelope_id}/",
        principal=parent.principal,
        delegator=giver.delegatee,
        delegatee=delegatee,
        created_at=now,
        scope=_scope_under(parent, grant),
        budget=limits_under(chain, grant),
        expires_at=expires_at,
        isolation=envelope_id if grant.isolate else parent.isolation,
        run=parent.run,
        epoch=parent.epoch,
        roles=parent.roles,
    )
