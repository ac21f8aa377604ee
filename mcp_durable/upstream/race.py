"""Several open requests for one read, as one exchange. The first answer counts, and the others are cancelled."""

import asyncio

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.upstream.contract import AnswerUnusable, Exchange

_MOST_OPEN = 4


class Race:
    """It fails as its latest request does, or as soon as any gets an answer that is of no use."""

    def __init__(self, earlier: Exchange, latest: Exchange) -> None:
        self.answer: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._runners: list[Exchange] = [*(earlier.disband() if isinstance(earlier, Race) else [earlier]), latest]
        if len(self._runners) > _MOST_OPEN:  # the first has had the longest, so it stays
            _drop(self._runners.pop(1))
        for each in self._runners:
            each.answer.add_done_callback(self._decide)

    def disband(self) -> list[Exchange]:
        runners, self._runners = self._runners, []
        return runners

    def cancel(self, reason: str) -> None:
        for each in self._runners:
            each.cancel(reason)

    def close(self) -> None:
        for each in self._runners:
            _drop(each)

    def _decide(self, answer: asyncio.Future[JsonObject]) -> None:
        if self.answer.done() or answer.cancelled() or not self._runners:
            return
        if (error := answer.exception()) is None:
            self.answer.set_result(answer.result())
        elif answer is self._runners[-1].answer or isinstance(error, AnswerUnusable):
            self.answer.set_exception(error)
            self.answer.exception()  # a caller that has stopped listening is no fault


def _drop(exchange: Exchange) -> None:
    exchange.cancel("no longer needed")
    exchange.close()
