"""The figures that `stats` prints and the console shows."""

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import State
from mcp_durable.evidence import outbox, sealing
from mcp_durable.evidence.measures import Totals
from mcp_durable.evidence.story import steps_in
from mcp_durable.journal import CallFilter, Tx

_MOST_UNSEALED = 5000
"""Events past the chain's end are counted on the spot, up to this many."""


def totals(tx: Tx) -> Totals:
    counted = Totals(tx.fact(sealing.TOTALS))
    counted.add(steps_in(tx, tx.events_after(sealing.place(tx).event, _MOST_UNSEALED)))
    return counted


def figures(tx: Tx) -> JsonObject:
    """Those up to `held` are as of now; counts and times cover the journal's life. Times are in seconds."""
    sealed, latest = sealing.place(tx), tx.latest_event()
    counted = totals(tx)
    states = tx.calls.by_state()
    return {
        "calls": sum(states.values()),
        "states": {str(state): states.get(state, 0) for state in State},
        "uncertain": tx.calls.count(CallFilter(states=[State.UNKNOWN])),
        "held": tx.calls.by_pause_reason(),
        **counted.counts,
        **{name: histogram.summary() for name, histogram in counted.times.items()},
        "receipts": sealed.tip.seq,
        "unsealed_events": max(latest - sealed.event, 0),
        "unsealed_since": tx.moment_after(sealed.event),
        "outboxes": outbox.standing(tx),
    }
