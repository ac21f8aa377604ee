-- Calls that are made again and again. A firing is accepted in the transaction that moves its row on, so it happens once.
CREATE TABLE schedules (
    name       TEXT PRIMARY KEY,  -- as a person gave it
    upstream   TEXT NOT NULL,     -- the identity of its server's entry
    due_at     REAL,              -- when a worker must next look at it; null while it is paused, or has ended
    planned_at REAL NOT NULL,     -- when that was worked out: a clock that shows an earlier time has been set back
    record     TEXT NOT NULL      -- a `Schedule`, as JSON
);
