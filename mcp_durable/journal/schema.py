"""The journal's format: its version, and the statements that make its tables.

The tables are written once, in `sql/`, with SQLite's types. `upgrade` knows the earlier formats.
"""

import re
from pathlib import Path

from mcp_durable.journal.store import Dialect, JournalError

FORMAT_VERSION = 3

# The "C" collation, since queries take ranges of paths, ids and names by their bytes.
_POSTGRES_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}


def statements(dialect: Dialect, *files: str) -> list[str]:
    script = "".join((Path(__file__).parent / "sql" / name).read_text("utf-8") for name in files)
    if dialect == "postgres":
        script = re.sub("|".join(_POSTGRES_TYPES), lambda found: _POSTGRES_TYPES[found[0]], script)
    return [statement.strip() for statement in re.split(r";$", script, flags=re.MULTILINE) if statement.strip()]


def refuse_newer(found: int, where: str) -> None:
    if found > FORMAT_VERSION:
        raise JournalError(
            f"The journal {where} has format version {found}, from a newer mcp-durable; this one reads up to "
            f"{FORMAT_VERSION}. It was left untouched. Upgrade mcp-durable, or use another --home.",
            code="journal_too_new",
        )
