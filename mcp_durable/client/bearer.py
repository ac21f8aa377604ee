"""The bearer token that a client sends: a fixed one, or one that a function of the program's renews."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable

from mcp_durable.client.link import Dropped, Refused
from mcp_durable.wire import headers

Token = str | Callable[[], str] | Callable[[], Awaitable[str]]

_NOT_FOR_A_HEADER = "holds a line break or another character that HTTP forbids"


class Bearer:
    def __init__(self, token: Token | None) -> None:
        if isinstance(token, str) and not headers.is_plain(token):
            raise ValueError(f"The token {_NOT_FOR_A_HEADER}.")
        self._current = token if isinstance(token, str) else None
        self._supply = token if callable(token) else None
        self._asking = asyncio.Lock()

    async def token(self, refused: str | None = None) -> str | None:
        """The function is asked at first and after each refusal, and once however many requests were refused."""
        async with self._asking:
            if self._supply and self._current in (None, refused):
                self._current = await _ask(self._supply)
            return self._current


async def _ask(supply: Callable[[], object]) -> str:
    try:
        token = await asyncio.to_thread(supply)
        if inspect.isawaitable(token):
            token = await token
    except Exception as error:  # its issuer may be away for a moment, as the proxy may
        raise Dropped(f"The token function raised {error!r}.") from error
    if not (isinstance(token, str) and token):
        raise Refused(f"The token function must return a string that is not empty, and gave a {type(token).__name__}.")
    if not headers.is_plain(token):
        raise Refused(f"What the token function returned {_NOT_FOR_A_HEADER}.")
    return token
