"""The twin table, row by row."""

import pytest
from msgspec.structs import replace

from mcp_durable.core.races import doubted, given_up_in_silence, may_be_retry_of, may_have_overtaken
from mcp_durable.core.twins import Action, Arrival, Milestones, by_key, decide, matters
from tests.core.kit import NOW, TARGET, call_after, happening, histories

BLOCK, JOIN, REPLAY, TELL, REFUSE, RUN = Action
UNDELIVERED = "joined sent left answered"
WROTE_SINCE = {"last_write": ("c_other", 40)}
MILESTONES = dict.fromkeys(("c_1", "c_2"), Milestones(accepted=10, sent=20, moved=30))
SET_BACK = {"set_back_after": 30}
LATER = {"now": NOW + 121}
HANDED_OFF = happening("responded", delivered=False, handed_off=True)
RETRY_TIMED_OUT = happening("left", span_id="retry", retry_timed_out=True)
GAVE_UP = {"given_up": {"first"}}
SIBLING = {"subtrees": "/e_root/e_other/"}
READ, IDEMPOTENT = {"effect_class": "read"}, {"effect_class": "idempotent"}
ALWAYS = {"dedupe": "always"}
ELSEWHERE = {"target": replace(TARGET, digest="another target")}
ROTATED = {"target": replace(TARGET, credential="rotated")}


def arrival(**facts):
    return replace(
        Arrival(NOW + 1, "/e_root/", TARGET, replay_window=120, last_write=None, milestones=MILESTONES), **facts
    )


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
    "running, and sent again by a silent client": ("joined sent", {}, GAVE_UP, JOIN),
    "held, and sent again by a silent client": ("joined held", {}, GAVE_UP, JOIN),
    "sent again by a silent client, with a write between": ("joined sent", {}, GAVE_UP | WROTE_SINCE, RUN),
    "a read, sent again by a silent client": ("joined sent", READ, GAVE_UP, RUN),
    "a read whose request left": ("joined sent left", READ, {}, JOIN),
    "a read whose retry timed out too": (["joined sent left", RETRY_TIMED_OUT], READ, {}, RUN),
    "a write whose retry timed out too": (["joined sent left", RETRY_TIMED_OUT], {}, {}, JOIN),
    "running, and handed off": (["joined sent", HANDED_OFF], {}, {}, JOIN),
    "handed off, and ended within the hour": (["joined sent", HANDED_OFF, "answered"], {}, {"now": NOW + 3599}, REPLAY),
    "handed off, and ended before that": (["joined sent", HANDED_OFF, "answered"], {}, {"now": NOW + 3601}, TELL),
    "handed off, and then denied": (["joined held", HANDED_OFF, "denied"], {}, {}, REPLAY),
    "handed off, denied, and told so": (["joined held", HANDED_OFF, "denied responded"], {}, {}, RUN),
    "handed off, and cancelled by its own caller": (["joined held", HANDED_OFF, "cancelled"], {}, {}, RUN),
    "handed off, and cancelled by another": (["joined held", HANDED_OFF, "cancelled"], {"principal": "bo"}, {}, REPLAY),
    "undelivered": (UNDELIVERED, {}, {}, REPLAY),
    "undelivered, and itself the last write": (UNDELIVERED, {}, {"last_write": ("c_1", 40)}, REPLAY),
    "undelivered, with a write while it ran": (UNDELIVERED, {}, {"last_write": ("c_other", 25)}, REPLAY),
    "undelivered, before the clock was set back": (UNDELIVERED, {}, SET_BACK, TELL),
    "an undelivered read, before the clock was set back": (UNDELIVERED, READ, SET_BACK, RUN),
    "an undelivered error": ("joined sent left errored", {}, {}, REPLAY),
    "an undelivered read": (UNDELIVERED, READ, {}, REPLAY),
    "delivered, and taken back": ("joined sent answered responded undelivered", {}, {}, REPLAY),
    "on its way, at a worker that shows no life": ("joined sent answered", {}, {"silent": {"w_1"}}, REPLAY),
    "on its way, to a client that does not read": ("joined sent answered", {}, {"unheard": {"first"}}, REPLAY),
    "settled as applied": ("sent lost applied", {}, {}, REPLAY),
    "settled as applied, too long ago": ("sent lost applied", {}, LATER, TELL),
    "an undelivered error, too long ago": ("joined sent left errored", {}, LATER, RUN),
    "undelivered, and repeated on someone's word": (f"{UNDELIVERED} repeated", {}, LATER, RUN),
    "undelivered, too long ago": (UNDELIVERED, {}, LATER, TELL),
    "undelivered, with a write since": (UNDELIVERED, {}, WROTE_SINCE, TELL),
    "cancelled after sending": ("joined sent cancelled", {}, {}, BLOCK),
    "cancelled hours ago": ("joined sent cancelled acknowledged", {}, {"now": NOW + 80_000}, BLOCK),
    "cancelled, and its caller was told": ("joined sent cancelled responded", {}, {}, BLOCK),
    "cancelled, outside the subtree": ("sent cancelled", {}, SIBLING, BLOCK),
    "cancelled, and answered late": ("joined sent left cancelled answered", {}, {}, REPLAY),
    "cancelled, and settled as not applied": ("sent cancelled not_applied", {}, {}, RUN),
    "cancelled, and safe to repeat": ("sent cancelled", IDEMPOTENT, {}, RUN),
    "unknown, and its tool is now a read": ("sent lost", {}, {"is_read": True}, RUN),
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
    twin = call_after(*([steps] if isinstance(steps, str) else steps), **fields)
    assert decide([twin], arrival(**facts)) == (action, None if action is RUN else twin)


def test_the_first_row_that_fits_any_twin_decides():
    stale = call_after("joined sent left", happening("answered", at=NOW - 999))
    twins = [call_after("joined sent"), stale, *map(call_after, (UNDELIVERED, "sent", "sent cancelled"))]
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
    assert decide([twin], arrival(connection="n_1", arrived_at=NOW - 1, **SET_BACK))[0] is JOIN
    assert decide([twin], arrival(connection="n_2", arrived_at=NOW - 1))[0] is JOIN

    late = happening("joined", connection="n_1")
    assert may_be_retry_of(twin, happening("joined", connection="n_1", started_at=NOW + 2), late, left_at=NOW + 1)
    assert not may_be_retry_of(twin, happening("joined", connection="n_1"), late, left_at=NOW + 1)
    assert may_be_retry_of(twin, happening("joined", connection="n_2"), late, left_at=NOW + 1)


@pytest.mark.parametrize(
    ("first", "new", "gave_up"),
    [("n_1", ("n_1", 1.0), True), ("n_1", ("n_1", 0.9), False), ("n_1", ("n_2", 5), False), (None, (None, 5), False)],
)
def test_a_request_is_given_up_only_by_its_own_connection_and_not_at_once(first, new, gave_up):
    retry = happening("joined", span_id="retry", connection=new[0], started_at=NOW + new[1])
    assert given_up_in_silence([happening("joined", connection=first)], retry) == ({"first"} if gave_up else set())


def test_only_on_http_a_retry_waits_a_moment_for_the_end_of_an_older_request():
    def waits(transport, after, waited):
        retry = happening("joined", transport=transport, started_at=NOW + after)
        return may_have_overtaken([happening("joined")], retry, waited)

    assert waits("tcp", 5, 0)
    assert not any([waits("pipe", 5, 0), waits("tcp", 0.5, 0), waits("tcp", 5, 0.25)])


def test_only_other_workers_must_show_life():
    assert [doubted([call_after("joined sent")], worker) for worker in ("w_1", "w_2")] == [set(), {"w_1"}]


def test_a_twin_that_the_journal_does_not_index_stops_nothing():
    left_out = [calls[-1] for _, calls in histories(1000) if not matters(calls[-1])]
    assert len(left_out) > 100
    assert decide(left_out, arrival(silent={"w_1", "w_2"})) == (RUN, None)
