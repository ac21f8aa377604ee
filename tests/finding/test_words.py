"""Times as people give them, and tables on a terminal."""

import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import click
import pytest

from mcp_durable.cli.tables import hanging, table
from mcp_durable.core.errors import DurableError
from mcp_durable.core.periods import period

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return text and datetime.fromisoformat(f"2030-{text}").replace(tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("2h", "30m", "03-31 01:00", "03-31 03:30"),  # the clocks went forward at two
        ("1:15", None, "03-31 01:15", None),
        ("23:00", "01:00", "03-30 23:00", "03-31 01:00"),
        ("14:00", "15:00:30", "03-30 14:00", "03-30 15:00:30"),
        ("03:30", "05:00", "03-31 03:30", "03-31 05:00"),
        ("yesterday", "today", "03-30 00:00", "03-31 00:00"),
        ("2030-01-02", "2030-01-02T09:00Z", "01-02 00:00", "01-02 10:00"),
        (None, "2030-01-02 09:00", None, "01-02 09:00"),
    ],
)
def test_a_period(since, until, start, end):
    assert period(since, until, at("03-31 04:00"), BERLIN) == (at(start), at(end))


@pytest.mark.parametrize(("since", "until"), [("soon", None), ("", None), ("-1h", None), ("25:00", None), ("1h", "2h")])
def test_what_is_no_period_is_refused(since, until):
    with pytest.raises(DurableError, match="since"):
        period(since, until, at("03-31 04:00"), BERLIN)


def on_screen(text, columns):
    return "\n".join(line[at : at + columns] for line in text.split("\n") for at in range(0, len(line), columns))


@pytest.mark.parametrize("whole", [False, True])
def test_a_table_fits_every_width_and_breaks_no_id(monkeypatch, whole):
    first, second = "c_" + "a1" * 17 + "f", "c_" + "b2" * 17 + "f"
    rows = [(first, "調査" * 9, "undone", f"it was undone by {second}, " + "and so on " * 9), (first, "", "", "")]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for columns in range(3, 140):
        monkeypatch.setenv("COLUMNS", str(columns))
        shown = click.unstyle(table(["CALL", "TOOL", "STATUS", ""], rows, whole=whole))
        in_cells = shown.replace("調査", "....")
        assert whole or max(map(len, in_cells.split("\n"))) <= max(columns, 4)
        assert on_screen(in_cells, columns).count(first[:columns]) == 2
        if columns >= 39:
            assert second in on_screen(in_cells, columns) or not (whole or "c_b2" in shown)
            assert second in on_screen(hanging("to undo    ", [rows[0][3]]), columns)
