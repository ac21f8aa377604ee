-- What people are told.

-- The notices that are owed: a row for each time that a call comes to need a person, and each notifier that is to say so.
CREATE TABLE owed_notices (
    call_id  TEXT NOT NULL,     -- the call, with which this goes
    notifier TEXT NOT NULL,     -- a keyed digest of its URL, or of whose desktop it is
    need     TEXT NOT NULL,     -- its `Need` in core/attention.py
    version  INTEGER NOT NULL,  -- the call's, when it came to need that
    owed_at  REAL NOT NULL,     -- when that was
    due_at   REAL,              -- when to try next; null once it has been told

    -- A call's step only ever adds a row, so it never waits for a courier that is changing one.
    PRIMARY KEY (call_id, notifier, version)
);
-- A notifier's notices that have yet to go.
CREATE INDEX owed_notices_by_due ON owed_notices (notifier, due_at) WHERE due_at IS NOT NULL;
