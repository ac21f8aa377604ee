-- Calls, and everything that has happened.
--
-- These files are written for SQLite. `journal/schema.py` gives PostgreSQL its own name for each type.

-- One row for each call. `record` is the call; the columns before it are copies, kept for queries.
CREATE TABLE calls (
    seq           INTEGER PRIMARY KEY,   -- its place in the order of acceptance
    id            TEXT NOT NULL UNIQUE,  -- begins with the time at which it was made
    version       INTEGER NOT NULL,      -- how many events it has: what a compare-and-set compares

    -- What was accepted. These never change.
    principal     TEXT NOT NULL,     -- on whose behalf it was made
    envelope_path TEXT NOT NULL,     -- /root/child/, so a subtree is a prefix
    server        TEXT NOT NULL,     -- the server's name
    twin          TEXT NOT NULL,     -- a keyed digest of principal, server name, tool and arguments
    upstream      TEXT NOT NULL,     -- the identity of the catalog entry that it was made under
    folder        TEXT,              -- where its server's command runs; null for a URL
    run           TEXT,              -- the name of its run
    run_id        TEXT NOT NULL,     -- that run's envelope; empty outside a run
    ordinal       INTEGER,           -- which of its run's equal writes it is
    created_at    REAL NOT NULL,     -- seconds since 1970, as are all times

    -- Where it stands.
    phase         TEXT NOT NULL,     -- its row in the table of core/states.py
    state         TEXT NOT NULL,     -- the phase as people see it
    effect        TEXT NOT NULL,     -- what it did upstream, as far as is known
    pause_reason  TEXT,              -- why it is held
    is_read       INTEGER NOT NULL,  -- 1 if its tool changes nothing
    is_error      INTEGER NOT NULL,  -- 1 if the upstream answered with an error
    stops_twins   INTEGER NOT NULL,  -- its `Weight` in core/twins.py: 0 unless it could stop a later twin
    attendant     TEXT,              -- the worker on which the request that began it still waits
    key           TEXT,              -- a keyed digest of its idempotency key, only while it holds that key
    destination   TEXT,              -- while it is due: its target and credentials, which any workspace may have
    owner         TEXT,              -- the one worker that may act on it
    tied_to       TEXT,              -- the worker that owns it or has a request waiting for it, or 'several'
    due_at        REAL,              -- when a worker must next look at it
    lapses_at     REAL,              -- when time alone ends its hold, or brings a reminder
    closed_at     REAL,              -- when it ended, only once it may be pruned
    payload_bytes INTEGER NOT NULL,  -- about how much dropping its payloads would free; 0 until it may be pruned

    record        TEXT NOT NULL,     -- a `Call`, as JSON

    -- A running call that nobody owns would never be recovered.
    CONSTRAINT running_is_owned CHECK (state <> 'running' OR owner IS NOT NULL),
    -- A held call that is never due would wait for ever.
    CONSTRAINT held_is_due CHECK (state <> 'held' OR due_at IS NOT NULL),
    -- Nothing open or unknown is pruned. With NOT IN, SQLite would build a table of the three for each write.
    CONSTRAINT closed_has_ended
        CHECK (closed_at IS NULL OR (state <> 'held' AND state <> 'running' AND state <> 'unknown'))
);
-- Two calls never hold one key, whatever races.
CREATE UNIQUE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL;
-- The twins that matter to a new call, however often it was made before.
CREATE INDEX calls_by_twin ON calls (twin, stops_twins, run_id, seq) WHERE stops_twins <> 0;
-- What a worker leaves behind when it dies.
CREATE INDEX calls_by_worker ON calls (tied_to) WHERE tied_to IS NOT NULL;
-- The work that waits, soonest first.
CREATE INDEX calls_by_due ON calls (due_at, upstream, owner) WHERE due_at IS NOT NULL;
-- The holds whose time is up.
CREATE INDEX calls_by_lapse ON calls (lapses_at) WHERE lapses_at IS NOT NULL;
-- Lists and counts by state, and the open calls.
CREATE INDEX calls_by_state ON calls (state, seq);
-- Whether any call of a tree waits its turn.
CREATE INDEX calls_in_line ON calls (envelope_path) WHERE pause_reason = 'backpressure';
-- Cancelled calls whose effect nobody knows.
CREATE INDEX calls_in_doubt ON calls (state, effect, seq) WHERE state = 'cancelled' AND closed_at IS NULL;
-- The payloads that may be dropped, oldest first, and their total size.
CREATE INDEX calls_with_payloads ON calls (is_read, closed_at, payload_bytes)
    WHERE closed_at IS NOT NULL AND payload_bytes > 0;
-- The calls of the runs that have one name.
CREATE INDEX calls_by_run ON calls (run, seq) WHERE run IS NOT NULL;
-- A run's equal writes, in order.
CREATE INDEX calls_by_ordinal ON calls (run_id, twin, ordinal) WHERE ordinal IS NOT NULL;

-- The ids that callers gave their calls. A call that a retry has joined has that retry's id too.
CREATE TABLE tool_call_ids (
    call_id      TEXT NOT NULL,  -- the call
    tool_call_id TEXT NOT NULL,  -- as it was given
    envelope_id  TEXT NOT NULL,  -- the run or the caller's envelope, outside which the id means nothing
    twin         TEXT NOT NULL,  -- the call's: with another tool or other arguments, the id is another call

    -- A call's ids go when it does.
    PRIMARY KEY (call_id, tool_call_id, envelope_id)
);
-- The call that a request repeats.
CREATE INDEX tool_call_ids_by_id ON tool_call_ids (tool_call_id, envelope_id, twin);

-- How far each attempt of a run has come among each set of equal writes. They go with the run.
CREATE TABLE attempt_places (
    run_id  TEXT NOT NULL,     -- the run's envelope
    attempt TEXT NOT NULL,     -- as it was given
    twin    TEXT NOT NULL,     -- which writes
    reached INTEGER NOT NULL,  -- the `ordinal` of the last that it has made, or 0

    -- An attempt has one place among them.
    PRIMARY KEY (run_id, attempt, twin)
);

-- The calls that a rule's `rate_limit` or `max_concurrent` has counted, and the latest writes to what is captured.
CREATE TABLE limit_uses (
    counter    TEXT NOT NULL,  -- the path of the envelope whose calls it counts, if any, and a digest of the limit
    call_id    TEXT NOT NULL,  -- the call
    used_at    REAL NOT NULL,  -- when it was sent
    kept_until REAL NOT NULL,  -- after this it counts only while it is under way

    -- A call that never reached its server, and is sent again, counts once.
    PRIMARY KEY (counter, call_id)
);
-- A counter's latest calls.
CREATE INDEX limit_uses_by_time ON limit_uses (counter, used_at);

-- One row for each step: the events that happened to one subject together, and the payload that came with them.
-- Every event has two numbers. Its `seq` counts through the whole journal, and is never given twice, since sealing and
-- the outboxes keep their place by it. `journal/history.py` says in what order. Its `number` counts within its subject.
CREATE TABLE history (
    last_seq     INTEGER PRIMARY KEY,  -- the seq of the last event here; those before it count back from that
    subject      TEXT NOT NULL,        -- the id of a call, an envelope, a connection or an upstream
    first_number INTEGER NOT NULL,     -- the number of the first event here, from 1
    events       TEXT NOT NULL,        -- a JSON array
    slot         TEXT,                 -- which of the call's payloads came with them, until it is dropped
    payload      BLOB,                 -- that payload

    -- A payload with no slot could be neither read nor dropped.
    CONSTRAINT payload_has_slot CHECK ((slot IS NULL) = (payload IS NULL))
);
-- A subject's history. It also refuses events that were decided from a stale copy of a call.
CREATE UNIQUE INDEX history_by_subject ON history (subject, first_number);

-- The payloads that are in no row of `history`: large ones, and those that replace another.
CREATE TABLE payloads (
    call_id TEXT NOT NULL,     -- whose it is
    slot    TEXT NOT NULL,     -- request, answer, input (the upstream's open questions), or a capture's before or after
    piece   INTEGER NOT NULL,  -- from 0
    body    BLOB NOT NULL,     -- that piece of it

    -- A payload's pieces, in order.
    PRIMARY KEY (call_id, slot, piece)
);

-- The payloads whose pieces are being written or deleted, one to a transaction. Such a payload counts as absent.
CREATE TABLE partial_payloads (
    call_id  TEXT NOT NULL,  -- whose it is; a request's call is recorded only afterwards
    slot     TEXT NOT NULL,  -- as in `payloads`
    digest   TEXT,           -- of the whole payload; NULL once it is to be deleted
    begun_at REAL NOT NULL,  -- so that what a crash has left can be told

    -- One at a time in each slot.
    PRIMARY KEY (call_id, slot)
);

-- A worker is asked to commit all that it knows of one principal's requests, before another decides on their word.
CREATE TABLE tree_pings (
    worker TEXT NOT NULL,     -- its row in `workers`, with which this goes
    tree   TEXT NOT NULL,     -- the id of the principal's root envelope; empty for every principal
    pings  INTEGER NOT NULL,  -- how often it was asked
    pongs  INTEGER NOT NULL,  -- how many of those it has answered

    -- No principal waits for another's answer.
    PRIMARY KEY (worker, tree)
);

-- The latest write of each principal to each server, even after it is pruned. An answer from before it is not
-- replayed, and a call from before it is not sent again. It goes by seq, since a clock can be set back.
CREATE TABLE latest_writes (
    server    TEXT NOT NULL,     -- the server's name
    principal TEXT NOT NULL,     -- who sent it
    call_id   TEXT NOT NULL,     -- the call
    seq       INTEGER NOT NULL,  -- the last event of the step that sent it

    -- Only the latest is kept.
    PRIMARY KEY (server, principal)
);
