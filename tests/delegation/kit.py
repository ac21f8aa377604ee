"""Issuing envelopes in tests."""

from dataclasses import dataclass

from tests.holds.kit import ENVELOPE


@dataclass
class Issued:
    id: str
    token: str

    @property
    def meta(self):
        return {ENVELOPE: self.token}

    @property
    def env(self):
        return {"MCP_DURABLE_ENVELOPE": self.token}

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.token}"}


def issue(proxy, to, *options, scope=("bank/*",), parent=None):
    """By the command."""
    options += ("--from", parent.token) if parent else ()
    record = proxy.cli("delegate", "--to", to, *(f"--scope={each}" for each in scope), *options)
    return Issued(record["id"], record["token"])


def grant(client, to, parent=None, **terms):
    """By `durable_delegate`, which is far cheaper."""
    result = client.call("durable_delegate", {"to": to, "scope": ["bank/*"], **terms}, parent and parent.meta)
    return Issued(*(result["structuredContent"][name] for name in ("id", "token")))


def files_with(directory, *secrets):
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if any(secret.encode() in path.read_bytes() for secret in secrets)]
