/* The protocol: one client that repeats one write, two workers, their journal, an upstream and an operator.
 *
 * A d_step is one transaction, one send or one read of a pipe, and anything may happen between two of them. So a
 * frozen worker is just one that takes no step; what counts as a fault is that the others give up on it.
 *
 *     spin -DPROBE -DSTDIO -a protocol.pml && gcc -O1 -DSAFETY -o pan pan.c && ./pan
 *
 * Every switch is off unless it is given with -D. See switches.pml, and docs/verification.md.
 */

#include "switches.pml"
#include "table.pml"

/* A failed assertion names its property. */
hidden byte at_most_once, not_entered_again, approval_used_once, answer_used_once, first_verdict_stands,
    checkpoint_valid, nothing_checkpointed_after_cancel, equal_journals_recover_equally, every_call_ends,
    nothing_vanishes, legal_transition;
#define CHECK(property, holds) property = ((holds) != 0); assert(property)

hidden byte i, j, k, was, action, best, twin, waited_for;

/* What is left of each budget. They make the search finite. */
byte faults = FAULTS, timeouts = TIMEOUTS, orders = ORDERS, requests_left = REQUESTS;

/* Requests */
#define UNUSED 0
#define PIPED 1    /* sent, and not yet admitted */
#define PINGED 2   /* admission waits for the other worker to show life */
#define HEARD 3
#define UNHEARD 4
#define WAITING 5
#define WRITTEN 6  /* its response is written, and the note of that is not yet committed */
#define NOTED 7
#define OVER 8

typedef Request {
    unsigned stage : 4;
    unsigned about : 2;  /* its call */
    unsigned role : 3;   /* what admission decided */
    bit worker;
    bit seated;          /* in the journal */
    bit wanted;          /* the client still waits for it */
    bit muted;           /* it has given up in silence, so the worker thinks that it still waits */
    bit given_up;        /* the worker has guessed that, from its retry */
    bit aborted;         /* the client cancelled it, and not for a timeout */
    bit crossed;         /* the client gave up, and will not read the response */
    bit news             /* the response hands over what became of the call, in a way that the client takes in */
}
Request request[REQUESTS];
#define R request[r]

/* Attempts: each worker's on each call */
#define IDLE 0
#define PERMITTED 1
#define OUT 2
#define TAKEN 3

typedef Attempt {
    unsigned stage : 2;
    bit fenced;  /* the call has been untied from this worker since */
    bit again    /* a re-send */
}
Attempt attempt[2 * CALLS];
#define A attempt[2 * c + w]

bit dead[2];

/* The truth, which no rule reads. */
bit taken[CALLS];   /* the upstream has acted on the call */
bit adrift[CALLS];  /* it has a request that nobody waits for, and may yet act */
bit doomed[CALLS], used_approval[CALLS], handed[CALLS];
byte effects, approvals;
byte licence;       /* how many effects were asked for by someone who knew how things stood */
byte wishes;        /* the writes whose outcome the client has yet to learn */
bit in_gap;         /* an answer that nobody read is marked as delivered, and nothing will take that back */
bit stumbled;       /* a worker has crashed or been given up on; only repeats can tell */

#define is_wanted(r) (r < REQUESTS && request[r % REQUESTS].wanted)
#define has_left(r) (!is_wanted(r) && !request[r % REQUESTS].muted)
#define outstanding (is_wanted(0) + is_wanted(1) + is_wanted(2) + is_wanted(3))
/* What a worker has seen on its pipes is committed ahead of its next admission, and of its sign of life. */
#define owes_for(r, w) (r < REQUESTS && request[r % REQUESTS].worker == w && (request[r % REQUESTS].stage == WRITTEN \
    || (request[r % REQUESTS].stage >= WAITING && request[r % REQUESTS].stage <= NOTED && has_left(r))))
#define owes(w) (owes_for(0, w) || owes_for(1, w) || owes_for(2, w) || owes_for(3, w))
#define has_seat(r, w) (r < REQUESTS && request[r % REQUESTS].seated && request[r % REQUESTS].worker == w)
#define any_seat(w) (has_seat(0, w) || has_seat(1, w) || has_seat(2, w) || has_seat(3, w))
#define seat_at(r, c) (r < REQUESTS && request[r % REQUESTS].seated && request[r % REQUESTS].about == c)
#define anyone_waits(c) (seat_at(0, c) || seat_at(1, c) || seat_at(2, c) || seat_at(3, c))

inline permit(c, w) {
    attempt[2 * c + w].stage = PERMITTED
}

inline unseat(r) {
    R.seated = 0;
    if
    :: call[R.about].origin == r + 1 -> call[R.about].origin = 0
    :: else
    fi
}

/* Forgetting what no longer matters merges states. */
inline tidy_request(r) {
    if
    :: R.stage == OVER && !R.seated ->
        R.about = 0; R.role = 0; R.worker = 0; R.muted = 0; R.given_up = 0; R.aborted = 0; R.crossed = 0; R.news = 0
    :: else
    fi
}

inline end_request(r) {
    R.stage = OVER; R.wanted = 0;
    tidy_request(r)
}

inline end_attempt(c, w) {
    A.stage = IDLE; A.fenced = 0; A.again = 0
}

#include "journal.pml"

/* An answer is used by the request that began its call, or by one replay. A fault may cost the note of that. */
inline read_response(r) {
    if
    :: R.news && (R.role == RUN || R.role == REPLAY) && !KEYED && call[R.about].has_answer && !call[R.about].cancel &&
        !call[R.about].verdict ->
        CHECK(answer_used_once, !handed[R.about] || stumbled);
        handed[R.about] = REPEATS
    :: else
    fi;
    wishes = wishes - R.news;
    end_request(r)
}

/* An upstream that takes a key acts once for each call. So, in effect, does an idempotent tool. */
inline act(c) {
    effects = effects + !(taken[c] && (RESEND || IDEMPOTENT));
    taken[c] = 1;
    CHECK(at_most_once, effects <= licence || IDEMPOTENT)
}

/* engine.steps.deliver.unanswered */
inline depart(r) {
    unseat(r); k = R.about;
    if
    :: R.aborted && is_open(k) && !anyone_waits(k) -> cancel_call(k)
    :: else
    fi;
    end_request(r)
}

/* engine.steps.admit.admit */
inline admit(r) {
    k = 0;  /* engine.steps.by_twin._overtaken_by */
    for (i : 0 .. CALLS - 1) { k = k || (i < calls && (is_open(i) || call[i].effect != NONE)) }
    decide((R.stage == UNHEARD -> 1 - R.worker : NOBODY));
    if
    :: (token_dead && !NO_EPOCH) || (k && has_left(r) && !KEYED && !NO_OVERTAKING) -> end_request(r)
    :: else ->
        if
        :: best == RUN && !KEYED && !NO_PING && R.stage == PIPED && any_seat(1 - R.worker) -> R.stage = PINGED
        :: else ->
            if
            :: best == RUN ->
                /* The gap: the journal says delivered, and this worker cannot know better. */
                k = in_gap;
                for (i : 0 .. REQUESTS - 1) { k = k || (request[i].stage == NOTED && request[i].crossed && !request[i].muted) }
                /* Or the answer has just come, and is about to be written to a request that nobody waits for. */
                for (i : 0 .. REQUESTS - 1) {
                    k = k || (request[i].muted && request[i].seated && call[request[i].about].has_answer)
                }
                licence = licence + (k && !KEYED && !NO_GAP);
                k = R.worker; accept_call(k); call[twin].origin = r + 1; pass_gate(twin, k)
            :: best == JOIN -> give_up_on(twin)
            :: best == BLOCK -> ask_for_settlement(twin)
            :: else
            fi;
            R.about = twin; R.role = best; R.seated = 1; R.stage = WAITING;
            if
            :: has_left(r) -> depart(r)
            :: else
            fi
        fi
    fi
}

proctype serve(byte r) {
end:
    do
    /* The client sends it: as a retry, or as a new wish; to either worker. */
    :: d_step { requests_left && r == REQUESTS - requests_left && outstanding < wishes ->
        requests_left--; R.stage = PIPED; R.wanted = 1 }
    :: d_step { requests_left && r == REQUESTS - requests_left && outstanding < wishes && !SILENT ->
        requests_left--; R.stage = PIPED; R.wanted = 1; R.worker = 1 }
    :: d_step { requests_left && r == REQUESTS - requests_left && outstanding == wishes && (REPEATS || !r) ->
        requests_left--; R.stage = PIPED; R.wanted = 1; wishes++; licence = licence + (!KEYED || !r) }
    :: d_step { requests_left && r == REQUESTS - requests_left && outstanding == wishes && REPEATS && r ->
        requests_left--; R.stage = PIPED; R.wanted = 1; R.worker = 1; wishes++; licence = licence + !KEYED }

    /* The client gives up on it, or reads its response. */
    :: d_step { R.wanted && timeouts -> timeouts--; R.wanted = 0; R.crossed = R.news }
    :: d_step { R.wanted && timeouts && SILENT && R.stage >= WAITING && !(LIMIT && R.stage >= WRITTEN) ->
        timeouts--; R.wanted = 0; R.muted = 1; R.crossed = R.news;
        in_gap = in_gap || (R.stage == NOTED && R.news) }
    :: d_step { R.wanted && CANCEL && orders -> orders--; R.wanted = 0; R.aborted = 1; R.crossed = R.news }
    :: d_step { R.wanted && R.stage == NOTED -> read_response(r) }

    /* Admission */
    :: d_step { (R.stage == PIPED || R.stage == HEARD || R.stage == UNHEARD) && !dead[0] && !dead[1] &&
        (NO_ORDER || !owes(R.worker)) -> admit(r) }
    :: d_step { R.stage == PINGED && (dead[1 - R.worker] || !owes(1 - R.worker)) -> R.stage = HEARD }
    :: d_step { R.stage == PINGED && LEASES && faults -> faults--; stumbled = REPEATS; R.stage = UNHEARD }

    /* gateway.waiting.Wait, and the BLOCK loop of gateway.methods.calls. The worker may not have read the cancel yet. */
    :: d_step { R.stage == WAITING && !is_open(R.about) && !settling(R.about) ->
        k = R.about;
        if
        :: R.role == BLOCK && !unsettled(k) && call[k].effect != DONE && !has_left(r) ->
            unseat(r); R.stage = PIPED; R.about = 0; R.role = 0
        :: else ->
            R.stage = WRITTEN;
            R.news = call[k].effect == DONE && R.role != TELL;
            R.crossed = R.news && !R.wanted
        fi }
    /* engine.steps.deliver.written */
    :: d_step { R.stage == WRITTEN ->
        k = (R.news || (R.role == TELL && NO_STICKINESS)) && !R.given_up && !(R.muted && LIMIT && !NO_LATENESS);
        call[R.about].delivered = call[R.about].delivered || k;
        in_gap = in_gap || (k && R.muted && R.seated && !LIMIT);
        unseat(r); R.stage = NOTED }
    /* engine.steps.deliver.taken_back, for a timeout that crossed the answer. A Stop takes nothing back. */
    :: d_step { R.stage == NOTED && !R.wanted ->
        k = R.crossed && !R.aborted && !R.muted && !NO_TAKING_BACK;
        call[R.about].delivered = call[R.about].delivered && !k;
        in_gap = in_gap || (R.crossed && R.aborted);
        end_request(r) }
    :: d_step { R.stage == WAITING && has_left(r) -> depart(r) }
    od
}

#define in_flight(c) (((!A.fenced && C.owner == w) || NO_FENCE) && (C.phase == RUNNING || C.phase == PARKED || awaits_ack(c)))
#define mine(c) (C.owner == w && C.due && A.stage == IDLE && !dead[w])

inline acknowledge(c) {
    record(c, acknowledged); C.ack = 1; C.due = settling(c); let_go(c)
}

/* core.losses.unsettled. Later tries, which nobody waits for, are left out. */
inline probed_in_vain(c) {
    record(c, probed); C.due = 0; let_go(c)
}

inline record_loss(c, w) {
    if
    :: A.again && !A.fenced && C.phase == UNKNOWN -> probed_in_vain(c)
    :: !A.again && in_flight(c) && C.phase == CANCELLED -> acknowledge(c)
    :: !A.again && in_flight(c) && C.phase != CANCELLED -> answer_lost(c, STDIO)
    :: else
    fi;
    adrift[c] = adrift[c] || (A.stage == OUT && !STDIO);
    end_attempt(c, w)
}

/* engine.steps.record_outcome.not_taken and asked: the upstream is certain not to have acted. */
inline take_back(c, w, kind) {
    if
    :: in_flight(c) && C.phase == CANCELLED -> C.effect = NONE; acknowledge(c)
    :: in_flight(c) && C.phase == RUNNING -> record(c, kind); C.effect = (taken[c] -> DOUBTFUL : NONE); C.due = 1;
        if
        :: kind == asked -> record(c, replied)
        :: else -> hold(c)
        fi
    :: else
    fi;
    end_attempt(c, w)
}

inline finish(c, w, kind) {
    was = !A.fenced;
    record_answer(c, kind);
    CHECK(nothing_vanishes, C.has_answer || !was);
    end_attempt(c, w)
}

/* What worker `w` does for call `c`: engine.run.runner, sender, settler and jobs. */
proctype work(byte c; byte w) {
end:
    do
    :: d_step { A.stage == PERMITTED -> A.stage = OUT }
    :: d_step { A.stage == PERMITTED && !A.again && C.phase == CANCELLED -> take_back(c, w, unsent) }
    :: d_step { A.stage == PERMITTED && !A.again && faults && REFUSALS -> faults--; take_back(c, w, unsent) }
    :: d_step { A.stage == OUT && !A.again && faults && REFUSALS -> faults--; take_back(c, w, asked) }
    :: d_step { A.stage == OUT -> act(c); A.stage = TAKEN }
    :: d_step { A.stage == OUT && !A.again && REFUSALS -> finish(c, w, errored) }
    :: d_step { A.stage == TAKEN && !JOB -> finish(c, w, answered) }
    :: d_step { A.stage == TAKEN && JOB ->  /* engine.steps.record_outcome.job_started */
        if
        :: !C.job && !C.has_answer && after(C.phase, parked) && C.effect == DOUBTFUL ->
            record(c, parked); C.job = 1; C.due = 1; C.ack = 0
        :: else
        fi;
        end_attempt(c, w) }
    :: d_step { A.stage >= OUT && faults -> faults--; record_loss(c, w) }
    /* A cancel that goes unanswered. On stdio the worker listens on. */
    :: d_step { A.stage >= OUT && C.cancel && !STDIO -> record_loss(c, w) }

    :: d_step { c < calls && C.due && C.owner == NOBODY && A.stage == IDLE && !dead[w] -> C.owner = w }
    :: d_step { mine(c) && C.phase == QUEUED -> pass_gate(c, w) }
    :: d_step { mine(c) && C.phase == UNKNOWN && RESEND && !C.job && !C.cancel && (NO_SEAL || !C.damaged) ->
        audit_checkpoint(c); record(c, resent); C.stopped = 0; permit(c, w); A.again = 1 }
    :: d_step { mine(c) && settling(c) && (!RESEND || C.job || C.cancel || C.damaged) ->
        if
        :: PROBE && !C.damaged && taken[c] -> settle(c, applied, 1)
        :: PROBE && !C.damaged && !taken[c] && (C.stopped || NO_CERTAINTY) -> settle(c, not_applied, 2)
        :: else -> probed_in_vain(c)
        fi }
    :: d_step { mine(c) && C.job && C.phase != UNKNOWN -> record_answer(c, answered) }
    :: d_step { mine(c) && C.job && C.phase != UNKNOWN && REFUSALS -> record_answer(c, errored) }
    :: d_step { mine(c) && C.phase == PARKED && faults -> faults--; answer_lost(c, 0) }
    :: d_step { mine(c) && C.phase == CANCELLED && C.job -> acknowledge(c) }
    od
}

/* engine.steps.settle.by_verdict. Whoever says that it did not happen has been told how things stand, and asks again. */
#define may_judge(c) (VERDICTS && orders && (unsettled(c) || (NO_FIRST_VERDICT && C.verdict && C.phase == CANCELLED)))

#define re_sends(a) (attempt[a].again && !attempt[a].fenced)
#define may_doubt(c) (may_judge(c) && !(C.phase == UNKNOWN && (re_sends(2 * c) || re_sends(2 * c + 1))))

inline give_verdict(c, kind, code) {
    orders--;
    CHECK(first_verdict_stands, !C.verdict || C.verdict == code);
    licence = licence + (code > 1);
    settle(c, kind, code)
}

/* What happens to call `c` without a worker: engine.steps.decide, the passing of time, the upstream, and the disk. */
proctype oversee(byte c) {
end:
    do
    :: d_step { C.needs_approval -> record(c, approved); C.needs_approval = 0; C.has_approval = 1; C.due = 1; approvals++ }
    :: d_step { C.needs_approval -> record(c, denied); let_go(c) }
    :: d_step { CANCEL && orders && (is_open(c) || (C.phase == UNKNOWN && C.due && !C.cancel)) -> orders--; cancel_call(c) }
    :: d_step { may_judge(c) -> give_verdict(c, applied, 1) }
    :: d_step { may_doubt(c) -> give_verdict(c, not_applied, 2) }
    :: d_step { may_doubt(c) && calls < CALLS && !C.damaged && !token_dead ->
        give_verdict(c, run_again, 3);
        accept_call(NOBODY); call[twin].has_approval = NO_FRESH_APPROVAL && C.has_approval; pass_gate(twin, NOBODY) }
    :: d_step { BLIND && C.effect == DONE && !C.delivered && !C.stale -> C.stale = 1 }
    /* engine.steps.settle._repeat */
    :: d_step { BLIND && VERDICTS && orders && C.stale && !C.delivered && !C.repeated && calls < CALLS && !token_dead ->
        orders--; licence++; C.repeated = 1; accept_call(NOBODY); pass_gate(twin, NOBODY) }
    :: d_step { DAMAGE && orders && (C.phase == QUEUED || C.phase == UNKNOWN) && !C.damaged -> orders--; C.damaged = 1 }
    :: d_step { adrift[c] -> adrift[c] = 0; act(c) }
    od
}

/* A fault in a worker that has nothing to do with any call changes nothing. */
#define serves(r, w) (r < REQUESTS && request[r % REQUESTS].worker == w && request[r % REQUESTS].stage % OVER)
#define works_on(c, w) (c < calls && (call[c % CALLS].owner == w || attempt[2 * (c % CALLS) + w].stage))
#define busy(w) (serves(0, w) || serves(1, w) || serves(2, w) || serves(3, w) \
    || works_on(0, w) || works_on(1, w) || works_on(2, w) || works_on(3, w) || works_on(4, w))

proctype fail(byte w) {
end:
    do
    :: d_step { faults && !dead[w] && busy(w) ->  /* SIGKILL */
        faults--; dead[w] = 1; stumbled = REPEATS;
        for (i : 0 .. CALLS - 1) {
            adrift[i] = adrift[i] || (attempt[2 * i + w].stage == OUT && !STDIO);
            if
            :: NO_SYNC && call[i].phase == RUNNING && call[i].owner == w -> call[i].phase = FAILED; call[i].effect = NONE
            :: else
            fi;
            end_attempt(i, w)
        }
        for (i : 0 .. REQUESTS - 1) {
            if
            :: request[i].worker == w && request[i].stage != UNUSED && request[i].stage != OVER ->
                in_gap = in_gap || (request[i].stage == NOTED && request[i].crossed);
                if
                :: request[i].wanted && request[i].stage >= WRITTEN -> read_response(i)
                :: else -> end_request(i)
                fi
            :: else
            fi
        }
        skip }
    /* Any process recovers the dead worker's calls, and a new worker takes its place. */
    :: d_step { dead[w] ->
        if
        :: !NO_RECOVERY -> recover_worker(w, !LEASES)
        :: else
        fi;
        dead[w] = 0 }
    /* Its lease lapses, and it lives on. */
    :: d_step { LEASES && faults && !dead[w] && busy(w) -> faults--; stumbled = REPEATS; recover_worker(w, 0) }
    od
}

/* engine.steps.changes.cancel_envelope. A root goes on under its new epoch; a delegate's token is dead. */
inline cancel_envelope(delegated) {
    orders--; epoch = 1; token_dead = delegated;
    for (i : 0 .. CALLS - 1) {
        doomed[i] = i < calls;
        if
        :: !NO_CASCADE && (is_open(i) || (call[i].phase == UNKNOWN && !call[i].cancel)) -> cancel_call(i)
        :: else
        fi
    }
    skip
}

init {
    d_step { fill_table() }
    atomic {
        for (k : 0 .. REQUESTS - 1) { run serve(k) }
        for (k : 0 .. CALLS - 1) { run oversee(k); run work(k, 0); run work(k, 1) }
        run fail(0); run fail(1)
    }
    do
    :: d_step { ENVELOPE && orders && !epoch -> cancel_envelope(0) }
    :: d_step { ENVELOPE && orders && !epoch -> cancel_envelope(1) }
    /* From any state the client, the faults and the operator may stop, so that nothing ends only thanks to them. */
    :: d_step { faults || timeouts || orders || requests_left -> faults = 0; timeouts = 0; orders = 0; requests_left = 0 }
    :: timeout -> break
    od;
    skip;
    d_step {
        CHECK(every_call_ends, !outstanding);
        for (i : 0 .. CALLS - 1) {
            CHECK(every_call_ends, !is_open(i) && !call[i].due && !awaits_ack(i));
            CHECK(nothing_vanishes, !taken[i] || call[i].effect != NONE || call[i].verdict || IDEMPOTENT)
        }
        skip
    }
}
