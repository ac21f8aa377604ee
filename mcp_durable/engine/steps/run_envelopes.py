"""The envelope of the run that a request names: making it, and keeping track of its latest attempt.

It is a part of `admit`'s transaction.
"""

from msgspec.structs import replace

from mcp_durable.core import envelopes, runs
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import EnvelopeIssued
from mcp_durable.engine.steps.application import Application
from mcp_durable.journal import Tx


class DeadRun(Refusal):
    code = "dead_run"


def enter(tx: Tx, asked: Application) -> Envelope | None:
    """`None` for a run that has no call yet. Raises `DeadRun`."""
    if (run := tx.envelopes.get(asked.draft.call.envelope_id)) is None:
        return None
    if why := envelopes.death([run], tx.now):
        raise DeadRun(f"The run {run.run!r} takes no more calls: {why}. Nothing was sent. Stop this work.")
    return _with_attempt(tx, asked, run)


def begin(tx: Tx, asked: Application, parent: Envelope) -> Envelope:
    assert asked.draft.call.run, "only a request that names a run begins one"
    run = runs.envelope(parent, asked.draft.call.run, tx.now)
    tx.envelopes.insert(run)
    tx.append(run.id, EnvelopeIssued(tx.now, run.epoch, by=parent.delegatee, effect_cursor=0))
    return _with_attempt(tx, asked, run)


def _with_attempt(tx: Tx, asked: Application, run: Envelope) -> Envelope:
    """An attempt that is new becomes the run's latest. An earlier one that is still alive does not take that back."""
    attempt = asked.attempt
    if attempt and attempt != run.attempt and not tx.runs.knows_attempt(run.id, attempt):
        tx.runs.reach(run.id, attempt, asked.draft.call.twin, 0)
        run = replace(run, attempt=attempt)
        tx.envelopes.update(run)
    asked.latest_attempt = run.attempt
    return run
