"""The parts of a row of the table that clients share. A cell is `(direct, proxied)`, in the words of `outcomes.py`."""

from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, TOLD_OF_DOUBT, UNASKED, effects, stopped, went_on

USUAL = {
    "kill": (effects(2), ONCE),
    "repeats": (effects(4), effects(4)),
    "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
    "approval": (UNASKED, APPROVED),
}
WORKER_ENDS = {"worker_ends": (effects(3), effects(3) + TOLD_OF_DOUBT)}
TIMEOUTS = {"timeout_while_running": (effects(2), ONCE), "timeout_after_the_end": (effects(2), ONCE)}

CANCELLED = (stopped(2), stopped(1, answered=False))
"""The cell of a Stop or a Ctrl-C that reaches the server."""
UNHEARD = (went_on(2), went_on(1))
"""The cell of one that does not."""

# The answer was written to a request that seemed to wait, so a late retry looks like a repeat.
SILENT_STOP = {"stop": UNHEARD, "stop_with_a_late_retry": (went_on(2), went_on(2))}
