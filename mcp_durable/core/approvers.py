"""Who may approve a call.

An approver has several names: their own, and `role:NAME` for each of their roles. An approval keeps them, so that the
rule of the moment can be held against it when the call is sent.
"""

from collections.abc import Iterable, Sequence

from mcp_durable.core import envelopes, patterns, principals
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.rules import Approval


def names_of(principal: str, roles: Iterable[str] = ()) -> tuple[str, ...]:
    return principal, *(principals.ROLE + role for role in roles)


def is_named(approval: Approval | None, names: Sequence[str]) -> bool:
    named = approval.by if approval else None
    return any(patterns.matches(pattern, name) for pattern in named or () for name in names)


def excluding(approvals: Iterable[Approval], names: Sequence[str]) -> Approval | None:
    """One of these that names its approvers, and not this one."""
    return next((each for each in approvals if each.by is not None and not is_named(each, names)), None)


def spoken(approval: Approval) -> str:
    return " or ".join(approval.by or ()) or "nobody"


def is_own(chain: Chain, approver: str) -> bool:
    """Whether the calls under this chain are the approver's, or their delegates'. One name is one person.

    The OS user is left out: on one's own machine, approving one's own agent is what approvals are for.
    """
    if not approver.startswith((principals.OAUTH, principals.OPERATOR)):
        return False
    holder = envelopes.holder(chain)
    caller = holder.delegatee if holder.parent_id else holder.principal.removeprefix(principals.OAUTH)
    return caller == approver.partition(":")[2]
