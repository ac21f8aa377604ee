-- The tables that every format has had, in this same shape. An upgrade leaves them where they are.

-- Who may call what, how much, and until when. A principal's root envelope is also the row that stands for it.
CREATE TABLE envelopes (
    id           TEXT PRIMARY KEY,  -- a root's is a digest of its principal
    path         TEXT NOT NULL,     -- the ids from the root down to this one, as /root/child/
    token_digest TEXT,              -- a digest of the token that names it; a root has none
    expires_at   REAL,              -- only until it has ended
    record       TEXT NOT NULL      -- an `Envelope`, as JSON
);
-- A token names one envelope.
CREATE UNIQUE INDEX envelopes_by_token ON envelopes (token_digest) WHERE token_digest IS NOT NULL;
-- A subtree is a range of paths.
CREATE INDEX envelopes_by_path ON envelopes (path);
-- Those whose time is up.
CREATE INDEX envelopes_by_expiry ON envelopes (expires_at) WHERE expires_at IS NOT NULL;

-- The workers that are alive, and the dead ones whose calls have not been recovered yet: a row for each workspace.
CREATE TABLE workers (
    id          TEXT PRIMARY KEY,            -- new with each start
    lease_until REAL NOT NULL,               -- on PostgreSQL it is dead after this; on SQLite a file lock says
    pings       INTEGER NOT NULL DEFAULT 0,  -- how often it was asked to show life
    pongs       INTEGER NOT NULL DEFAULT 0,  -- how many of those it has answered
    stop        INTEGER NOT NULL DEFAULT 0,  -- 1 once it was asked to stop
    record      TEXT NOT NULL                -- a `WorkerRecord`, as JSON
);

-- Small things by name: the digest key, stored listings, pins, each outbox's place, the highest pruned seq.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,  -- a path, such as outbox/NAME
    value TEXT NOT NULL      -- JSON
);

-- The signed chain. It outlives the calls that it speaks of.
CREATE TABLE receipts (
    seq       INTEGER PRIMARY KEY,  -- its place in the chain
    subject   TEXT NOT NULL,        -- the call, envelope or upstream that it speaks of
    payload   TEXT NOT NULL,        -- the very bytes that were signed
    key_id    TEXT NOT NULL,        -- the key that signed them
    signature TEXT NOT NULL         -- Ed25519
);
-- One subject's receipts.
CREATE INDEX receipts_by_subject ON receipts (subject, seq);

-- Webhook notices that a receiver has not taken yet.
CREATE TABLE notices (
    receiver  TEXT NOT NULL,     -- the name of its outbox
    event_seq INTEGER NOT NULL,  -- the event that it tells of
    due_at    REAL NOT NULL,     -- when to try next
    record    TEXT NOT NULL,     -- the notice and its tries, as JSON

    -- A receiver hears of an event once.
    PRIMARY KEY (receiver, event_seq)
);
-- The notices that are due.
CREATE INDEX notices_by_due ON notices (receiver, due_at);
