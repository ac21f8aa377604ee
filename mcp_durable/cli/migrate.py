"""`migrate`: move the embedded journal to PostgreSQL."""

from dataclasses import asdict
from pathlib import Path

import click

from mcp_durable.catalog.settings import Settings
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, progress, say, table
from mcp_durable.core.errors import ConfigError
from mcp_durable.journal import Journal, JournalError
from mcp_durable.journal.continuity import HALF_MOVED
from mcp_durable.journal.sqlite.file import require_journal

_KEPT_IN_THE_HOME = {
    "receipts.key": "signs the receipts. Name a copy in durable.receipts_key, so that every replica signs with it",
    "tokens": "holds your own logins to upstreams. Run `mcp-durable login` for each replica's home",
    "tokens/logins.key": "encrypts your users' logins. Give its text to every replica as durable.logins_key",
    "trust.json": "holds the trusted workspaces. Replicas name their catalog with --config instead",
}


def _left_behind(home: Path) -> dict[str, str]:
    """Secrets stay out of the journal, so they do not move with it."""
    return {str(home / name): why for name, why in _KEPT_IN_THE_HOME.items() if (home / name).exists()}


async def _prepare(home: Path) -> None:
    """Opening it brings it up to date, and finds out whether it is itself a copy."""
    require_journal(home)
    try:
        await (await Journal.open(home, Settings())).close()
    except JournalError as error:
        if error.code != HALF_MOVED:
            raise


@click.command()
@click.option("--to", "url", metavar="URL", help="The PostgreSQL database. By default, the catalog's durable.store.")
@with_options
async def migrate(options: Options, url: str | None) -> None:
    """Copy the embedded journal to an empty PostgreSQL database.

    All of it is copied and read back, or nothing is. Stop every worker first. The embedded journal is sealed.
    """
    configured = None if url else options.settings().store
    url = url or (configured.get_secret_value() if configured else None)
    if url is None or url == "sqlite":
        raise ConfigError("There is nowhere to migrate to. Set durable.store to a postgresql:// URL, or give --to URL.")
    try:
        from mcp_durable.journal.postgres.moving import move
    except ImportError:
        raise ConfigError("Migrating to PostgreSQL needs the extra: mcp-durable[postgres].") from None

    await _prepare(options.home)
    with progress("Copying the journal") as report:
        moved = move(options.home, url, report)
    left_behind = _left_behind(options.home)
    if options.json:
        print_json({**asdict(moved), "left_behind": left_behind})
        return
    say(f"Copied {moved.source} to {moved.target}, and checked every row.\n")
    click.echo(table(["TABLE", "ROWS"], moved.rows.items()))
    say()
    if not configured:
        say("Set durable.store to that database in every catalog that used this home.")
    say("The old journal is sealed: a worker that still names it refuses to start.")
    for path, why in left_behind.items():
        say(f"Not copied: {path} {why}.")
