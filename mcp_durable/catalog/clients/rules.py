"""A client's rules that stand outside an entry, in the two kinds that `install` can disturb.

Wrapping changes a server's command or URL, which a `Gate` looks at. Merging also changes its name and those of its
tools, which a `NameRule` looks at. Finding the rules is left to each client, and acting on them to `install/`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mcp_durable.catalog import proxies
from mcp_durable.catalog.clients.setup import names_in, objects_in, texts
from mcp_durable.core.jsontext import JsonObject

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}")
_URL = re.compile(r"(?:([^:/]*)://)?(?:[^/?#]*@)?([^/?#]*)([^#]*)")
_QUALIFIED = re.compile(r"mcp__([\w.*+\[(-]*)")


@dataclass(frozen=True)
class Server:
    """As its client sees it: a command or a URL, with variables as they are written."""

    name: str
    command: tuple[str, ...] = ()
    url: str = ""


class Gate(Protocol):
    """Decides whether a client starts a server."""

    @property
    def source(self) -> str: ...

    def admits(self, server: Server) -> bool: ...

    def singles_out(self, server: Server) -> bool:
        """Someone wrote this very command or URL into it."""


@dataclass(frozen=True)
class DirectOnly:
    """A setting under which the client's servers may start, and the proxy would not."""

    source: str

    def admits(self, server: Server) -> bool:
        return proxies.find_serve(server.command) is None

    def singles_out(self, server: Server) -> bool:
        return False


def _same_url(pattern: str, url: str) -> bool:
    """The host is matched whatever its case, and a pattern with no path takes any."""
    if pattern == "*":
        return True

    def parts(text: str) -> tuple[str, str]:
        scheme, host, path = next(_URL.finditer(text)).groups(default="")
        usual_port = {"http": ":80", "https": ":443"}.get(scheme.lower(), "")
        return f"{scheme}://{host.removesuffix(usual_port).replace('.:', ':').rstrip('.')}".lower(), path

    (wanted_origin, wanted_path), (origin, path) = parts(pattern), parts(url)
    if not any(glob_matches(each, origin) for each in (wanted_origin, wanted_origin.removesuffix(":*"))):
        return False
    return any(glob_matches(wanted_path or "*", each or "/") for each in (path, path.partition("?")[0]))


def glob_matches(pattern: str, text: str) -> bool:
    """With `*` and `?`. Brackets are themselves."""
    from fnmatch import fnmatchcase

    return fnmatchcase(text, pattern.replace("[", "[[]"))


@dataclass(frozen=True)
class ServerLists:
    """Servers allowed and denied by `serverName`, `serverCommand` or `serverUrl`. Three clients share this form."""

    source: str
    allowed: list[JsonObject] | None
    denied: list[JsonObject]
    environ: Mapping[str, str]

    def _expanded(self, text: str) -> str | None:
        """`None` where the client may know a variable that we do not. Such a text could be anything."""

        def value(found: re.Match[str]) -> str:
            return self.environ.get(found[1], found[0] if found[2] is None else found[2])

        text = _VARIABLE.sub(value, text)
        return None if "${" in text else text

    def _alike(self, rule: str, written: str, same: Callable[[str, str], bool]) -> bool:
        pattern, text = self._expanded(rule), self._expanded(written)
        return pattern is None or text is None or same(pattern, text)

    def _by_address(self, rule: JsonObject, server: Server) -> bool:
        if server.url:
            return isinstance(rule.get("serverUrl"), str) and self._alike(rule["serverUrl"], server.url, _same_url)
        words = names_in(rule.get("serverCommand"))
        pairs = zip(words, server.command, strict=False)
        return len(words) == len(server.command) and all(self._alike(*pair, str.__eq__) for pair in pairs)

    def singles_out(self, server: Server) -> bool:
        return any(self._by_address(rule, server) for rule in (*(self.allowed or ()), *self.denied))

    def admits(self, server: Server) -> bool:
        if any(rule.get("serverName") == server.name or self._by_address(rule, server) for rule in self.denied):
            return False
        if self.allowed is None:
            return True
        # A name counts only where no rule is about servers of this kind.
        kind = "serverUrl" if server.url else "serverCommand"
        if any(kind in rule for rule in self.allowed):
            return any(self._by_address(rule, server) for rule in self.allowed)
        return any(rule.get("serverName") == server.name for rule in self.allowed)


def server_lists(
    files: Iterable[tuple[Path, JsonObject]],
    environ: Mapping[str, str],
    allow_key: str = "allowedMcpServers",
    deny_key: str = "deniedMcpServers",
) -> ServerLists:
    """The lists of these files, joined."""
    sources, allowed, denied = [], None, []
    for path, data in files:
        if isinstance(data.get(allow_key), list):
            allowed = [*(allowed or ()), *objects_in(data[allow_key])]
        denied += objects_in(data.get(deny_key))
        sources += [f'"{key}" in {path}' for key in (allow_key, deny_key) if data.get(key) is not None]
    return ServerLists(" or ".join(sources), allowed, denied, environ)


def _words(text: str) -> str:
    """Clients replace what a model's provider would refuse in a name, each in its own way."""
    return re.sub(r"(?:[^\w*]|_)+", "_", text.lower())


@dataclass(frozen=True)
class NameRule:
    """A rule about the tools whose names, written as SERVER_TOOL, match a pattern. What it says is no matter."""

    file: Path
    pattern: str

    def concerns(self, server: str) -> bool:
        """False also for a rule about every tool, which holds under any name."""
        pattern, prefix = _words(self.pattern.replace("?", "*")), _words(f"{server}_")
        if not pattern.strip("*_"):
            return False
        fixed, star, _ = pattern.partition("*")
        return fixed.startswith(prefix) or bool(star and prefix.startswith(fixed))


def about_servers(file: Path, names: Iterable[str]) -> Iterator[NameRule]:
    return (NameRule(file, f"{name}_*") for name in names)


def qualified_names(file: Path, text: str) -> Iterator[NameRule]:
    """Each `mcp__SERVER` and `mcp__SERVER__TOOL` in a text, be it in a permission, a glob or a hook's regex."""
    for name in _QUALIFIED.findall(text):
        pattern = re.sub(r"[\[(].*", "*any", re.sub(r"\.[*+]", "*", name))  # a group or a class may stand for any name
        yield NameRule(file, pattern if "__" in pattern else f"{pattern}_*")


def qualified_names_in(paths: Iterable[Path]) -> Iterator[NameRule]:
    return (rule for path, text in texts(paths) for rule in qualified_names(path, text))
