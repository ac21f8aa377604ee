"""Where a PostgreSQL journal is, and what is wrong with it, in words that never hold its password."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mcp_durable.core.errors import ConfigError
from mcp_durable.journal.store import LOCK_WAIT, JournalError, Row

APPLICATION = "mcp-durable"
LOCK_CLASS = 0x4D435044
"""With the schema's number, the key of the journal's own advisory lock."""

# Only the first schema of the search path counts, so that a journal further along is never mistaken for ours.
PIN_SCHEMA = """
    SELECT oid::int, current_setting('server_encoding'), set_config('search_path', quote_ident(nspname), false)
    FROM pg_namespace WHERE nspname = current_schema()
"""

# The URL may override these. The kernel gives up on a silent peer after ten seconds.
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# A stray "@" or "/" in a password would pass the rest of it off as a host or a database, which messages show.
_SHAPE = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?")

_UNREACHABLE = (JournalError.code, "cannot be reached. Check that PostgreSQL is up, and the URL in durable.store")
_CORRUPT = ("journal_corrupt", "is corrupt, or is not a journal. It was left untouched: restore it from a backup")
_CAUSES = {  # by SQLSTATE, or its class
    "55P03": ("journal_locked", f"is locked by another process (waited {LOCK_WAIT:g}s). See `mcp-durable status`"),
    "53100": ("journal_full", "cannot grow: the database's disk is full. Free some space"),
    "25006": ("journal_read_only", "is read-only. Point durable.store at the primary"),
    "42501": ("journal_read_only", "is closed to this role. Make the role the owner of the schema"),
    "42P07": ("journal_corrupt", "has tables that are not a journal's. They were left untouched: use an empty schema"),
    "42P01": _CORRUPT,
    "XX": _CORRUPT,
}


def _parameters_in(url: str) -> dict[str, Any] | None:
    try:
        return conninfo_to_dict(url) if _SHAPE.fullmatch(url) and "\0" not in url else None
    except (psycopg.Error, ValueError):  # libpq's message quotes the URL
        return None


class Address:
    def __init__(self, url: str) -> None:
        given = _parameters_in(url)
        if given is None or not re.fullmatch(r"[0-9,]*", given.get("port", "")):
            raise ConfigError(
                "The store's URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any @, / or % in the password percent-encoded."
            )
        self._parameters = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.description = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def take_password(self, url: str) -> None:
        self._parameters = Address(url)._parameters

    def parameters(self, application: str = APPLICATION) -> dict[str, Any]:
        return {**self._parameters, "application_name": application, "autocommit": True}

    def connect(self, application: str = APPLICATION) -> psycopg.Connection[Any]:
        return psycopg.connect(**self.parameters(application))

    def pinned(self, rows: list[Row]) -> int:
        """The schema's number, from the answer to `PIN_SCHEMA`."""
        if not rows:
            problem = "has no schema: its search_path names none that exists and is open to this role. Create it"
        elif rows[0][1] not in ("UTF8", "SQL_ASCII"):
            problem = f"is in a {rows[0][1]} database, which cannot hold all text. Use one with ENCODING 'UTF8'"
        else:
            return int(rows[0][0])
        raise JournalError(f"The journal {self.description} {problem}.")

    def explained(self, error: psycopg.Error) -> JournalError:
        state = error.sqlstate or ""
        otherwise = _UNREACHABLE if is_outage(error) else (JournalError.code, "failed")
        code, words = _CAUSES.get(state) or _CAUSES.get(state[:2]) or otherwise
        # The primary message alone: the detail may quote a row.
        cause = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
        return JournalError(f"The journal {self.description} {words} ({cause}).", code=code)


def is_outage(error: psycopg.Error) -> bool:
    """Whether the connection was lost, or could not be made."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P", "25P03"))
