/* A call's life: the table of mcp_durable/core/states.py, row for row. Notes move nothing and are left out. */

#define NEW 1
#define QUEUED 2
#define RUNNING 3
#define PARKED 4
#define UNKNOWN 5
#define COMPLETED 6
#define FAILED 7
#define CANCELLED 8
#define DENIED 9
#define PHASES 10

mtype = {
    accepted, held, approved, resumed, replied, sent, unsent, interrupted, asked, parked, unparked, answered, errored,
    lost, doubted, resent, probed, applied, not_applied, run_again, failed, cancelled, acknowledged, denied,
    compensated
}
#define KINDS 26

hidden byte table[PHASES * KINDS];
#define after(phase, kind) table[(phase) * KINDS + (kind)]

inline fill_table() {
    after(NEW, accepted) = QUEUED;

    after(QUEUED, held) = QUEUED;
    after(QUEUED, approved) = QUEUED;
    after(QUEUED, resumed) = QUEUED;
    after(QUEUED, replied) = QUEUED;
    after(QUEUED, sent) = RUNNING;
    after(QUEUED, lost) = UNKNOWN;
    after(QUEUED, doubted) = UNKNOWN;
    after(QUEUED, failed) = FAILED;
    after(QUEUED, cancelled) = CANCELLED;
    after(QUEUED, denied) = DENIED;

    after(RUNNING, answered) = COMPLETED;
    after(RUNNING, errored) = FAILED;
    after(RUNNING, unsent) = QUEUED;
    after(RUNNING, interrupted) = QUEUED;
    after(RUNNING, asked) = QUEUED;
    after(RUNNING, parked) = PARKED;
    after(RUNNING, lost) = UNKNOWN;
    after(RUNNING, doubted) = UNKNOWN;
    after(RUNNING, cancelled) = CANCELLED;

    after(PARKED, held) = PARKED;
    after(PARKED, resumed) = PARKED;
    after(PARKED, replied) = PARKED;
    after(PARKED, unparked) = RUNNING;
    after(PARKED, answered) = COMPLETED;
    after(PARKED, errored) = FAILED;
    after(PARKED, interrupted) = QUEUED;
    after(PARKED, lost) = UNKNOWN;
    after(PARKED, doubted) = UNKNOWN;
    after(PARKED, cancelled) = CANCELLED;

    after(UNKNOWN, resent) = UNKNOWN;
    after(UNKNOWN, probed) = UNKNOWN;
    after(UNKNOWN, doubted) = UNKNOWN;
    after(UNKNOWN, cancelled) = UNKNOWN;
    after(UNKNOWN, parked) = PARKED;
    after(UNKNOWN, answered) = COMPLETED;
    after(UNKNOWN, errored) = FAILED;
    after(UNKNOWN, applied) = COMPLETED;
    after(UNKNOWN, not_applied) = FAILED;
    after(UNKNOWN, run_again) = FAILED;

    after(COMPLETED, answered) = COMPLETED;
    after(COMPLETED, errored) = FAILED;
    after(COMPLETED, compensated) = COMPLETED;

    after(FAILED, answered) = COMPLETED;
    after(FAILED, errored) = FAILED;

    after(CANCELLED, acknowledged) = CANCELLED;
    after(CANCELLED, probed) = CANCELLED;
    after(CANCELLED, parked) = CANCELLED;
    after(CANCELLED, answered) = CANCELLED;
    after(CANCELLED, errored) = CANCELLED;
    after(CANCELLED, applied) = CANCELLED;
    after(CANCELLED, not_applied) = CANCELLED;
    after(CANCELLED, run_again) = CANCELLED;
    after(CANCELLED, compensated) = CANCELLED
}

/* Prints each row the first time that the search takes it. This is outside the state, so it adds no states. */
hidden byte row_from, row_kind, row_to;
c_decl { unsigned char rows_taken[256][256]; }

inline report_row(from, kind, to) {
    row_from = from; row_kind = kind; row_to = to;
    c_code {
        if (!rows_taken[row_from][row_kind]) printf("row %d %d %d\n", row_from, row_kind, row_to);
        rows_taken[row_from][row_kind] = 1;
    }
}
