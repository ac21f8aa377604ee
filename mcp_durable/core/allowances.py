"""The budgets of roles. Each user has one of their own for each role, which their delegates and runs share.

What is spent is kept in the user's root envelope, so it changes in the same transaction as every other budget.
"""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Allowance, Envelope
from mcp_durable.core.events import CallDenied
from mcp_durable.core.grants import Role


def _current(root: Envelope, name: str, role: Role, now: float) -> Allowance:
    """With the budget as the setting has it now."""
    spent = root.allowances.get(name)
    if spent is None or _renewal(spent, role) <= now:
        return Allowance(now, role.budget)
    return replace(spent, budget=role.budget)


def _renewal(spent: Allowance, role: Role) -> float:
    return math.inf if role.ttl is None else spent.since + role.ttl


def spend(root: Envelope, payers: Mapping[str, Role], call: Call, now: float) -> tuple[str, Envelope]:
    """The role that pays, and the root with the call counted. If none has room, it is the one that is renewed first."""
    counted = {
        name: envelopes.counting(_current(root, name, role, now), call.twin, call.cost) for name, role in payers.items()
    }
    with_room = [name for name, each in counted.items() if not envelopes.broken_limit(each, call.cost, admitting=True)]
    name = with_room[0] if with_room else min(counted, key=lambda each: _renewal(counted[each], payers[each]))
    return name, replace(root, allowances={**root.allowances, name: counted[name]})


def refund(root: Envelope, call: Call) -> Envelope:
    """A budget that was renewed since the call was accepted has nothing to get back."""
    spent = root.allowances.get(call.paid_by) if call.paid_by else None
    if call.paid_by is None or spent is None or call.created_at < spent.since:
        return root
    return replace(root, allowances={**root.allowances, call.paid_by: envelopes.not_counting(spent, call.cost)})


def overspent(root: Envelope, roles: Mapping[str, Role], call: Call, now: float) -> CallDenied | None:
    """For a root whose counters include the call."""
    if call.paid_by is None or (role := roles.get(call.paid_by)) is None:
        return None
    spent = _current(root, call.paid_by, role, now)
    if call.created_at < spent.since or not (
        limit := envelopes.broken_limit(spent, call.cost, admitting=not call.version)
    ):
        return None
    why = f"the budget of the role {call.paid_by} is spent ({limit})"
    return CallDenied(now, by="policy", reason=why, retry_at=None if role.ttl is None else _renewal(spent, role))
