"""Where a server's calls would go now, to be held against what a call was accepted for. It is never stored."""

from msgspec import Struct

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject


class Target(Struct, frozen=True):
    """What a catalog's entry leads to now: keyed digests of who would receive a call, and on whose authority."""

    digest: str
    format_2_digest: str
    """What calls that were stored in journal formats 1 and 2 hold in its place."""
    credential: str
    credential_since: float = 0
    """The latest that it can have become the entry's credential."""
    in_repository: str | None = None
    """`digest`, but equal from every folder of a repository in which the entry starts the same program."""
    roots: JsonObject | None = None
    """For one client: the roots that its server has been told, in which a relative path is looked up."""

    def is_that_of(self, call: Call) -> bool:
        return call.checkpoint.entry in (self.digest, self.format_2_digest)

    def has_roots_of(self, call: Call) -> bool:
        theirs = call.checkpoint.client.roots
        return self.roots is None or theirs is None or theirs == self.roots

    def has_credential_of(self, call: Call) -> bool:
        return call.credential in (None, self.credential)
