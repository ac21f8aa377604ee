"""`stats`: how calls have fared."""

from contextlib import suppress

import click

from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, table
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import spoken_duration
from mcp_durable.engine.steps.recover import tidy
from mcp_durable.evidence.measures import COUNTS, TIMES
from mcp_durable.evidence.stats import figures
from mcp_durable.journal import Journal, JournalError

_SUMMARY = ("mean", "p50", "p95", "max")


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.2f}ms" if seconds < 0.01 else spoken_duration(seconds)


def _tables(found: JsonObject) -> list[str]:
    reasons = ", ".join(f"{reason} {count}" for reason, count in found["held"].items())
    cancelled = found["uncertain"] - found["states"]["unknown"]
    remarks = {"held": reasons, "cancelled": f"uncertain {cancelled}" if cancelled else ""}
    states = [(state, count, remarks.get(state, "")) for state, count in found["states"].items()]
    counts = [(name.replace("_", " "), found[name], about) for name, about in COUNTS.items()]
    counts.append(("receipts", found["receipts"], f"Events not sealed yet: {found['unsealed_events']}"))
    times = [
        (name.replace("_", " "), found[name]["count"], *(_time(found[name][part]) for part in _SUMMARY))
        for name in TIMES
    ]
    tables = [
        table(["CALLS", str(found["calls"]), ""], states),
        table(["SO FAR", "COUNT", ""], counts),
        table(["TIME", "COUNT", "MEAN", "P50 ≤", "P95 ≤", "MAX"], times),
    ]
    outboxes = [
        (
            each["kind"],
            each["target"],
            each["waiting_events"] + (each["waiting_notices"] or 0),
            *(each[part] for part in ("sent", "dropped", "problem")),
        )
        for each in found["outboxes"]
    ]
    if outboxes:
        tables.append(table(["OUTBOX", "TO", "WAITING", "SENT", "DROPPED", "PROBLEM"], outboxes))
    return tables


@click.command()
@with_options
async def stats(options: Options) -> None:
    """Count calls, duplicates prevented and recoveries, and time them."""
    settings = options.settings()
    journal = await Journal.open(options.home, settings)
    try:
        with suppress(JournalError):  # a journal that cannot be written can still be counted
            await tidy(journal)
        found = await journal.read(figures)
    finally:
        await journal.close()
    if options.json:
        print_json(found)
    else:
        click.echo("\n\n".join(_tables(found)))
