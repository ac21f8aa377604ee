"""Patterns over `server/tool`: `*` is any run of characters, `?` is one, and nothing else is special."""

import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

from mcp_durable.core.folding import fold

_SEPARATORS = re.compile(r"[\s.]+")
_DOT_SEGMENT = re.compile(r"(^|[/\\])\.\.([/\\?#]|$)")


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def reaches(pattern: str, server: str) -> bool:
    """Whether it could match something of this server's. With no slash, a `*` may run on into the tool's name."""
    if "/" in pattern:
        return matches(pattern.partition("/")[0], server)
    start, star, _ = pattern.partition("*")
    return matches(start + star, server)


def loose(name: str) -> str:
    """Equal for names that a lenient server may take for one."""
    return fold(_SEPARATORS.sub("", name))


def misses_by_spelling(pattern: str, name: str) -> bool:
    """Whether the pattern would match another spelling of this name, and does not match the name itself."""
    return not matches(pattern, name) and matches(loose(pattern), loose(name))


def is_path(pattern: str) -> bool:
    return "/" in pattern or "\\" in pattern


def climbs(path: str) -> bool:
    """Whether a path or a URI has a `..` segment."""
    return _DOT_SEGMENT.search(unquote(path)) is not None


def covers(outer: str, inner: str) -> bool:
    """Whether `outer` is sure to match every name that `inner` matches."""
    reached = {0}  # how much of `inner` the part of `outer` read so far can account for
    for symbol in outer:
        if symbol == "*":
            reached = set(range(min(reached), len(inner) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(inner) and inner[at] != "*" and symbol in ("?", inner[at])}
        if not reached:
            return False
    return len(inner) in reached
