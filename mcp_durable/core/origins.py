"""Where a server was served: enough to find it again when its editor has closed. It holds no secret."""

from typing import Self

from mcp_durable.core.calls import Call, Stored


class Origin(Stored, frozen=True):
    server: str
    upstream: str
    """The identity of its entry."""
    cwd: str
    catalog: list[str]
    """The files that `--config` named."""
    wrapping: bool = False
    target: str | None = None
    """This and `credential` are the digests that a call was accepted under. Without them, any will do."""
    credential: str | None = None

    @classmethod
    def of(cls, call: Call) -> Self:
        at = call.checkpoint
        return cls(call.server, call.upstream, at.cwd, at.catalog, at.wrapping, at.entry, call.credential)

    @property
    def workspace(self) -> tuple[str, ...]:
        """Equal for the servers that one `serve` has."""
        wrapped = (self.upstream, self.target or "") if self.wrapping else ("", "")
        return (self.cwd, *wrapped, *self.catalog)
