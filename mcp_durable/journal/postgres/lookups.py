"""The few quick queries that a request asks before it is served, such as whose token it has.

On a snapshot they would take two more round trips and a thread. Here the work runs on the event loop until it has a
question, and again from its start once that is answered. The questions of all requests share each round trip.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from mcp_durable.journal.postgres.pipeline import Question
from mcp_durable.journal.store import Row, Sql, T


class _Unanswered(BaseException):
    def __init__(self, question: Question) -> None:
        self.question = question


class _Answers:
    dialect: Literal["postgres"] = "postgres"
    horizon = 0
    locked = None

    def __init__(self, now: float) -> None:
        self.now = now
        self.known: dict[Question, list[Row]] = {}

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        if (question := (query, tuple(values))) not in self.known:
            raise _Unanswered(question)
        return self.known[question]

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        return bool(self.rows(query, values))

    def run(self, query: str, values: Sequence[Any] = (), /) -> None:
        raise TypeError("a lookup cannot write")


class Lookups:
    def __init__(self, ask_each: Callable[[list[Question]], Awaitable[list[list[Row]]]]) -> None:
        self._ask_each = ask_each
        self._waiting: dict[Question, asyncio.Future[list[Row] | Exception]] = {}
        """Only those that are not sent yet, so that each answer is newer than its request."""
        self._asking: asyncio.Task[None] | None = None

    async def run(self, work: Callable[[Sql], T], now: float) -> T:
        answers = _Answers(now)
        while True:
            try:
                return work(answers)
            except _Unanswered as unanswered:
                question = unanswered.question
            if isinstance(rows := await asyncio.shield(self._ask(question)), Exception):
                raise rows
            answers.known[question] = rows

    def _ask(self, question: Question) -> asyncio.Future[list[Row] | Exception]:
        if question not in self._waiting:
            self._waiting[question] = asyncio.get_running_loop().create_future()
        self._asking = self._asking or asyncio.create_task(self._ask_all())
        return self._waiting[question]

    async def _ask_all(self) -> None:
        while self._waiting:
            asked, self._waiting = self._waiting, {}
            try:
                found: Sequence[list[Row] | Exception] = await self._ask_each(list(asked))
            except Exception as error:
                found = [error] * len(asked)
            for answer, rows in zip(asked.values(), found, strict=True):
                answer.set_result(rows)
        self._asking = None

    async def close(self) -> None:
        if self._asking:
            await self._asking
