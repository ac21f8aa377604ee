/* The locks on PostgreSQL: three transactions, two principals, and a reader that follows the events.
 *
 * protocol.pml takes a transaction for one step. Here it is many: it locks, reads, takes a number for its events, and
 * commits what it decided from those reads. It may be cut off before that commit, and one may freeze there for good.
 *
 *     spin -a locks.pml && gcc -O1 -DSAFETY -o pan pan.c && ./pan -E
 *
 * -DFOLLOW adds the reader, and makes every write an admission. -DWRITES=2 is quicker. Each of these takes one guard out:
 *
 *     NO_TREE_LOCK   a write does not lock its tree
 *     NO_LATE_READ   it reads ahead before it has its locks
 *     NO_REACH       one that reaches into another tree goes on without the whole journal
 *     NO_WHOLE       so does one that removes a worker
 *     NO_LIMIT_LOCK  a count that spans principals is not locked
 *     NO_RESTART     a lock that is missing is waited for, with the others still held
 *     NO_HORIZON     the reader takes every event that is committed
 *     NO_TREES       every write takes the whole journal
 */

hidden byte budget_exact, one_call_a_key, nothing_sent_after_cancel, shared_limit_exact, no_call_without_a_worker,
    no_event_missed, no_deadlock, others_go_on, i;
#define CHECK(property, holds) property = ((holds) != 0); assert(property)

#ifndef WRITES
#define WRITES 3
#endif
#ifndef FOLLOW
#define FOLLOW 0
#endif
#define BUDGET 1
#define LIMIT 1

/* What a write is. It names its own tree, and finds out what else it needs only as it runs. */
#define BUDGETED 0  /* engine.steps.admit, for a call that its tree's budget counts */
#define KEYED 1     /* for one with its tree's one key */
#define LIMITED 2   /* for one under a rule's limit that spans principals */
#define CANCEL 3    /* engine.steps.changes.cancel_envelope, of its own tree */
#define STRAY 4     /* the same, of the other tree */
#define RECOVER 5   /* engine.steps.recover.recover_worker */

/* The journal, as it is committed */
byte spent[2], keyed[2], limited;
bit epoch[2];
bit has_row = 1;    /* the one worker's */
byte open, stale;   /* sets of writes, a bit each: their calls are open; and were sent under an epoch that has ended */
byte of_tree[2];    /* the calls of each tree */
byte committed;     /* a bit for each event */
byte charged[2], counted;  /* the truth */

/* The locks. A write that waits for the whole journal holds up those that come after it. */
byte sharing, wanting_all;
bit has_all, tree_lock[2], limit_lock;
byte sequence;
byte began_at[WRITES];  /* 1 + the sequence, as that write found it: journal.postgres.numbering */

byte ended;
bit any_frozen, frozen_tree, any_needs_all;
byte waiting[2];  /* for each tree, its writes that need nothing else and have not ended */

#define me (1 << n)
#define target (kind == STRAY -> 1 - tree : tree)

inline read() {
    saw_spent = spent[tree]; saw_keyed = keyed[tree]; saw_epoch = epoch[tree]; saw_row = has_row;
    saw_open = (kind == RECOVER -> open : open & of_tree[target])
}

inline release() {
    if
    :: holds_all -> has_all = 0
    :: else
    fi;
    sharing = sharing & ~me;
    tree_lock[tree] = tree_lock[tree] && !holds_tree;
    limit_lock = limit_lock && !holds_limit;
    began_at[n] = 0;
    holds_all = 0; holds_tree = 0; holds_limit = 0
}

inline commit() {
    if
    :: kind >= CANCEL ->
        open = open & ~saw_open;
        if
        :: kind == RECOVER -> has_row = 0
        :: else -> epoch[target] = 1; stale = stale | of_tree[target]
        fi
    :: (kind == BUDGETED && saw_spent < BUDGET) || (kind == KEYED && !saw_keyed) ||
        (kind == LIMITED && saw_limited < LIMIT) ->
        if
        :: kind == BUDGETED -> spent[tree] = saw_spent + 1; charged[tree]++
        :: kind == KEYED -> keyed[tree]++
        :: kind == LIMITED -> limited = saw_limited + 1; counted++
        fi;
        has_row = has_row || !saw_row;  /* engine.run.presence.enrol */
        open = open | me; of_tree[tree] = of_tree[tree] | me;
        stale = stale | (saw_epoch != epoch[tree] -> me : 0)
    :: else
    fi;
    committed = committed | (FOLLOW << seq);
    CHECK(budget_exact, charged[tree] <= BUDGET && spent[tree] == charged[tree]);
    CHECK(one_call_a_key, keyed[tree] <= 1);
    CHECK(shared_limit_exact, counted <= LIMIT);
    CHECK(nothing_sent_after_cancel, !(open & stale));
    CHECK(no_call_without_a_worker, has_row || !open)
}

/* journal.postgres.writer */
proctype write(byte n; byte kind; bit tree) {
    bit needs_all, needs_limit, holds_all, holds_tree, holds_limit, saw_keyed, saw_epoch, saw_row;
    byte saw_spent, saw_limited, saw_open, seq;
#ifdef NO_TREES
    needs_all = 1;
#endif
#ifdef NO_LATE_READ
    d_step { read() }
#endif
begin:
    skip;
    if
    :: d_step { needs_all -> wanting_all++ }
        d_step { !has_all && !(sharing & ~me) -> wanting_all--; has_all = 1; holds_all = 1 }
    :: d_step { !needs_all && !has_all && !wanting_all -> sharing = sharing | me }
#ifndef NO_TREE_LOCK
        d_step { !tree_lock[tree] -> tree_lock[tree] = 1; holds_tree = 1 }
#endif
        if
        :: d_step { needs_limit && !limit_lock -> limit_lock = 1; holds_limit = 1 }
        :: !needs_limit
        fi
    fi;

    /* journal.locks.Locked.require */
    atomic {
        if
#ifndef NO_REACH
        :: kind == STRAY && !holds_all -> needs_all = 1
#endif
#ifndef NO_WHOLE
        :: kind == RECOVER && !holds_all -> needs_all = 1
#endif
#ifndef NO_LIMIT_LOCK
        :: kind == LIMITED && !holds_all && !holds_limit -> needs_limit = 1
#endif
        :: else -> goto work
        fi;
#ifdef NO_RESTART
        if
        :: needs_all -> goto begin
        :: else
        fi;
#endif
        release();
        goto begin
    }

work:
    skip;
    d_step {
#ifndef NO_LATE_READ
        read();
#endif
        saw_limited = (kind == LIMITED -> limited : 0)
    }
#if FOLLOW
    d_step { began_at[n] = sequence + 1; sequence++; seq = sequence }
#endif
    if
    :: d_step { commit(); release() }
    :: d_step { release() }  /* it is cut off */
    :: atomic { !any_frozen && kind <= CANCEL -> any_frozen = 1; frozen_tree = tree; false }
    fi;
    d_step {
        ended++; waiting[tree] = waiting[tree] - (kind != LIMITED);
        kind = 0; tree = 0; needs_all = 0; needs_limit = 0; seq = 0;
        saw_spent = 0; saw_limited = 0; saw_open = 0; saw_keyed = 0; saw_epoch = 0; saw_row = 0
    }
}

/* evidence.sealing and the outboxes, by journal.postgres.numbering.HORIZON */
byte cursor, taken;

proctype follow() {
    byte horizon;
    horizon = sequence;
    d_step {
        for (i : 0 .. WRITES - 1) { horizon = (began_at[i] && began_at[i] <= horizon -> began_at[i] - 1 : horizon) }
#ifdef NO_HORIZON
        horizon = WRITES;
#endif
        skip
    }
    d_step {
        for (i : 1 .. WRITES) {
            if
            :: i <= horizon && (committed & (1 << i)) -> taken = taken | (1 << i); cursor = i
            :: else
            fi
        }
        horizon = 0
    }
}

init {
    byte n, kind, last;
    bit tree;
    atomic {
        for (n : 0 .. WRITES - 1) {  /* which write is which makes no difference, so the kinds come in order */
            kind = last;
            do
            :: kind < RECOVER && !FOLLOW -> kind++
            :: break
            od;
            if
            :: tree = 0
            :: n -> tree = 1
            fi;
            any_needs_all = any_needs_all || kind > CANCEL;
            waiting[tree] = waiting[tree] + (kind != LIMITED);
            last = kind;
            run write(n, kind, tree)
        }
        n = 0; kind = 0; last = 0; tree = 0;
#if FOLLOW
        run follow()
#endif
    }
    timeout;
    d_step {
        CHECK(no_deadlock, any_frozen || ended == WRITES);
        CHECK(others_go_on, !any_frozen || any_needs_all || limit_lock || !waiting[1 - frozen_tree]);
        CHECK(no_event_missed, (committed & ((2 << cursor) - 1)) == taken)
    }
}
