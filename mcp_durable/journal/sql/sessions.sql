-- The HTTP sessions of clients from before 2026, which any replica may serve.

-- One row for each session, from its handshake until it ends.
CREATE TABLE sessions (
    id_digest     TEXT PRIMARY KEY,  -- a digest of the session's id
    tree          TEXT NOT NULL,     -- its principal's root envelope, which its writes lock
    envelope_id   TEXT NOT NULL,     -- the envelope whose holder alone may use it
    connection_id TEXT NOT NULL,     -- what its requests are recorded under, on every replica
    used_at       REAL NOT NULL,     -- to within an hour
    handshake     TEXT NOT NULL,     -- a `Handshake`, as JSON
    state         TEXT NOT NULL      -- a `SessionState`, as JSON
);

-- The workers that have a copy of a session in memory. A row whose worker is gone counts for nothing.
CREATE TABLE session_copies (
    session TEXT NOT NULL,     -- its `id_digest`
    worker  TEXT NOT NULL,     -- a row of `workers`
    number  INTEGER NOT NULL,  -- which says what ids its questions have

    -- A worker has one copy.
    PRIMARY KEY (session, worker)
);

-- The resources that a session has subscribed to.
CREATE TABLE session_subscriptions (
    session    TEXT NOT NULL,  -- its `id_digest`
    uri_digest TEXT NOT NULL,  -- a URI may be too long for an index
    uri        TEXT NOT NULL,  -- as its client knows it, as JSON

    -- Subscribing twice changes nothing.
    PRIMARY KEY (session, uri_digest)
);

-- What one copy of a session has to tell another, until that has read it.
CREATE TABLE letters (
    worker    TEXT NOT NULL,     -- whom it is for
    id        TEXT NOT NULL,     -- in order, among those of its sender
    session   TEXT NOT NULL,     -- its `id_digest`
    tree      TEXT NOT NULL,     -- as in `sessions`
    posted_at REAL NOT NULL,     -- seconds since 1970
    is_urgent INTEGER NOT NULL,  -- 1 if the session's requests wait until it is read
    record    TEXT NOT NULL,     -- a `Letter`, as JSON

    -- A worker's letters.
    PRIMARY KEY (worker, id)
);
-- A session's unread letters.
CREATE INDEX letters_by_session ON letters (session);
