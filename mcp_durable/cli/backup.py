"""`backup` and `restore`."""

import asyncio
import logging
from pathlib import Path

import click

from mcp_durable.catalog.settings import Settings
from mcp_durable.cli.operating import report
from mcp_durable.cli.options import Options, with_options
from mcp_durable.core import continuity
from mcp_durable.core.errors import Refusal
from mcp_durable.core.records import gap_record
from mcp_durable.core.units import iso, spoken_moment, spoken_size
from mcp_durable.journal import Journal, is_embedded
from mcp_durable.journal.sqlite import backups
from mcp_durable.journal.sqlite.file import require_journal


def _settings(options: Options, action: str) -> Settings:
    if options.token is not None:
        raise Refusal(f"Only an operator can {action}, and never with a delegate's token.", code="forbidden")
    return options.settings()


def _require_embedded(settings: Settings) -> None:
    if not is_embedded(settings):
        raise Refusal(
            "This journal is in PostgreSQL, so use its own tools, such as pg_dump and pg_restore. After any restore, "
            "run `mcp-durable restore --in-place` before a replica starts.",
            code="not_embedded",
        )


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_options
async def backup(options: Options, file: Path) -> None:
    """Copy the journal, keys and logins to one file. Workers may keep running.

    The file holds arguments, results and secrets, so only you can read it. An earlier backup of that name is replaced.
    """
    settings = _settings(options, "make a backup")
    _require_embedded(settings)
    require_journal(options.home)
    journal = await Journal.open(options.home, settings)
    try:
        made = await asyncio.to_thread(backups.back_up, options.home, file.absolute())
    finally:
        await journal.close()
    size = file.stat().st_size
    record = {"file": str(file.absolute()), "made_at": iso(made.made_at), "bytes": size, "files": made.files}
    words = f"Backed up {options.home} to {file} ({spoken_size(size)}), as of {spoken_moment(made.made_at)}."
    if settings.receipts_key:
        record["notes"] = [f"Not in it: {settings.receipts_key}, which durable.receipts_key names."]
    report(options, record, words)


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--in-place",
    is_flag=True,
    help="With no FILE: the journal was put back by other means, such as PostgreSQL's own restore or a disk snapshot.",
)
@with_options
async def restore(options: Options, file: Path | None, in_place: bool) -> None:
    """Fill an empty home from a backup.

    Calls that were open in it may have run since, so they become unknown. Of later calls it knows nothing.
    """
    if in_place == (file is not None):
        raise click.UsageError("Give a FILE that `backup` made, or else --in-place.")
    settings, names = _settings(options, "restore"), []
    if file:
        _require_embedded(settings)
        names = await asyncio.to_thread(backups.restore, file, options.home)
    logging.getLogger("mcp_durable.journal.continuity").disabled = True  # it would say what is printed below
    journal = await Journal.open(options.home, settings, restored=True)
    try:
        gap = await journal.gap()
    finally:
        await journal.close()
    assert gap, "a restored journal has one"
    record = {"journal": journal.description, "files": names, **gap_record(gap)}
    report(options, record, f"Journal: {journal.description}\n{continuity.words(gap)}")
