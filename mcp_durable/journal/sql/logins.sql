-- Logins to upstreams, which replicas share.
CREATE TABLE logins (
    principal  TEXT NOT NULL,     -- whose it is
    upstream   TEXT NOT NULL,     -- the identity of the server that it is for
    version    INTEGER NOT NULL,  -- for a compare-and-set, since a refresh token is good once
    ciphertext BLOB NOT NULL,     -- its tokens, under a key that is not in the journal

    -- One login for each principal and server.
    PRIMARY KEY (principal, upstream)
);
