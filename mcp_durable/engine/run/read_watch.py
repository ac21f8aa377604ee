"""Looking now and then at who depends on a running read.

It knows when to look, and leaves the judgement to `core.stalls` and the remedy to the attempt. A read that only its
first caller can be waiting for costs no look and no timer.
"""

import time

from mcp_durable.core import stalls
from mcp_durable.core.calls import Call
from mcp_durable.core.states import Phase
from mcp_durable.engine.steps import deliver
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.journal import Journal, Tx


class ReadWatch:
    def __init__(self, permit: SendPermit, journal: Journal) -> None:
        self.heard_at = self._wanted_at = time.time()
        self.open_questions = 0
        self._journal = journal
        envelope, call = permit.envelope, permit.call
        self._may_hold_a_place = bool(envelope.budget or envelope.parent_id or call.run or call.paid_by)
        self._version = permit.call.version
        self._next_look = time.monotonic() + stalls.PATIENCE

    def pause(self, call: Call) -> float | None:
        """Until the next look that no change of the call brings about."""
        has_company = any(span_id != call.origin for span_id in call.requests)
        if call.phase is Phase.RUNNING and (self._may_hold_a_place or has_company):
            return max(self._next_look - time.monotonic(), 0.01)
        return None

    async def look(self, call: Call) -> stalls.Remedy | None:
        changed = call.version != self._version
        if call.phase is not Phase.RUNNING or not (changed or time.monotonic() >= self._next_look):
            return None
        self._version, self._next_look = call.version, time.monotonic() + stalls.PATIENCE / 4
        if changed:
            self._wanted_at = time.time()
        if self.open_questions:
            return None

        def judge(tx: Tx) -> stalls.Remedy | None:
            lag = tx.now - time.time()  # the journal's clock may be another machine's
            return stalls.remedy(call, deliver.demand_for(tx, call), tx.now, self.heard_at + lag, self._wanted_at + lag)

        return await self._journal.read(judge)
