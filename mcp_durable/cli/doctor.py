"""`doctor`."""

import shutil
import sys
import textwrap
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import print_json, progress, say
from mcp_durable.core.plain import counted, printable

if TYPE_CHECKING:
    from mcp_durable.doctor.checks import Check

_HEADINGS = {"catalog": "Catalog", "server": "Servers", "rule": "Rules", "journal": "Journal", "system": "System"}
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def _print(checks: list["Check"]) -> None:
    width = min(max(len(printable(each.name)) for each in checks), 24)
    indent = " " * (width + 13)
    room = max(shutil.get_terminal_size().columns - len(indent), 30) if sys.stdout.isatty() else sys.maxsize
    for area, group in groupby(checks, key=lambda check: check.area):
        click.secho(_HEADINGS[area], bold=True)
        for each in group:
            lines = [
                line
                for text in (each.detail, each.advice or "")
                for line in textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)
            ]
            status = click.style(each.status.ljust(7), fg=_COLOURS[each.status], dim=each.status == "skipped")
            click.echo(f"  {status}  {printable(each.name):<{width}}  " + f"\n{indent}".join(lines))
        say()
    failed, warnings = (sum(each.status == status for each in checks) for status in ("failed", "warning"))
    verdict = f"{counted(failed, 'check')} failed" if failed else "No check failed"
    say(verdict + (f"; {counted(warnings, 'warning')}." if warnings else "."))


@click.command()
@click.option("--timeout", type=DURATION, default="30s", show_default=True, help="The longest to wait for a server.")
@with_options
async def doctor(options: Options, timeout: float) -> int:
    """Check the servers, the rules, the journal, detaching and telemetry."""
    import logging

    from mcp_durable.doctor.examination import examine

    logging.disable()  # whatever would be logged is in the report
    with progress("Checking") as report:
        checks = await examine(options.configs, options.home, Path.cwd(), patience=timeout, report=report)
    ok = all(each.status != "failed" for each in checks)
    if options.json:
        print_json({"ok": ok, "checks": [each.record() for each in checks]})
    else:
        _print(checks)
    return 0 if ok else 1
