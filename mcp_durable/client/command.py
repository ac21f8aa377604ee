"""One call, as the `call` command makes it: through a proxy of its own, in view of a person."""

import uuid
from collections.abc import Mapping
from typing import Any

from mcp_durable.client.calling import Calls, CallState
from mcp_durable.client.link import OnProgress, ProxyLink
from mcp_durable.client.outcomes import Result
from mcp_durable.core.jsontext import JsonObject, object_at

_MOST_PAGES = 1000


class CommandCall(Calls):
    def __init__(self, link: ProxyLink, key: str | None, on_progress: OnProgress) -> None:
        """With no key it has none. A made-up one would let a command that is run again send a write a second time."""
        super().__init__(link)
        self._known = CallState(key, tool_call_id=None if key else uuid.uuid4().hex, on_progress=on_progress)

    @property
    def call_id(self) -> str | None:
        return self._known.call_id

    async def listed_names(self) -> list[str] | None:
        """`None` if the tools cannot be listed. A key may still have an answer then."""
        names: list[str] = []
        params: JsonObject = {}
        for _ in range(_MOST_PAGES):
            page = object_at(await self._ask(CallState(), "tools/list", params), "result")
            if not isinstance(tools := page.get("tools"), list):
                return None
            names += [str(object_at(each).get("name")) for each in tools]
            if not (cursor := page.get("nextCursor")):
                return names
            params = {"cursor": cursor}
        return None

    async def make(self, tool: str, arguments: Mapping[str, Any]) -> Result:
        return await self._call(self._known, tool, arguments, None)
