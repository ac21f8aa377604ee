-- Tables that nothing uses yet. They are part of the format so that the features which need them need no upgrade.

-- Logins to upstreams, which replicas share.
CREATE TABLE logins (
    principal  TEXT NOT NULL,     -- whose it is
    upstream   TEXT NOT NULL,     -- the identity of the server that it is for
    version    INTEGER NOT NULL,  -- for a compare-and-set, since a refresh token is good once
    ciphertext BLOB NOT NULL,     -- its tokens, under a key that is not in the journal

    -- One login for each principal and server.
    PRIMARY KEY (principal, upstream)
);

-- Calls that are made again and again.
CREATE TABLE schedules (
    principal TEXT NOT NULL,  -- on whose behalf
    name      TEXT NOT NULL,  -- as a person gave it
    due_at    REAL,           -- its next firing
    record    TEXT NOT NULL,  -- when to call what, as JSON

    -- A principal's schedules have different names.
    PRIMARY KEY (principal, name)
);
