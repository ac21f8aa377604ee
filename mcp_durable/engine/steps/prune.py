"""Dropping old payloads, records, envelopes and events, a few at a time so that no call waits for it.

Nothing open or unknown is dropped, and nothing goes before its receipts are sealed. Ages are those that the journal
is sure of, so a clock that leaps forward prunes nothing early.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope, Standing
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.events import CallPurged, ToolChanged
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.sessions import LIFE, MOST_SESSIONS
from mcp_durable.core.slices import LARGE
from mcp_durable.core.units import DAY
from mcp_durable.engine import ids
from mcp_durable.engine.steps import recover, sessions
from mcp_durable.evidence import sealing, tallies
from mcp_durable.journal import DiskFull, Journal, LoggedEvent, Tx, pieces, tree_of

LOCK = "pruning"
"""For its own facts. Each call and envelope goes in a write that locks only its tree."""
KEY_LIFE = 7 * DAY
_BATCH = 50
_SMALL_ROWS = 500


class _Horizons(NamedTuple):
    """What ended by each of these moments may go."""

    now: float
    reads: float
    writes: float
    records: float
    keyed: float
    twinned: float
    """A record outlasts the window in which it could stop a twin, whatever the retention says."""
    leapt: float
    """How many seconds of the clock's were left out."""


def take_turn(tx: Tx, every: float) -> bool:
    """Whether it is time for some worker to prune, and this one is to."""
    if 0 <= tx.now - (tx.fact("pruned_at") or 0) < every:
        return False
    tx.set_fact("pruned_at", tx.now)
    return True


def _horizons(tx: Tx, settings: Settings) -> _Horizons:
    kept, clock = settings.retention, tx.clock
    ages = (kept.reads, kept.writes, kept.records, KEY_LIFE, settings.twin_window)
    reads, writes, records, keyed, twinned = (clock.ago(tx.now, age) for age in ages)
    return _Horizons(tx.now, reads, writes, records, keyed, twinned, clock.leapt(tx.now, kept.records))


async def prune(
    journal: Journal, settings: Settings, home: Path, report: Callable[[int, int], None] = lambda done, total: None
) -> JsonObject:
    if settings.fault:  # the retention that was meant is not known
        raise ConfigError(f"{settings.fault.message} Nothing was pruned.")
    size_before = await journal.size()
    async with journal.pruning():
        await recover.tidy(journal)  # a call that is tied to a dead worker cannot be pruned
        horizons = await journal.write(partial(_horizons, settings=settings), locking=LOCK)  # it notices a clock's jump
        await pieces.delete_abandoned(journal)
        await _forget_counts(journal)
        payloads, freed = await _drop_payloads(journal, horizons, settings.retention.max_size, report)
        await _end_abandoned_sessions(journal)
        records = envelopes = events = 0
        if await journal.read(partial(_has_old_history, horizons=horizons)):
            await sealing.seal(journal, settings, home)  # receipts are made from the events that are about to go
            records = await _delete_records(journal, horizons)
            envelopes = await _delete_envelopes(journal, horizons)
            events = await _delete_events(journal, horizons)
        if payloads or records:
            await _forget_in_index(journal)
    size = await journal.size()
    return {
        "payloads_dropped": payloads,
        "bytes_freed": freed,
        "records_deleted": records,
        "envelopes_deleted": envelopes,
        "events_deleted": events,
        "bytes_given_back": max(size_before - size, 0),
        "journal_bytes": size,
        "clock_leapt": horizons.leapt,
    }


async def _forget_in_index(journal: Journal) -> None:
    from mcp_durable.journal.search import indexing

    with suppress(DiskFull):  # the room that was freed must still be given back, and its next update does this too
        await indexing.forget_pruned(journal)


async def _forget_counts(journal: Journal) -> None:
    """A limit's counter tidies itself as it is used. This is for those that no longer are."""

    def look(tx: Tx) -> tuple[float, list[str]]:
        horizon = tx.clock.ago(tx.now, DAY)
        return horizon, tx.limits.with_old_uses(horizon, _SMALL_ROWS)

    def forget(tx: Tx, counter: str) -> None:
        tx.limits.forget(counter, horizon)

    horizon, counters = await journal.read(look)
    if counters:
        await journal.write_each((partial(forget, counter=each), tree_of(each)) for each in counters)


async def _end_abandoned_sessions(journal: Journal) -> None:
    """Those that have outlived their replicas, and that no client has come back to."""

    def abandoned(tx: Tx) -> list[tuple[str, str]]:
        return tx.sessions.abandoned(tx.clock.ago(tx.now, LIFE), MOST_SESSIONS, _BATCH)

    if await journal.read(lambda tx: tx.sessions.name_gone_workers()):
        await journal.write(lambda tx: tx.sessions.forget_gone_workers())
    while found := await journal.read(abandoned):
        end = partial(sessions.end_if_unheld, reason="its session expired")
        await journal.write_each((partial(end, holder=sessions.Holder(key, "", tree)), tree) for key, tree in found)


# Payloads


async def _drop_payloads(
    journal: Journal, horizons: _Horizons, max_size: int, report: Callable[[int, int], None]
) -> tuple[int, int]:
    """How many calls lost theirs, and how many bytes that was."""
    count = freed = 0
    total = await journal.read(lambda tx: tx.calls.prunable_bytes())
    # First by age. Then the size cap takes the oldest, reads before writes.
    for reads, horizon in ((True, horizons.reads), (False, horizons.writes), (True, None), (False, None)):
        while (excess := total - freed - max_size) > 0 or horizon is not None:
            most = excess if horizon is None else float("inf")
            choose = partial(_to_purge, reads=reads, closed_by=horizon or horizons.now, most_bytes=most)
            if not (old := await journal.read(choose)):
                break
            purged = await journal.write_each((partial(_purge, known=call), call) for call in old)
            sizes = [call.payload_bytes for call in compress(old, purged)]
            count, freed = count + len(sizes), freed + sum(sizes)
            await pieces.delete_abandoned(journal)
            report(freed, total)
    return count, freed


def _to_purge(tx: Tx, *, reads: bool, closed_by: float, most_bytes: float) -> list[Call]:
    chosen: list[Call] = []
    size = 0
    for call in tx.calls.with_old_payloads(reads=reads, closed_before=closed_by, limit=_BATCH):
        if size >= most_bytes:
            break
        chosen.append(call)
        size += call.payload_bytes
    return chosen


def _purge(tx: Tx, known: Call) -> bool:
    """False if the call has moved on since it was chosen."""
    if not tx.record_if_current(known, CallPurged(tx.now)):
        return False
    if known.payload_bytes > LARGE:
        tx.calls.abandon_payloads(known.id, tx.now)
    else:
        tx.calls.drop_payloads(known.id)
    return True


# Records


def _has_old_history(tx: Tx, horizons: _Horizons) -> bool:
    return bool(_old_records(tx, horizons) or _old_envelopes(tx, horizons) or _old_events(tx, horizons, after=0)[0])


def _old_records(tx: Tx, horizons: _Horizons) -> list[Call]:
    id_below = ids.earliest_id("c", horizons.records + 1)
    return tx.calls.closed_before(id_below, horizons.records, horizons.keyed, horizons.twinned, _BATCH)


async def _delete_records(journal: Journal, horizons: _Horizons) -> int:
    def delete(tx: Tx, known: Call) -> bool:
        if is_current := tx.calls.is_current(known):
            tx.forget(known)
        return is_current

    count = 0
    while old := await journal.read(partial(_old_records, horizons=horizons)):
        count += sum(await journal.write_each((partial(delete, known=call), call) for call in old))
    if count:
        await journal.forget_pruned()
    return count


# Envelopes


def _old_envelopes(tx: Tx, horizons: _Horizons) -> list[Envelope]:
    """Those that have ended, and have no call left beneath them. A root never ends.

    Nobody says when a run is finished, so it is once its calls are all gone. One that is paused stays so.
    """
    ended = tx.envelopes.ended_by(horizons.records, id_below=ids.earliest_id("e", horizons.records + 1))
    for run in tx.envelopes.runs_without_calls():
        if run.standing is not Standing.PAUSED and (run.ended_at or run.created_at) <= horizons.records:
            ended.append(run)
    in_use = tx.calls.envelope_ids() if ended else set()
    return [each for each in ended if each.id not in in_use]


async def _delete_envelopes(journal: Journal, horizons: _Horizons) -> int:
    def delete(tx: Tx, envelope: Envelope) -> None:
        if envelope.is_run and tx.runs.has_calls(envelope.id, envelope.run or ""):  # it has gone on meanwhile
            return
        tx.envelopes.delete(envelope)
        tx.runs.forget_attempts(envelope.id)
        tallies.drop(tx, envelope.id)

    old = await journal.read(partial(_old_envelopes, horizons=horizons))
    for start in range(0, len(old), _BATCH):
        some = old[start : start + _BATCH]
        await journal.write_each((partial(delete, envelope=each), tree_of(each.path)) for each in some)
    return len(old)


# The events of connections, envelopes and upstreams


def _old_events(tx: Tx, horizons: _Horizons, after: int) -> tuple[list[int], int | None]:
    """The seqs of some, and where to go on from, if there may be more."""
    old: list[LoggedEvent] = []
    for logged in tx.other_events_after(after, _SMALL_ROWS):
        if horizons.records < logged.event.at <= tx.now:  # one from the future must not hold up all behind it
            break
        old.append(logged)
    unneeded = [each.seq for each in old if not isinstance(each.event, ToolChanged)]  # `tools` shows those
    return unneeded, old[-1].seq if len(old) == _SMALL_ROWS else None


async def _delete_events(journal: Journal, horizons: _Horizons) -> int:
    def delete(tx: Tx, seqs: list[int]) -> int:
        sealed = sealing.place(tx).event
        return tx.forget_events([seq for seq in seqs if seq <= sealed])

    count = 0
    after: int | None = 0
    while after is not None:
        old, after = await journal.read(partial(_old_events, horizons=horizons, after=after))
        count += await journal.write(partial(delete, seqs=old), locking=LOCK)
    return count
