"""What a caller may do: all that its envelopes allow, and for a user of the OAuth issuer, that its roles do too.

Roles add up. A call is allowed if any one of them allows it, and is paid for by that role's own budget. So another role
never takes anything away, and never lends its budget to a tool that it does not have.

The proxy learns of a user's roles only from their tokens. A request goes by its own token. What acts later with no
token at hand, a held call or a delegate, needs both the roles that it began with and those of the user's newest token.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import envelopes, jsontext, patterns, principals
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.errors import Refusal
from mcp_durable.core.grants import Role
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import PauseReason

Roles = Mapping[str, Role] | None
"""The setting. Without it, roles give nothing and take nothing away."""

_MOST_NAMED = 10


class Rights(Struct, frozen=True):
    chain: Chain
    roles: Roles
    """`None` too for a caller who is no user of the issuer."""
    role_sets: Sequence[Sequence[str]]
    """Each of these must allow what it does. The newest is last."""

    @classmethod
    def of(cls, chain: Chain, roles: Roles) -> "Rights":
        """For a request. Its caller's root has the roles of its own token, and a delegate's is the journal's."""
        return cls._with(chain, roles, chain[-1].roles, has_token=len(chain) == 1)

    @classmethod
    def behind(cls, call: Call, chain: Chain, roles: Roles) -> "Rights":
        """`chain` is the journal's."""
        waits_for_server = call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE and not call.promised
        is_fresh = call.version == 0 or waits_for_server
        return cls._with(chain, roles, call.roles, has_token=is_fresh and len(envelopes.without_runs(chain)) == 1)

    @classmethod
    def _with(cls, chain: Chain, roles: Roles, own: Sequence[str], *, has_token: bool) -> "Rights":
        root = chain[0]
        if root.principal.startswith(principals.OPERATOR):
            return cls(chain, {}, [()])
        role_sets = [own] if has_token or own == root.roles else [own, root.roles]
        return cls(chain, roles if root.principal.startswith(principals.OAUTH) else None, role_sets)

    @property
    def narrowed(self) -> bool:
        """It may have less than the whole catalog."""
        return self.roles is not None or len(self.chain) > 1

    def _held(self, names: Sequence[str]) -> dict[str, Role]:
        """In the setting's order. A role does not reach a delegate beyond its `max_depth`."""
        depth = len(envelopes.without_runs(self.chain)) - 1
        held = ((name, role) for name, role in (self.roles or {}).items() if name in names)
        return {name: role for name, role in held if role.max_depth is None or depth <= role.max_depth}

    def _patterns(self) -> list[list[str]]:
        """For each set of roles that binds it."""
        binding = () if self.roles is None else self.role_sets
        return [[permit.tool for role in self._held(names).values() for permit in role.scope] for names in binding]

    def facts(self, arguments: Any) -> list[JsonObject]:
        """What a condition can read, for each set of roles."""
        return [envelopes.facts(self.chain, names, arguments) for names in self.role_sets]

    # Scope

    def servers_among(self, servers: Iterable[str]) -> tuple[str, ...]:
        """Those that its roles have anything of."""
        given = self._patterns()
        return tuple(name for name in servers if all(_any_reaches(each, name) for each in given))

    def reaches(self, server: str) -> bool:
        own = (permit.tool for permit in self.chain[-1].permits)
        return _any_reaches(own, server) and bool(self.servers_among([server]))

    def roles_list(self, name: str) -> bool:
        return all(any(patterns.matches(pattern, name) for pattern in each) for each in self._patterns())

    def lists(self, name: str) -> bool:
        """Whether some call to `name` could be allowed."""
        return envelopes.lists(self.chain, name) and self.roles_list(name)

    def reads(self, server: str, uri: str) -> bool:
        """A URI that climbs may leave any pattern's folder, so it needs all of the server's resources."""
        return not self.refusal(f"{server}/resource:{'*' if patterns.climbs(uri) else uri}", {"uri": uri})

    def refusal(self, name: str, arguments: Any) -> str | None:
        if why := envelopes.out_of_scope(self.chain, name, arguments):
            return why
        for names in () if self.roles is None else self.role_sets:
            if not self._covering(names, name, arguments):
                permits = [permit for role in self._held(names).values() for permit in role.scope]
                whose = f"the scope of {self._spoken(names)}"
                return envelopes.unmet(permits, name, envelopes.facts(self.chain, names, arguments), whose)
        return None

    def _covering(self, names: Sequence[str], name: str, arguments: Any) -> dict[str, Role]:
        facts = envelopes.facts(self.chain, names, arguments)
        return {each: role for each, role in self._held(names).items() if not envelopes.unmet(role.scope, name, facts)}

    def _spoken(self, names: Sequence[str]) -> str:
        return f"the roles of {self.chain[0].principal} ({', '.join(self._held(names)) or 'none'})"

    def why_nothing(self) -> str:
        """For a caller who reaches no server."""
        principal = self.chain[0].principal
        if principal.startswith(principals.OPERATOR):
            return "An operator's token calls no tool. `mcp-durable delegate` issues one that does."
        names = min(self.role_sets, key=lambda each: len(self._held(each)))
        has = f"the roles {jsontext.dumps(list(names[:_MOST_NAMED]))}" if names else "no roles in its roles_claim"
        return f"No role gives {principal} anything here: the user's token has {has}. Ask an administrator for one."

    # Budgets and delegation

    def payers(self, name: str, arguments: Any) -> dict[str, Role]:
        """The roles whose budgets could pay for this call. None must, if one with no budget allows it."""
        covering = self._covering(self.role_sets[-1], name, arguments) if self.roles else {}
        return covering if all(role.budget for role in covering.values()) else {}

    def parent_of_child(self, chain: Chain) -> Chain:
        """Its chain as the journal has it, with what its roles give in the last envelope. Raises `Refusal`."""
        holders, own = envelopes.without_runs(chain), self.role_sets[0]
        parent = replace(chain[-1], roles=tuple(own))
        if self.roles is not None:
            depth = len(holders)
            roles = [role for role in self._held(own).values() if role.max_depth is None or depth <= role.max_depth]
            if not roles:
                why = f"None of {self._spoken(own)} allows further delegation (max_depth). Nothing was issued."
                raise Refusal(why, code="grant_too_wide")
            if len(holders) == 1:
                parent = replace(parent, scope=[permit.written() for role in roles for permit in role.scope])
        return [*chain[:-1], parent]


def _any_reaches(scope: Iterable[str], server: str) -> bool:
    return any(patterns.reaches(pattern, server) for pattern in scope)
