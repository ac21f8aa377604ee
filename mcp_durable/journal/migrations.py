"""The journal's format versions. Version N is reached by running `sql/<database>/001.sql` to `N.sql` in order."""

from pathlib import Path

from mcp_durable.journal.store import JournalError

FORMAT_VERSION = 2


def scripts(database: str, found: int) -> list[str]:
    """What brings a journal of version `found` up to date. A new one has version 0."""
    folder = Path(__file__).parent / "sql" / database
    return [(folder / f"{version:03}.sql").read_text("utf-8") for version in range(found + 1, FORMAT_VERSION + 1)]


def refuse_newer(found: int, where: str) -> None:
    if found > FORMAT_VERSION:
        raise JournalError(
            f"The journal {where} has format version {found}, from a newer mcp-durable; this one reads up to "
            f"{FORMAT_VERSION}. It was left untouched. Upgrade mcp-durable, or use another --home.",
            code="journal_too_new",
        )
