"""Reading what a search reads of some calls, in a few queries."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from mcp_durable.core import jsontext, search
from mcp_durable.core.calls import Call
from mcp_durable.core.control import PREFIX
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.journal.codec import decode_as, marks
from mcp_durable.journal.payloads import PayloadQueries, Slot
from mcp_durable.journal.store import JournalError, Sql


class _Joined(msgspec.Struct):
    """What `RequestJoined` has of interest here. Decoding every event in full would take several times as long."""

    kind: str
    method: str = ""
    name: str = ""
    trace_id: str = ""
    tool_call_id: str | None = None


class Texts(PayloadQueries):
    def __init__(self, sql: Sql, calls: Sequence[Call]) -> None:
        self._sql = sql
        self._requests: dict[str, list[_Joined]] = defaultdict(list)
        self._small: dict[tuple[str, str], bytes] = {}
        ids = [call.id for call in calls]
        steps = f"SELECT subject, events, slot, payload FROM history WHERE subject IN ({marks(ids)})"
        for call_id, events, slot, payload in sql.rows(f"{steps} ORDER BY subject, first_number", ids):
            if slot:
                self._small[call_id, slot] = payload
            if '"joined"' in events:
                with suppress(JournalError):  # a damaged step hides no other
                    self._requests[call_id] += (e for e in decode_as(events, list[_Joined]) if e.kind == "joined")
        pieces = f"SELECT call_id, slot, sum(length(body)) FROM payloads WHERE call_id IN ({marks(ids)})"
        rows = sql.rows(f"{pieces} GROUP BY call_id, slot", ids)
        self._large = {(call_id, slot): int(size) for call_id, slot, size in rows}
        """Their sizes. Each is read when it is needed."""

    def size(self, call: Call) -> int:
        """Of its arguments and its answer."""
        places = ((call.id, "request"), (call.id, "answer"))
        return sum(len(self._small.get(each, b"")) or self._large.get(each, 0) for each in places)

    def _loaded(self, call: Call, slot: Slot) -> JsonObject:
        body = self._small.get((call.id, slot))
        if body is None and (call.id, slot) in self._large:
            body = self.payload(call.id, slot)
        try:
            return object_at(jsontext.loads(body)) if body else {}
        except (ValueError, RecursionError):  # `replay` reports the damage
            return {}

    def of(self, call: Call, *, arguments: bool = True, answer: bool = True) -> bytes:
        requests = self._requests[call.id]
        return search.text_of(
            call,
            listed={each.name for each in requests if each.method == "tools/call" and not each.name.startswith(PREFIX)},
            ids=[given for each in requests for given in (each.trace_id, each.tool_call_id) if given],
            request=self._loaded(call, "request") if arguments else {},
            answer=self._loaded(call, "answer") if answer else {},
        )
