"""Tables that fit a terminal of any width, and never break an id.

In a pipe a row is one line, and whole. On a terminal the columns that have no room go on a further line of their row.
"""

import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import click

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
_ALARMS = ("(error)", "(applied)", "(undo failed)", "(undo refused)")
_ID = re.compile(r"\b[cenw]_(?:run)?[0-9a-f]{8,}")
_GAP = "  "
_LEAST_FOR_THE_LAST = 24

Line = dict[int, int]
"""The columns on one line of each row, with their widths."""


def _columns() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _fitting(text: str, room: int) -> int:
    """How many of its characters fit. They end before an id and not within one, unless the text begins with that."""
    end = min(len(text), room)
    while _width(text[:end]) > room:
        end -= 1
    for found in _ID.finditer(text, 0, end + 64):
        if 0 < found.start() < end < found.end():
            return found.start()
    return end


def _cut(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    if _ID.fullmatch(text.rpartition(" ")[2]) and len(text.split()) <= 2:  # a prefix will do, if it can be copied
        return text.rpartition(" ")[2][:room]
    return text[: _fitting(text, room - 1)] + "…"


def _ids_unbroken(line: str) -> str:
    """For a line that is left to the terminal to wrap, so that it can be copied. An id at the edge begins the next."""
    columns, lines, start = _columns(), [], 0
    for found in _ID.finditer(line):
        column = _width(click.unstyle(line[start : found.start()])) % columns
        if column and column + len(found[0]) > columns:
            lines.append(line[start : found.start()].rstrip())
            start = found.start()
    return "\n".join([*lines, line[start:]])


def hanging(label: str, texts: Iterable[str]) -> str:
    """For a list that is no table: each text whole, on a line of its own that is indented as far as the label."""
    indents = chain([label], repeat(" " * _width(click.unstyle(label))))
    return "\n".join(_ids_unbroken(indent + printable(text)) for indent, text in zip(indents, texts, strict=False))


def _lay_out(cells: list[list[str]], columns: int) -> list[Line]:
    """Only the last column is squeezed, and never so far that an id in it would not fit."""
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    least = max([_LEAST_FOR_THE_LAST, *(len(each) for row in cells for each in _ID.findall(row[-1]))])
    lines: list[Line] = [{}]
    room = columns
    for column, width in enumerate(widths):
        needed = min(width, least) if column == len(widths) - 1 else width
        if lines[-1] and needed > room:
            lines.append({})
            room = max(columns - len(_GAP), 1)
        lines[-1][column] = min(width, room)
        room -= lines[-1][column] + len(_GAP)
    return lines


def _styled(cell: str) -> str:
    colour = "red" if cell.rstrip().endswith(_ALARMS) else _COLOURS.get(cell.partition(" ")[0])
    return click.style(cell, fg=colour) if colour else cell


def _row(cells: list[str], layout: list[Line], *, whole: bool) -> list[str]:
    lines: list[str] = []
    for line in layout:
        *leading, (last, _) = ((cells[at] if whole else _cut(cells[at], room), room) for at, room in line.items())
        padded = [*(text + " " * (room - _width(text)) for text, room in leading), last]
        lines.append((_GAP if lines else "") + _GAP.join(map(_styled, padded)).rstrip())
    return [_ids_unbroken(line) for at, line in enumerate(lines) if at == 0 or line.strip()]


def table_rows(headings: Sequence[str], rows: Iterable[Sequence[object]], *, whole: bool = False) -> list[str]:
    """The heading, and then each row. One may have several lines."""
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in (headings, *rows)]
    layout = _lay_out(cells, _columns())
    heading, *others = ("\n".join(_row(each, layout, whole=whole)) for each in cells)
    return [click.style(heading, bold=True), *others]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, whole: bool = False) -> str:
    """Aligned columns, for `click.echo`. On a terminal a long cell is cut to fit, unless it must be `whole`."""
    return "\n".join(table_rows(headings, rows, whole=whole))
