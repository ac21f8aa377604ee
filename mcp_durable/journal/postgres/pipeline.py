"""One connection to PostgreSQL, for one thread.

It drives libpq's pipeline through psycopg's low-level interface, for two things that cursors lack: statements
that return nothing travel with the next one that does, and no wait for the server is without a bound.
"""

import re
import select
from collections import deque
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from mcp_durable.journal.postgres.address import PIN_SCHEMA, Address
from mcp_durable.journal.store import LOCK_WAIT, Row

_PLACEHOLDER = re.compile(r"'[^']*'|\?")
_NUMERIC = psycopg.postgres.types["numeric"].oid
_MOST_PREPARED = 400
_MOST_VALUES_PREPARED = 32  # longer ones are lists, of a different length each time
_SETTINGS = {
    # Every query has its index. A plan made while a table was small would go on scanning it as it grows.
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "client_min_messages": "error",
}


def _translated(query: str) -> bytes:
    """From SQLite's spelling."""
    query = query.replace("instr(", "strpos(")
    numbers = iter(range(1, len(query) + 1))
    return _PLACEHOLDER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], query).encode()


def _encoded(value: Any) -> bytes | None:
    """Values go untyped, as SQLite takes them: the server reads each as the type that its place calls for."""
    if isinstance(value, str):
        if "\0" in value:  # libpq would cut it short there
            raise ValueError("text in the journal cannot hold NUL")
        return value.encode()
    if value is None or isinstance(value, bytes):
        return value
    return b"%d" % value if isinstance(value, int) else float.__repr__(value).encode()


def _plain(value: Any) -> Any:
    """`sum` and `avg` of integers are decimals here, and integers and floats in SQLite."""
    if not isinstance(value, Decimal):
        return value
    return int(value) if value.as_tuple().exponent == 0 else float(value)


class _Statement(NamedTuple):
    query: str
    values: list[bytes | None]
    formats: list[int]
    must_find: bool


class _Awaited(NamedTuple):
    """A result to come."""

    prepares: str | None = None
    must_find: bool = False


class Link:
    def __init__(self, connection: psycopg.Connection[Any], address: Address, settings: Mapping[str, str]) -> None:
        self.rows_found = 0
        """Selected or changed, by the statement of the latest `ask`."""
        self._connection = connection
        self._wire = self._connection.pgconn
        self._loader = Transformer(self._connection)
        self._prepared: dict[str, bytes] = {}
        self._names = 0
        self._queued: list[_Statement] = []
        try:
            self._wire.enter_pipeline_mode()
            for setting in {**_SETTINGS, **settings}.items():
                self.queue("SELECT set_config(?, ?, false)", setting)
            self.schema = address.pinned(self.ask(PIN_SCHEMA))
            """The schema's number, which names the journal's lock and its channel."""
        except BaseException:
            self.close()
            raise

    def queue(self, query: str, values: Sequence[Any] = (), *, must_find: bool = False) -> None:
        """Send this with the next `ask`, which raises its error, or `NoData` if it must find a row and does not."""
        formats = [int(isinstance(value, bytes)) for value in values]
        self._queued.append(_Statement(query, [*map(_encoded, values)], formats, must_find))

    @property
    def unconfirmed(self) -> bool:
        """A statement that must find a row has not been sent yet."""
        return any(statement.must_find for statement in self._queued)

    def ask(self, query: str, values: Sequence[Any] = (), *, patience: float = LOCK_WAIT) -> list[Row]:
        """One round trip. `patience` is the longest that the server may be silent."""
        self.queue(query, values)
        awaited = self._send()
        failure: psycopg.Error | None = None
        last = None
        while (result := self._next_result(patience, failure)).status != pq.ExecStatus.PIPELINE_SYNC:
            prepares, must_find = awaited.popleft() if awaited else _Awaited()
            if prepares and result.status != pq.ExecStatus.COMMAND_OK:
                del self._prepared[prepares]
            if result.status == pq.ExecStatus.FATAL_ERROR and failure is None:
                failure = errors.error_from_result(result)
                if failure.sqlstate is None:  # libpq's own report of a broken connection
                    raise psycopg.OperationalError(str(failure))
            if must_find and failure is None and not result.command_tuples:
                failure = errors.NoData("a row that was expected is not there")
            last = result
        if failure:
            raise failure
        self.rows_found = (last and last.command_tuples) or 0
        return self._rows(last) if last and last.ntuples else []

    def _send(self) -> deque[_Awaited]:
        queued, self._queued = self._queued, []
        awaited: deque[_Awaited] = deque()
        for query, values, formats, must_find in queued:
            name = self._prepared.get(query)
            if name is None and len(values) <= _MOST_VALUES_PREPARED and len(self._prepared) < _MOST_PREPARED:
                self._names += 1
                name = self._prepared[query] = b"q%d" % self._names
                self._wire.send_prepare(name, _translated(query))
                awaited.append(_Awaited(prepares=query))
            if name is None:
                self._wire.send_query_params(_translated(query), values, None, formats, pq.Format.BINARY)
            else:
                self._wire.send_query_prepared(name, values, formats, pq.Format.BINARY)
            awaited.append(_Awaited(must_find=must_find))
        self._wire.pipeline_sync()
        return awaited

    def _next_result(self, patience: float, failure: psycopg.Error | None) -> PGresult:
        try:
            for _ in range(2):  # each statement's result is followed by a None
                while self._wire.is_busy():
                    if not self.receive(patience, sending=bool(self._wire.flush())):
                        raise psycopg.OperationalError(f"no answer for {patience:g}s")
                if (result := self._wire.get_result()) is not None:
                    return result
            raise psycopg.OperationalError("the connection was lost")
        except psycopg.OperationalError as error:
            from_server = failure is not None and failure.diag.severity_nonlocalized == "FATAL"
            raise (failure if failure and from_server else error) from None

    def receive(self, timeout: float, *, sending: bool = False) -> bool:
        """Take in what the server has sent. False if nothing could be done within the timeout."""
        poller = select.poll()
        poller.register(self._wire.socket, select.POLLIN | (select.POLLOUT if sending else 0))
        if not poller.poll(timeout * 1000):
            return False
        self._wire.consume_input()
        return True

    def fileno(self) -> int:
        return self._wire.socket

    def _rows(self, result: PGresult) -> list[Row]:
        self._loader.set_pgresult(result)
        rows: list[Row] = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        if any(result.ftype(column) == _NUMERIC for column in range(result.nfields)):
            return [tuple(map(_plain, row)) for row in rows]
        return rows

    def notices(self) -> list[str]:
        """The payloads of the notifications received so far."""
        return [notice.extra.decode() for notice in iter(self._wire.notifies, None)]

    def roll_back(self) -> None:
        self._queued.clear()
        self.ask("ROLLBACK")

    def close(self) -> None:
        self._connection.close()
