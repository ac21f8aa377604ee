/* The journal, and the rules that a transaction runs. Each inline names the code that it stands for. */

#define NOBODY 2

/* Effects. DONE is `applied` or `failed`: the upstream's own word, or a verdict of `applied`. */
#define NONE 0
#define DOUBTFUL 1
#define DONE 2

/* What admission decides, in the order in which they outrank each other. */
#define BLOCK 0
#define JOIN 1
#define REPLAY 2
#define TELL 3
#define RUN 4

typedef Call {
    unsigned phase : 4;
    unsigned effect : 2;
    unsigned owner : 2;
    unsigned origin : 3;   /* 1 + the request that began it, until that times out or goes away */
    unsigned verdict : 2;  /* 1 applied, 2 not_applied, 3 run_again */
    bit due;               /* a worker must look at it */
    bit needs_approval;
    bit has_approval;
    bit has_answer;
    bit delivered;
    bit stale;             /* its answer is too old to replay */
    bit repeated;
    bit cancel;
    bit ack;
    bit job;
    bit stopped;           /* its sender is known to be gone */
    bit epoch;
    bit damaged
}
Call call[CALLS];
byte calls;
bit epoch;
bit token_dead;
#define C call[c]

#define is_open(c) (call[c].phase >= QUEUED && call[c].phase <= PARKED)
#define unsettled(c) ((call[c].phase == UNKNOWN || call[c].phase == CANCELLED) && call[c].effect == DOUBTFUL \
    && !call[c].verdict)
#define counts(c) (call[c].has_answer || call[c].effect != NONE)
#define holds_key(c) (call[c].verdict < 2 && (is_open(c) || counts(c)))
#define settling(c) (unsettled(c) && call[c].due && (call[c].phase == UNKNOWN || !call[c].job))
#define awaits_ack(c) (call[c].phase == CANCELLED && !call[c].ack)

/* core.fold.apply */
inline record(c, kind) {
    CHECK(legal_transition, after(C.phase, kind));
    report_row(C.phase, kind, after(C.phase, kind));
    if
    :: after(C.phase, kind) != C.phase -> C.phase = after(C.phase, kind); C.due = 0; C.needs_approval = 0
    :: else
    fi
}

/* What `apply` does last. */
inline let_go(c) {
    if
    :: !(is_open(c) || C.due || awaits_ack(c)) -> C.owner = NOBODY
    :: else
    fi
}

inline cancel_call(c) {
    was = C.phase;
    record(c, cancelled);
    C.cancel = 1;
    C.ack = C.ack || was == QUEUED;
    C.due = C.due || (was == PARKED && C.job);
    let_go(c)
}

inline hold(c) {
    record(c, held);
    C.due = 1
}

/* What must be true of every checkpoint, whatever the gate thought. */
inline audit_checkpoint(c) {
    CHECK(nothing_checkpointed_after_cancel, !doomed[c]);
    CHECK(checkpoint_valid, !C.damaged && (C.has_approval || !APPROVAL));
    CHECK(not_entered_again, !C.has_answer && !C.verdict && (IDEMPOTENT || RESEND || !taken[c]));
    if
    :: APPROVAL && !used_approval[c] -> CHECK(approval_used_once, approvals); approvals--; used_approval[c] = 1
    :: else
    fi
}

/* engine.steps.authorize and core.gate.obstacle */
inline pass_gate(c, w) {
    if
    :: !NO_EPOCH && (token_dead || C.epoch != epoch) -> cancel_call(c)
    :: else ->
        if
        :: !NO_SEAL && C.damaged -> record(c, failed)  /* held as `tool_changed`, until that expires */
        :: else ->
            if
            :: APPROVAL && !NO_APPROVAL_GATE && !C.has_approval -> record(c, held); C.due = 0; C.needs_approval = 1
            :: else ->
                if
                :: w == NOBODY -> hold(c)
                :: else -> audit_checkpoint(c); record(c, sent); C.effect = DOUBTFUL; permit(c, w)
                fi
            fi
        fi
    fi;
    let_go(c)
}

/* engine.steps.admit.accept, into `twin` */
inline accept_call(by) {
    twin = calls; calls++;
    call[twin].phase = NEW; call[twin].owner = by; call[twin].epoch = epoch;
    doomed[twin] = token_dead;
    record(twin, accepted)
}

/* core.losses.answer_lost */
inline answer_lost(c, certain) {
    if
    :: IDEMPOTENT || NO_UNKNOWN -> record(c, interrupted); C.job = 0; hold(c)
    :: else -> record(c, lost); C.stopped = certain; C.due = PROBE || (RESEND && !C.job)
    fi;
    let_go(c)
}

/* engine.steps.record_outcome.answered, which needs no fence */
inline record_answer(c, kind) {
    if
    :: after(C.phase, kind) && (NO_ONE_ANSWER || !C.has_answer) ->
        CHECK(not_entered_again, !C.has_answer);
        record(c, kind);
        C.has_answer = 1; C.delivered = 0; C.effect = DONE; C.due = 0; C.ack = C.phase == CANCELLED;
        let_go(c)
    :: else
    fi
}

inline settle(c, kind, code) {
    record(c, kind);
    C.verdict = code; C.delivered = 0; C.ack = C.phase == CANCELLED; C.due = C.due && C.job;
    C.effect = (code == 1 -> DONE : (code == 2 -> NONE : C.effect));
    let_go(c)
}

/* core.losses.orphaned: the event that frees a call from its worker. `left` is whether the request had left that
 * worker, which died with it and is in no journal. */
#define orphaned(c, left) (call[c].phase == RUNNING -> (NO_PURE_RECOVERY && !(left) -> unsent : lost) \
    : (awaits_ack(c) && !call[c].job -> acknowledged : 0))

/* engine.steps.recover.recover_worker. `locked`: the worker's death is certain. */
inline recover_worker(w, locked) {
    for (i : 0 .. REQUESTS - 1) {
        if
        :: request[i].seated && request[i].worker == w -> unseat(i); tidy_request(i)
        :: else
        fi
    }
    for (i : 0 .. CALLS - 1) {
        if
        :: i < calls && call[i].owner == w ->
            CHECK(equal_journals_recover_equally, orphaned(i, 0) == orphaned(i, 1));
            if
            :: orphaned(i, 1) == lost -> answer_lost(i, (locked && STDIO))
            :: orphaned(i, 1) == acknowledged -> record(i, acknowledged); call[i].ack = 1
            :: else
            fi;
            call[i].owner = NOBODY;
            attempt[2 * i + w].fenced = attempt[2 * i + w].stage != IDLE;
            CHECK(equal_journals_recover_equally, !orphaned(i, 1))  /* a second recovery finds nothing to do */
        :: else
        fi
    }
    skip
}

/* core.twins._action for call `i`, into `action`. `silent` is the worker that showed no life, or NOBODY. */
inline weigh_twin(silent) {
    waited_for = 0;
    for (j : 0 .. REQUESTS - 1) {
        waited_for = waited_for || (request[j].seated && request[j].about == i && request[j].worker != silent &&
            call[i].has_answer && request[j].role != TELL && request[j].role != BLOCK &&
            !(call[i].cancel && call[i].origin == j + 1))
    }
    if
    :: call[i].phase == UNKNOWN -> action = (NO_BLOCK -> RUN : BLOCK)
    :: call[i].phase == CANCELLED && unsettled(i) -> action = (NO_CANCEL_BLOCK -> RUN : BLOCK)
    :: is_open(i) ->
        action = (!NO_JOIN && (!call[i].origin || request[call[i].origin - 1].worker == silent ||
            (SILENT && !NO_SILENCE)) -> JOIN : RUN)
    :: else ->
        action = (NO_REPLAY || !counts(i) || (call[i].verdict > 1 && !call[i].has_answer) || call[i].repeated ||
            (call[i].delivered && !NO_DELIVERY) || (waited_for && !NO_CLAIM) -> RUN : (call[i].stale -> TELL : REPLAY))
    fi
}

/* core.races.given_up_in_silence: a retry takes the place of the requests that its client sent before. */
inline give_up_on(c) {
    for (j : 0 .. REQUESTS - 1) {
        if
        :: SILENT && seat_at(j, c) -> unseat(j); request[j].given_up = !NO_GIVING_UP
        :: else
        fi
    }
    skip
}

/* core.losses.asked_for, for a cancelled write. One whose answer was lost is probed unasked. */
inline ask_for_settlement(c) {
    if
    :: PROBE && C.phase == CANCELLED && !C.job && !C.due -> record(c, probed); C.due = 1
    :: else
    fi
}

/* engine.steps.admit._by_key and engine.steps.by_twin.decide, into `best` and `twin` */
inline decide(silent) {
    best = RUN;
    for (i : 0 .. CALLS - 1) {
        if
        :: i >= calls -> action = RUN
        :: i < calls && KEYED ->
            action = (NO_KEY || !holds_key(i) -> RUN : (is_open(i) -> JOIN : (call[i].phase == UNKNOWN -> BLOCK : REPLAY)))
        :: else -> weigh_twin(silent)
        fi;
        if
        :: action < best -> best = action; twin = i
        :: else
        fi
    }
}
