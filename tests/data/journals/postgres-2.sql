-- A commit costs by the pages that it touches, so a call's events and payloads are found with no index of their own.

-- A call's events are a chain: the call names its last, and each the one before it, or 0. Those of any other
-- subject have no `previous`, and are indexed. The fact `events/issued` keeps a pruned number from being used again.
INSERT INTO facts SELECT 'events/issued', (nextval(pg_get_serial_sequence('events', 'seq')) - 1)::text;
DELETE FROM facts WHERE name = 'events/issued' AND value = '0';

ALTER TABLE calls ADD COLUMN last_event BIGINT NOT NULL DEFAULT 0;
UPDATE calls SET last_event = coalesce((SELECT max(seq) FROM events WHERE subject = calls.id), 0);

ALTER TABLE events ALTER seq DROP IDENTITY, ADD COLUMN previous BIGINT;
UPDATE events AS this
SET previous = coalesce((SELECT max(seq) FROM events WHERE subject = this.subject AND seq < this.seq), 0)
WHERE subject IN (SELECT id FROM calls);
DROP INDEX events_by_subject;
CREATE INDEX events_by_subject ON events (subject, seq) WHERE previous IS NULL;

-- A payload is kept in pieces, from place 65536 * (4 * its call's number + its slot) on. The slot is 0 for the
-- request, 1 for the answer and 2 for questions.
ALTER TABLE payloads DROP CONSTRAINT payloads_pkey;
ALTER TABLE payloads RENAME TO old_payloads;
CREATE TABLE payloads (
    place BIGINT PRIMARY KEY,
    body  BYTEA NOT NULL
);
INSERT INTO payloads SELECT 65536 * (4 * seq + CASE slot WHEN 'request' THEN 0 WHEN 'answer' THEN 1 ELSE 2 END), body
FROM calls JOIN old_payloads ON call_id = id;
DROP TABLE old_payloads;
