"""Who is calling: a principal, under an envelope.

A caller is recognised once, when its request arrives. That grants nothing for later: every transaction that acts for
it reads its chain of envelopes anew.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from mcp_durable.core import envelopes, principals
from mcp_durable.core.envelopes import Envelope, Standing
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import EnvelopeIssued
from mcp_durable.engine import ids
from mcp_durable.journal import Tx
from mcp_durable.platform import paths
from mcp_durable.platform.files import user_name
from mcp_durable.platform.repositories import repository_of


class BadToken(Refusal):
    code = "bad_token"


class UnknownToken(BadToken):
    """This journal never issued it."""


@dataclass(frozen=True)
class Caller:
    chain: tuple[Envelope, ...]
    kin: tuple[Envelope, ...] = ()
    """The other roots in a local caller's repository. Each folder had its own, before it was known to be in one."""

    @cached_property
    def subtrees(self) -> tuple[str, ...]:
        """The calls that it may see."""
        return tuple(each.path for each in (self.envelope, *self.kin))

    @cached_property
    def tree(self) -> str | None:
        """What its writes lock. One with kin reaches into several trees, and so locks the whole journal."""
        return None if self.kin else self.chain[0].id

    @cached_property
    def envelope(self) -> Envelope:
        return self.chain[-1]

    @cached_property
    def principal(self) -> str:
        return self.envelope.principal

    @cached_property
    def delegated(self) -> bool:
        return len(self.chain) > 1

    @property
    def is_operator(self) -> bool:
        """It holds a token from `mcp-durable operator`."""
        return len(self.chain) == 2 and self.principal.startswith(principals.OPERATOR)

    @cached_property
    def local(self) -> bool:
        """This machine's user, acting with all of their own authority."""
        return not self.delegated and self.principal.startswith(principals.LOCAL)


def root_caller(principal: str, roles: tuple[str, ...] = ()) -> Caller:
    """`roles` are those of the token that it has shown."""
    return Caller((replace(envelopes.root(ids.root_id(principal), principal, 0), roles=roles),))


def _local_principal(folder: Path) -> str:
    return f"{principals.LOCAL}{user_name()}:{folder}"


def local_caller(folder: Path) -> Caller:
    """The user, in the repository around that folder."""
    return root_caller(_local_principal(repository_of(folder)))


def local_caller_with_kin(tx: Tx, folder: Path) -> Caller:
    """So that the keys, twins and held calls which the repository's folders have from before go on working."""
    repository, own = repository_of(folder), local_caller(folder).envelope
    beneath = tx.envelopes.roots_under(own.principal + os.sep)
    folders = {each.id: repository / each.principal[len(own.principal) + 1 :] for each in beneath}
    roots = [own, *(each for each in beneath if repository_of(folders[each.id]) == repository)]
    for each in roots[1:]:  # what a person has set for this very folder still binds
        is_restricted = each.budget or each.standing is Standing.PAUSED or (each.retry_at or 0) > tx.now
        if is_restricted and each.principal == _local_principal(Path(paths.real(folder))):
            own = each
    return Caller((own,), tuple(each for each in roots if each is not own))


def token_caller(tx: Tx, token: str) -> Caller:
    envelope = tx.envelopes.with_token(ids.token_digest(token))
    if envelope is None:
        raise UnknownToken("The envelope token is not valid. Nothing was sent. Ask whoever delegated for a new one.")
    return Caller(tuple(living_chain(tx, envelope)))


def death_of(envelope: Envelope, chain: list[Envelope], now: float) -> str | None:
    """`chain` is what the journal has of its path. A delegate's envelope is missing once it has been pruned."""
    if envelope.parent_id and len(chain) < len(envelope.ids):
        return f"envelope {envelope.id} is no longer in the journal"
    return envelopes.death(chain, now)


def living_chain(tx: Tx, envelope: Envelope) -> list[Envelope]:
    chain = tx.envelopes.chain(envelope.path)
    if why := death_of(envelope, chain, tx.now):
        raise BadToken(f"The envelope token is dead: {why}. Nothing was sent. Stop this work.")
    return chain


def current_chain(tx: Tx, caller: Caller) -> list[Envelope]:
    """The caller's chain in a writing transaction. A root envelope is made when it is first used."""
    if chain := living_chain(tx, caller.envelope):
        return chain
    root = replace(envelopes.root(caller.envelope.id, caller.principal, tx.now), roles=caller.envelope.roles)
    tx.envelopes.insert(root)
    tx.append(root.id, EnvelopeIssued(tx.now, epoch=0, by=caller.principal))
    return [root]


def note_roles(tx: Tx, user: Caller, issued_at: float | None) -> None:
    """Keep the roles of the user's newest token, for what acts without one. One that gives no time counts as newest."""
    shown = user.envelope
    if not (shown.roles or tx.envelopes.get(shown.id)):
        return
    (root,) = current_chain(tx, user)
    if issued_at is None or issued_at >= root.roles_at:
        tx.envelopes.update(replace(root, roles=shown.roles, roles_at=issued_at or root.roles_at))
