"""Printing. Everything passes through `printable`, since much of it comes from upstreams."""

import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.plain import printable

_COLOURS = {
    "completed": "green",
    "applied": "green",
    "ok": "green",
    "running": "cyan",
    "held": "yellow",
    "warning": "yellow",
    "unknown": "magenta",
    "failed": "red",
    "denied": "red",
}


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


def print_json(value: Any) -> None:
    from mcp_durable.core import jsontext

    say(jsontext.dumps(jsontext.strictly_json(value), indent=2))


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


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _cut(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    text = text[: room - 1]
    while _width(text) >= room:
        text = text[:-1]
    return text + "…"


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, spare_last: bool = False, whole: bool = False
) -> str:
    """Aligned columns, for `click.echo`.

    On a terminal the last column is cut to fit, unless it must be `whole`. If it is spare it may be left out.
    """
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(headings) - 1)]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths)
    lines = []
    for *leading, last in cells:
        if sys.stdout.isatty() and spare_last:
            last = _cut(last, room) if room >= 10 else ""
        elif sys.stdout.isatty() and not whole:
            last = _cut(last, max(room, 24))
        padded = [*(cell + " " * (width - _width(cell)) for cell, width in zip(leading, widths, strict=True)), last]
        colours = (_COLOURS.get(cell.partition(" ")[0]) for cell in padded)
        styled = (click.style(cell, fg=fg) if fg else cell for cell, fg in zip(padded, colours, strict=True))
        lines.append("  ".join(styled).rstrip())
    return "\n".join([click.style(lines[0], bold=True), *lines[1:]])


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`, which draws a bar when stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        bar = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(bar, completed=done, total=total)
