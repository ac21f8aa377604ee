"""One connection to PostgreSQL, for one thread or task at a time.

It drives libpq's pipeline through psycopg's low-level interface, for two things that cursors lack: statements
that return nothing travel with the next one that does, and no wait for the server is without a bound.
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from mcp_durable.journal.postgres.address import PIN_SCHEMA, Address
from mcp_durable.journal.store import LOCK_WAIT, Row
from mcp_durable.platform import sockets

Question = tuple[str, tuple[Any, ...]]
"""A query and its values."""

_PLACEHOLDER = re.compile(r"'[^']*'|\?")
_NUMERIC = psycopg.postgres.types["numeric"].oid
_SYNC, _DONE, _FAILED = pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.COMMAND_OK, pq.ExecStatus.FATAL_ERROR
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


@dataclass(slots=True)
class _Reply:
    """What has come of one round trip so far."""

    awaited: deque[str | None]
    """For each result to come, the query that it prepares, if it does."""
    results: list[PGresult] = field(default_factory=list)
    """One for each statement."""
    failure: psycopg.Error | None = None


def _cause(lost: psycopg.OperationalError, reply: _Reply) -> psycopg.Error:
    """Of a lost connection: the server's last words, if it had any."""
    failure = reply.failure
    return failure if failure and failure.diag.severity_nonlocalized == "FATAL" else lost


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

    def queue(self, query: str, values: Sequence[Any] = ()) -> None:
        """Send this with the next `ask`, which raises its error."""
        formats = [int(isinstance(value, bytes)) for value in values]
        self._queued.append(_Statement(query, [*map(_encoded, values)], formats))

    @property
    def queued(self) -> int:
        return len(self._queued)

    def unqueue(self, keep: int) -> None:
        del self._queued[keep:]

    def ask(self, query: str, values: Sequence[Any] = (), *, patience: float = LOCK_WAIT) -> list[Row]:
        """One round trip. `patience` is the longest that the server may be silent."""
        self.queue(query, values)
        reply = self._send()
        try:
            while not self._collect(reply):
                if not self.receive(patience, sending=bool(self._wire.flush())):
                    raise psycopg.OperationalError(f"no answer for {patience:g}s")
        except psycopg.OperationalError as error:
            raise _cause(error, reply) from None
        return self._outcome(reply)

    async def ask_soon(self, query: str, values: Sequence[Any] = ()) -> list[Row]:
        """`ask`, for the event loop. On a thread, each statement would queue for the interpreter lock."""
        self.queue(query, values)
        return self._outcome(await self._exchange())

    async def ask_each(self, questions: Sequence[Question]) -> list[list[Row]]:
        """In one round trip."""
        for question in questions:
            self.queue(*question)
        reply = await self._exchange()
        if reply.failure:
            raise reply.failure
        return [self._rows(result) for result in reply.results]

    async def _exchange(self) -> _Reply:
        reply = self._send()
        try:
            while not self._collect(reply):
                sending = bool(self._wire.flush())
                if await sockets.becomes_ready(self._wire.socket, LOCK_WAIT, or_writable=sending):
                    self._wire.consume_input()
                elif not self.receive(0, sending=sending):  # it may be this process that was silent
                    raise psycopg.OperationalError(f"no answer for {LOCK_WAIT:g}s")
        except psycopg.OperationalError as error:
            raise _cause(error, reply) from None
        return reply

    def _send(self) -> _Reply:
        queued, self._queued = self._queued, []
        awaited: deque[str | None] = deque()
        for text, encoded, formats in queued:
            name = self._prepared.get(text)
            if name is None and len(encoded) <= _MOST_VALUES_PREPARED and len(self._prepared) < _MOST_PREPARED:
                self._names += 1
                name = self._prepared[text] = b"q%d" % self._names
                self._wire.send_prepare(name, _translated(text))
                awaited.append(text)
            if name is None:
                self._wire.send_query_params(_translated(text), encoded, None, formats, pq.Format.BINARY)
            else:
                self._wire.send_query_prepared(name, encoded, formats, pq.Format.BINARY)
            awaited.append(None)
        self._wire.pipeline_sync()
        return _Reply(awaited)

    def _collect(self, reply: _Reply) -> bool:
        """Take the results that have arrived. Whether that was all."""
        wire, after_none = self._wire, False
        while not wire.is_busy():
            if (result := wire.get_result()) is None:  # each statement's result is followed by one
                if after_none:
                    raise psycopg.OperationalError("the connection was lost")
                after_none = True
                continue
            status, after_none = result.status, False
            if status == _SYNC:
                return True
            if not (reply.awaited and (prepares := reply.awaited.popleft())):
                reply.results.append(result)
            elif status != _DONE:
                del self._prepared[prepares]
            if status == _FAILED and reply.failure is None:
                reply.failure = errors.error_from_result(result)
                if reply.failure.sqlstate is None:  # libpq's own report of a broken connection
                    raise psycopg.OperationalError(str(reply.failure))
        return False

    def _outcome(self, reply: _Reply) -> list[Row]:
        if reply.failure:
            raise reply.failure
        last = reply.results[-1]
        self.rows_found = last.command_tuples or 0
        return self._rows(last)

    def receive(self, timeout: float, *, sending: bool = False) -> bool:
        """Take in what the server has sent. False if nothing could be done within the timeout."""
        socket = self._wire.socket
        if not sockets.wait([socket], [socket] if sending else [], timeout):
            return False
        self._wire.consume_input()
        return True

    def fileno(self) -> int:
        return self._wire.socket

    def _rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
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
