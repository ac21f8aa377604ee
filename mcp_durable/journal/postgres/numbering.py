"""Numbering events while many transactions are under way, so that a reader who follows them misses none.

Numbers come from a sequence, so commits end out of order, and a reader must not pass a number whose transaction is
still open. Each transaction shows where it began to take numbers, by a lock that nobody waits for. The lowest of those
is the horizon: up to there, every event is committed or will never be.
"""

from mcp_durable.journal.postgres.address import LOCK_CLASS

_SEQUENCE = "'event_seqs'::regclass::oid"

# A step's numbers are consecutive, which takes a mutex. It is held within one statement, so no client can freeze
# with it. The key of a lock has room for 32 bits of a number.
CREATE = f"""
    CREATE SEQUENCE event_seqs MINVALUE 0;
    CREATE FUNCTION take_event_seqs(how_many BIGINT) RETURNS BIGINT LANGUAGE plpgsql AS $$
    DECLARE
        last_taken BIGINT;
    BEGIN
        PERFORM pg_advisory_lock({LOCK_CLASS + 2}, {_SEQUENCE}::int);
        IF current_setting('mcp_durable.numbering', true) IS DISTINCT FROM 'begun' THEN
            PERFORM pg_advisory_xact_lock_shared({_SEQUENCE}::int, last_value::bit(32)::int),
                set_config('mcp_durable.numbering', 'begun', true)
            FROM event_seqs;
        END IF;
        last_taken := setval('event_seqs', nextval('event_seqs') + how_many - 1);
        PERFORM pg_advisory_unlock({LOCK_CLASS + 2}, {_SEQUENCE}::int);
        RETURN last_taken;
    END $$;
"""

# The sequence is read first, then the locks, and only after that may the reader take its snapshot.
HORIZON = f"""
    SELECT last_value - (
        SELECT coalesce(max(behind), 0)
        FROM pg_locks, LATERAL (SELECT (last_value - objid::bigint) & {2**32 - 1}) AS lag (behind)
        WHERE locktype = 'advisory' AND classid = {_SEQUENCE} AND objsubid = 2 AND behind < {2**31}
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) FROM event_seqs
"""
