-- The index by which calls are found. `journal/search/` explains it. It holds no text, and no call waits for it.

-- One row for each 1,024 calls in a row, by their seq.
CREATE TABLE search_segments (
    segment  INTEGER PRIMARY KEY,  -- a call's seq, divided by 1,024
    earliest REAL NOT NULL,        -- none of its calls was made before this
    latest   REAL NOT NULL,        -- none was made, sent or ended after this
    unread   BLOB NOT NULL         -- a bit for each call whose payloads are left out, and are read by each search
);

-- Which calls of a segment have each bit of a signature. A band with no such call has no row.
CREATE TABLE search_bands (
    segment INTEGER NOT NULL,  -- as above
    band    INTEGER NOT NULL,  -- the number of its first bit, divided by 32
    slices  BLOB NOT NULL,     -- for each of its 32 bits, a bit for each call; compressed

    -- A segment's bands are written together.
    PRIMARY KEY (segment, band)
);

-- The calls that were deleted, until the index has forgotten them.
CREATE TABLE search_deletions (
    seq INTEGER PRIMARY KEY  -- the one that the call had
);
