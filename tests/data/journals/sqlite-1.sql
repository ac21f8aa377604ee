-- Each table of records keeps the whole record as JSON. Its other columns are derived from that, for queries.

CREATE TABLE calls (
    seq           INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    version       INTEGER NOT NULL,
    phase         TEXT NOT NULL,
    state         TEXT NOT NULL,
    effect        TEXT NOT NULL,
    pause_reason  TEXT,
    envelope_path TEXT NOT NULL,
    upstream      TEXT NOT NULL,
    label         TEXT NOT NULL,
    is_read       INTEGER NOT NULL,
    created_at    REAL NOT NULL,
    twin          TEXT,    -- only while the call could stop a twin
    attendant     TEXT,    -- the worker whose request still waits for its own call
    key           TEXT,    -- only while the call holds its idempotency key
    owner         TEXT,
    workers       TEXT,    -- the owner, and each worker with a request waiting
    due_at        REAL,
    closed_at     REAL,    -- only once the call may be pruned
    payload_bytes INTEGER NOT NULL,
    record        TEXT NOT NULL,
    -- A running call that nobody owns would never be recovered.
    CHECK (state <> 'running' OR owner IS NOT NULL),
    -- A held call that is never due would wait for ever.
    CHECK (state <> 'held' OR due_at IS NOT NULL),
    -- Nothing open or unknown is pruned. With NOT IN, each write would build a table of the three.
    CHECK (closed_at IS NULL OR (state <> 'held' AND state <> 'running' AND state <> 'unknown'))
);
-- Two calls never hold one key, whatever races.
CREATE UNIQUE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL;
CREATE INDEX calls_by_twin ON calls (twin) WHERE twin IS NOT NULL;
CREATE INDEX calls_by_worker ON calls (seq, workers) WHERE workers IS NOT NULL;
CREATE INDEX calls_by_due ON calls (due_at, upstream, owner) WHERE due_at IS NOT NULL;
CREATE INDEX calls_by_state ON calls (state, seq);
CREATE INDEX calls_by_label ON calls (label, seq);
CREATE INDEX calls_in_line ON calls (seq) WHERE pause_reason = 'backpressure';
CREATE INDEX calls_in_doubt ON calls (state, effect, seq) WHERE state = 'cancelled' AND closed_at IS NULL;
CREATE INDEX calls_with_payloads ON calls (is_read, closed_at, payload_bytes)
    WHERE closed_at IS NOT NULL AND payload_bytes > 0;

CREATE TABLE payloads (
    call_id TEXT NOT NULL,
    slot    TEXT NOT NULL,
    body    BLOB NOT NULL,
    PRIMARY KEY (call_id, slot)
);

-- The subject is a call, an envelope, a connection or an upstream. A number is never used twice, even after
-- pruning, since the outboxes keep their place by it.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL,
    kind    TEXT NOT NULL,
    at      REAL NOT NULL,
    data    TEXT NOT NULL
);
CREATE INDEX events_by_subject ON events (subject, seq);

CREATE TABLE envelopes (
    id           TEXT PRIMARY KEY,
    path         TEXT NOT NULL,
    token_digest TEXT,
    expires_at   REAL,  -- only until it has ended
    record       TEXT NOT NULL
);
CREATE UNIQUE INDEX envelopes_by_token ON envelopes (token_digest) WHERE token_digest IS NOT NULL;
CREATE INDEX envelopes_by_path ON envelopes (path);
CREATE INDEX envelopes_by_expiry ON envelopes (expires_at) WHERE expires_at IS NOT NULL;

-- The latest write that each principal sent to each upstream.
CREATE TABLE last_writes (
    upstream  TEXT NOT NULL,
    principal TEXT NOT NULL,
    call_id   TEXT NOT NULL,
    at        REAL NOT NULL,
    PRIMARY KEY (upstream, principal)
) WITHOUT ROWID;

CREATE TABLE workers (
    id          TEXT PRIMARY KEY,
    lease_until REAL NOT NULL,
    pings       INTEGER NOT NULL DEFAULT 0,
    pongs       INTEGER NOT NULL DEFAULT 0,
    stop        INTEGER NOT NULL DEFAULT 0,
    record      TEXT NOT NULL
);

-- Small things by name: the digest key, stored listings, pins, each outbox's place.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- The signed chain. It outlives the calls that it speaks of.
CREATE TABLE receipts (
    seq       INTEGER PRIMARY KEY,
    subject   TEXT NOT NULL,
    payload   TEXT NOT NULL,  -- the very bytes that were signed
    key_id    TEXT NOT NULL,
    signature TEXT NOT NULL
);
CREATE INDEX receipts_by_subject ON receipts (subject, seq);

-- Webhook notices that a receiver has not taken yet.
CREATE TABLE notices (
    receiver  TEXT NOT NULL,
    event_seq INTEGER NOT NULL,
    due_at    REAL NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (receiver, event_seq)
);
CREATE INDEX notices_by_due ON notices (receiver, due_at);
