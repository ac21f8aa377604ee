"""Printing. Everything passes through `printable`, since much of it comes from upstreams."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn

import click

from mcp_durable.cli.tables import table as table
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.plain import printable
from mcp_durable.platform import terminal

if TYPE_CHECKING:
    from rich.progress import Progress

_MEMBER = re.compile(r'( *)((?:"(?:[^"\\]|\\.)*+": )?)"((?:[^"\\]|\\.)*+)"(,?)')
_LINE = re.compile(r"(?:[^\\]|\\[^n])*+\\n")
_MOST_BLANK = 2


def say(text: str = "") -> None:
    click.echo(printable(text, keep="\n"))


def warn(text: str) -> None:
    click.echo(printable(text, keep="\n"), err=True)


def print_text(text: str) -> None:
    """An upstream's text, for a person or for the next command in a pipe. That one gets it as it came."""
    ending = "" if text.endswith("\n") else "\n"
    if sys.stdout.isatty():
        click.echo(printable(text, keep="\n\t") + ending, nl=False)
    else:
        click.echo((text + ending).encode(errors="replace"), nl=False)


def print_json(value: Any, *, indent: int | None = 2) -> None:
    """Where the reader may take it for another encoding, it is ASCII, which is the same data in all of them."""
    import json

    from mcp_durable.core import jsontext

    text = jsontext.dumps(jsontext.strictly_json(value), indent=indent)
    if not terminal.carries_unicode():
        text = re.sub(r"[^\x00-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text)
    say(text)


def fail(code: str, message: str, status: int, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"error": {"code": code, "message": message}})
    else:
        warn(f"mcp-durable: {printable(message)}")  # on one line, whatever name or reason it quotes
    sys.exit(status)


def fail_with(error: DurableError | OSError, *, as_json: bool) -> NoReturn:
    if isinstance(error, DurableError):
        fail(error.code, error.message, 1 if isinstance(error, Refusal) else 2, as_json=as_json)
    fail("io_error", str(error), 2, as_json=as_json)


def _as_block(line: str) -> Iterator[str]:
    """A line of indented JSON, and if it is a string with line breaks, that string's lines."""
    member = _MEMBER.fullmatch(line)
    parts = [each[:-2] for each in _LINE.findall(f"{member[3]}\\n")] if member else []
    if not member or len(parts) < 2:
        yield line
        return
    indent, key, _, comma = member.groups()
    yield f'{indent}{key}"'
    for is_blank, run in groupby(parts, key=lambda each: not each.strip()):
        lines = list(run)
        if is_blank and len(lines) > _MOST_BLANK:
            yield f"{indent}  ┆ ({len(lines)} blank lines)"
        else:
            yield from (f"{indent}  │ {each}" for each in lines)
    yield f'{indent}"{comma}'


def readable(value: Any) -> str:
    """JSON for a person, with line breaks as line breaks.

    Each line of a string has a bar before it, so that none can pose as another argument. Blank lines are counted, so
    that they cannot push an argument off the screen.
    """
    from mcp_durable.core import jsontext

    lines = jsontext.dumps(value, indent=2).split("\n")
    return printable("\n".join(shown for line in lines for shown in _as_block(line)), keep="\n")


@contextmanager
def progress(label: str, *, seldom: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`. It draws a bar when stderr is a terminal: at once, or if there is `seldom`
    anything to wait for, from the first report.
    """

    @cache
    def bars() -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        shown = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
        shown.add_task(label, total=None)
        return shown

    def report(done: int, total: int) -> None:
        if sys.stderr.isatty():
            bars().update(bars().task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        if sys.stderr.isatty() and not seldom:
            bars()
        yield report
