-- A commit costs by the pages that it touches, so a call's events and payloads are found with no index of their own.

-- A call's events are a chain: the call names its last, and each the one before it, or 0. Those of any other
-- subject have no `previous`, and are indexed. The fact `events/issued` keeps a pruned number from being used again.
INSERT INTO facts SELECT 'events/issued', seq FROM sqlite_sequence WHERE name = 'events';

ALTER TABLE calls ADD COLUMN last_event INTEGER NOT NULL DEFAULT 0;
UPDATE calls SET last_event = coalesce((SELECT max(seq) FROM events WHERE subject = calls.id), 0);

ALTER TABLE events RENAME TO old_events;
CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    subject  TEXT NOT NULL,
    kind     TEXT NOT NULL,
    at       REAL NOT NULL,
    data     TEXT NOT NULL,
    previous INTEGER
);
INSERT INTO events SELECT *, (
    SELECT coalesce((SELECT max(seq) FROM old_events WHERE subject = this.subject AND seq < this.seq), 0)
    FROM calls WHERE id = this.subject
) FROM old_events AS this ORDER BY seq;
DROP TABLE old_events;
CREATE INDEX events_by_subject ON events (subject, seq) WHERE previous IS NULL;

-- A payload is kept in pieces, from place 65536 * (4 * its call's number + its slot) on. The slot is 0 for the
-- request, 1 for the answer and 2 for questions.
ALTER TABLE payloads RENAME TO old_payloads;
CREATE TABLE payloads (
    place INTEGER PRIMARY KEY,
    body  BLOB NOT NULL
);
INSERT INTO payloads SELECT 65536 * (4 * seq + CASE slot WHEN 'request' THEN 0 WHEN 'answer' THEN 1 ELSE 2 END), body
FROM calls CROSS JOIN old_payloads ON call_id = id;
DROP TABLE old_payloads;
