"""The twin table, row by row."""

import pytest
from msgspec.structs import replace

from mcp_durable.core.twins import CANCEL_WINDOW, Action, Arrival, by_key, decide, doubted, matters, may_be_retry_of
from tests.core.kit import NOW, TARGET, call_after, happening, histories

BLOCK, JOIN, REPLAY, TELL, REFUSE, RUN = Action
UNDELIVERED = "joined sent left answered"
WROTE_SINCE = {"last_write": ("c_other", NOW + 0.5)}
LATER = {"now": NOW + 121}
SIBLING = {"envelope_path": "/e_root/e_other/"}
READ, IDEMPOTENT = {"effect_class": "read"}, {"effect_class": "idempotent"}
ALWAYS = {"dedupe": "always"}
ELSEWHERE = {"target": replace(TARGET, digest="another target")}
ROTATED = {"target": replace(TARGET, credential="rotated")}


def arrival(**facts):
    return replace(Arrival(NOW + 1, "/e_root/", TARGET, replay_window=120, last_write=None), **facts)


ROWS = {
    "unknown": ("joined sent lost", {}, {}, BLOCK),
    "unknown, and its caller was told": ("joined sent lost responded", {}, {}, BLOCK),
    "unknown, outside the subtree": ("sent lost", {}, SIBLING, BLOCK),
    "unknown, and cancelled since": ("sent lost cancelled", {}, {}, BLOCK),
    "unknown, against a background call": ("sent lost", {}, {"detached": True}, BLOCK),
    "running, and its request left": ("joined sent left", {}, {}, JOIN),
    "held, and its request left": ("joined held left", {}, {}, JOIN),
    "running, and its worker shows no life": ("joined sent", {}, {"silent": {"w_1"}}, JOIN),
    "running, begun by a verdict": ("sent", {}, {}, JOIN),
    "running, and still awaited": ("joined sent", {}, {}, RUN),
    "running, outside the subtree": ("joined sent left", {}, SIBLING, RUN),
    "running, against a background call": ("joined sent left", {}, {"detached": True}, RUN),
    "a read that began before a write": ("joined sent left", READ, WROTE_SINCE, RUN),
    "undelivered": (UNDELIVERED, {}, {}, REPLAY),
    "undelivered, and itself the last write": (UNDELIVERED, {}, {"last_write": ("c_1", NOW)}, REPLAY),
    "an undelivered error": ("joined sent left errored", {}, {}, REPLAY),
    "an undelivered read": (UNDELIVERED, READ, {}, REPLAY),
    "delivered, and taken back": ("joined sent answered responded undelivered", {}, {}, REPLAY),
    "on its way, at a worker that shows no life": ("joined sent answered", {}, {"silent": {"w_1"}}, REPLAY),
    "on its way, to a client that does not read": ("joined sent answered", {}, {"stalled": {"first"}}, REPLAY),
    "settled as applied": ("sent lost applied", {}, LATER, REPLAY),
    "undelivered, too long ago": (UNDELIVERED, {}, LATER, TELL),
    "undelivered, with a write since": (UNDELIVERED, {}, WROTE_SINCE, TELL),
    "cancelled after sending": ("joined sent cancelled", {}, {}, TELL),
    "cancelled long ago": ("joined sent cancelled", {}, {"now": NOW + CANCEL_WINDOW}, RUN),
    "cancelled, and told once": ("joined sent cancelled responded", {}, {}, RUN),
    "cancelled before sending": ("joined held cancelled", {}, {}, RUN),
    "an old undelivered read": (UNDELIVERED, READ, LATER, RUN),
    "an old undelivered idempotent call": (UNDELIVERED, IDEMPOTENT, LATER, RUN),
    "on its way to its request": ("joined sent answered", {}, {}, RUN),
    "delivered": ("joined sent answered responded", {}, {}, RUN),
    "never sent": ("sent unsent failed", {}, {}, RUN),
    "settled as not applied": ("sent lost not_applied", {}, {}, RUN),
    "not applied, and then answered": ("sent lost not_applied answered", {}, {}, REPLAY),
    "always: awaited": ("joined sent", {"rule": ALWAYS}, ALWAYS, JOIN),
    "always: delivered": ("joined sent answered responded", {"rule": ALWAYS}, ALWAYS, REPLAY),
    "always: never sent": ("held denied", {"rule": ALWAYS}, ALWAYS, RUN),
    "unknown, at another target": ("sent lost", {}, ELSEWHERE, BLOCK),
    "running, at another target": ("joined sent left", {}, ELSEWHERE, REFUSE),
    "undelivered, at another target": (UNDELIVERED, {}, ELSEWHERE, REFUSE),
    "undelivered, under another credential": (UNDELIVERED, {}, ROTATED, REFUSE),
    "an undelivered read, under another credential": (UNDELIVERED, READ, ROTATED, RUN),
    "delivered, at another target": ("joined sent answered responded", {}, ELSEWHERE, RUN),
    "off: unknown": ("sent lost", {}, {"dedupe": "off"}, RUN),
}


@pytest.mark.parametrize(("steps", "fields", "facts", "action"), ROWS.values(), ids=ROWS)
def test_a_row(steps, fields, facts, action):
    twin = call_after(steps, **fields)
    assert decide([twin], arrival(**facts)) == (action, None if action is RUN else twin)


def test_a_hand_off_counts_as_leaving():
    twin = call_after("joined sent", happening("responded", delivered=False, handed_off=True))
    assert decide([twin], arrival()) == (JOIN, twin)


def test_the_first_row_that_fits_any_twin_decides():
    twins = [call_after(steps) for steps in ("joined sent", "sent cancelled", UNDELIVERED, "sent", "sent lost")]
    assert [decide(twins[:count], arrival())[0] for count in range(1, 6)] == [RUN, TELL, REPLAY, JOIN, BLOCK]


def test_each_retry_joins_a_twin_of_its_own():
    retried = happening("joined", span_id="retry", origin=False)
    taken, free = call_after("joined sent left", retried), call_after("joined sent left", id="c_2")
    assert decide([taken, free], arrival()) == (JOIN, free)


def test_a_key_stands_for_one_request_to_one_target_under_any_credential():
    first = call_after("joined sent answered")
    assert by_key(first, first, TARGET) is by_key(first, first, **ROTATED) is REPLAY
    assert by_key(first, first, **ELSEWHERE) is by_key(first, replace(first, tool="refund"), TARGET) is REFUSE


def test_on_one_pipe_only_what_was_sent_after_the_caller_left_is_its_retry():
    twin = call_after("joined sent", happening("left", connection="n_1", left_at=NOW))
    assert decide([twin], arrival(connection="n_1", arrived_at=NOW - 1))[0] is RUN
    assert decide([twin], arrival(connection="n_1", arrived_at=NOW + 1))[0] is JOIN
    assert decide([twin], arrival(connection="n_2", arrived_at=NOW - 1))[0] is JOIN

    late = happening("joined", connection="n_1")
    assert may_be_retry_of(twin, happening("joined", connection="n_1", started_at=NOW + 2), late, left_at=NOW + 1)
    assert not may_be_retry_of(twin, happening("joined", connection="n_1"), late, left_at=NOW + 1)
    assert may_be_retry_of(twin, happening("joined", connection="n_2"), late, left_at=NOW + 1)


def test_only_other_workers_must_show_life():
    assert [doubted([call_after("joined sent")], worker) for worker in ("w_1", "w_2")] == [set(), {"w_1"}]


def test_a_twin_that_the_journal_does_not_index_stops_nothing():
    left_out = [calls[-1] for _, calls in histories(1000) if not matters(calls[-1])]
    assert len(left_out) > 100
    assert decide(left_out, arrival(silent={"w_1", "w_2"})) == (RUN, None)
