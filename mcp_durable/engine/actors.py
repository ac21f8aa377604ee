"""Who acts on calls and envelopes: an agent, an approver or an operator.

An agent has its own envelope's subtree, and an operator everything. An approver is no operator, and only decides the
calls for which a rule names them.
"""

from dataclasses import dataclass

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import approvers, principals
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope, Standing
from mcp_durable.core.errors import Refusal
from mcp_durable.engine.callers import Caller
from mcp_durable.platform.files import user_name


@dataclass(frozen=True)
class Actor:
    name: str
    chain: Chain = ()
    """An agent's own."""
    subtrees: tuple[str, ...] = ("/",)
    """Those whose calls it sees: its own, and its kin's."""
    names: tuple[str, ...] = ()
    """By which a rule may name it as an approver."""
    only_approves: bool = False

    @classmethod
    def local_operator(cls) -> "Actor":
        return cls(user_name(), names=approvers.names_of(principals.LOCAL + user_name()))

    @classmethod
    def agent(cls, caller: Caller) -> "Actor":
        return cls(caller.envelope.delegatee, caller.chain, caller.subtrees)

    @classmethod
    def person(cls, caller: Caller, *, operator: bool) -> "Actor":
        """The holder of an access token or of an operator's token, under their own name."""
        if caller.envelope.standing is Standing.PAUSED:
            raise Refusal(f"The token's envelope {caller.envelope.id} is paused. Nothing was done.", code="forbidden")
        names = approvers.names_of(caller.principal, caller.envelope.roles)
        return cls(caller.principal, names=names, only_approves=not operator)

    @property
    def envelope(self) -> Envelope | None:
        return self.chain[-1] if self.chain else None

    @property
    def subtree(self) -> str:
        return self.envelope.path if self.envelope else "/"

    def sees(self, call: Call, settings: Settings) -> bool:
        if self.envelope and call.expects:  # its arguments were captured, which may be more than an agent may read
            return False
        if not self.only_approves:
            return call.within(self.subtrees)
        if not call.met_approval:
            return False
        rules = call.rule, settings.rule_for_call(call)
        return any(approvers.is_named(rule.approval, self.names) for rule in rules)

    def require_person(self, action: str) -> None:
        if self.envelope:
            raise Refusal(f"Only an operator can {action}, and never with a delegate's token.", code="forbidden")

    def require_operator(self, action: str) -> None:
        self.require_person(action)
        if self.only_approves:
            why = f"Only an operator can {action}. You can approve and deny the calls for which a rule names you."
            raise Refusal(why, code="forbidden")
