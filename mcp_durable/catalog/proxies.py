"""Recognising mcp-durable itself in an entry's command line, however it is started.

This only reads the words. Loading uses them so that a proxy never starts itself, and `install` so that it never wraps
a server twice.
"""

import re
import shlex
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass

from mcp_durable.core.envelopes import MAX_DEPTH

ANCESTORS = "MCP_DURABLE_ANCESTORS"
CLIENT_TIMEOUT = "--client-timeout"

_PROGRAM = re.compile(
    r"(?:.*[/\\])?mcp[-_]durable(?:\.exe|\.cmd|\.bat|[/\\]__main__\.py|[\[@=][^/\\]*)?", re.IGNORECASE
)
_ELSEWHERE = re.compile(r"(?:.*[/\\])?(?:ssh|docker|podman|kubectl|wsl)(?:\.exe)?", re.IGNORECASE)
_WINDOWS_SCRIPT_FLAGS = ("/c", "/C", "-Command")
_SCRIPT_FLAG = re.compile("|".join(("-[a-z]*c", "-S", *_WINDOWS_SCRIPT_FLAGS)))
_WITH_VALUE = ("--home", "--config", "--name", "--url", "--header", "--oauth", "--envelope", "--http", CLIENT_TIMEOUT)
_INSTALLED = {"--home", "--config", "--name", "--url", "--header", "--oauth", "--no-oauth", "--sse", CLIENT_TIMEOUT}


@dataclass(frozen=True)
class Serve:
    """A command line that runs `mcp-durable serve`."""

    before: tuple[str, ...]
    """The words up to and including our program."""
    options: dict[str, list[str]]
    command: tuple[str, ...]

    def option(self, name: str) -> str | None:
        return self.options[name][-1] if name in self.options else None

    @property
    def wraps(self) -> bool:
        return bool(self.command) or "--url" in self.options

    @property
    def login(self) -> list[str] | None:
        """`None` where OAuth is turned off."""
        return None if "--no-oauth" in self.options else self.options.get("--oauth", [])

    @property
    def is_direct(self) -> bool:
        return len(self.before) == 1 or self.before[1:] == ("-m", "mcp_durable")

    @property
    def is_plain_wrapper(self) -> bool:
        """It wraps one server and adds nothing that would be lost by starting that server directly."""
        return self.wraps and self.is_direct and self.options.keys() <= _INSTALLED

    @property
    def assignments(self) -> dict[str, str]:
        """Variables set by `env` or by a shell."""
        return dict(word.split("=", 1) for word in self.before if re.match(r"\w+=", word))


def _parse(words: Sequence[str], start: int) -> Serve | None:
    options: dict[str, list[str]] = {}
    command: list[str] = []
    serving, rest = False, iter(words[start:])
    for word in rest:
        name, equals, value = word.partition("=")
        if name in _WITH_VALUE:
            options.setdefault(name, []).append(value if equals else next(rest, ""))
        elif word == "--":
            command = list(rest)
        elif word.startswith("-"):
            options[word] = [""]
        elif word == "serve" and not serving:
            serving = True
        else:
            break
    return Serve(tuple(words[:start]), options, tuple(command)) if serving else None


def _script_words(flag: str, script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    if flag in _WINDOWS_SCRIPT_FLAGS:
        lexer.escape = ""  # a backslash is a part of a path
    try:
        return list(lexer)
    except ValueError:
        return script.split()


def find_serve(command: Sequence[str]) -> Serve | None:
    """Also behind uvx, `python -m`, `env` and `sh -c`. A proxy on another machine is not ours to judge."""
    for index, word in enumerate(command):
        if _ELSEWHERE.fullmatch(word):
            return None
        if _PROGRAM.fullmatch(word) and (found := _parse(command, index + 1)):
            return found
        if index and _SCRIPT_FLAG.fullmatch(command[index - 1]) and "durable" in word:
            words = _script_words(command[index - 1], word)
            if words != [word] and (found := find_serve(words)):
                return Serve((*command[:index], *found.before), found.options, found.command)
    return None


def allow_calling_back(environ: MutableMapping[str, str]) -> None:
    """A delegate may serve its ancestors' catalog again: that is how it calls back. Only so deep, all the same."""
    marks = [mark for mark in environ.get(ANCESTORS, "").split(",") if mark]
    if 0 < len(marks) <= MAX_DEPTH:
        environ[ANCESTORS] = ",".join(f"{mark}+" for mark in marks)
