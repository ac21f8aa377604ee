/* What -D can set. */

/* Bounds */
#ifndef REQUESTS
#define REQUESTS 3  /* that the client sends, at most 4 */
#endif
#ifndef TIMEOUTS
#define TIMEOUTS 1  /* how often it gives up on one */
#endif
#ifndef FAULTS
#define FAULTS 1  /* crashes, freezes, lost answers and refused sends */
#endif
#ifndef ORDERS
#define ORDERS 1  /* cancels, verdicts and damage */
#endif

/* The setting */
#ifndef KEYED
#define KEYED 0  /* every request has the same idempotency key */
#endif
#ifndef REPEATS
#define REPEATS 0  /* the client also repeats its write on purpose */
#endif
#ifndef SILENT
#define SILENT 0  /* the client may give up without a word, and then retries on the same connection */
#endif
#ifndef LIMIT
#define LIMIT 0  /* it does so only at its limit, which the worker knows */
#endif
#ifndef BLIND
#define BLIND 0  /* it retries on any error without reading it, and answers may grow too old to replay */
#endif
#ifndef LEASES
#define LEASES 0  /* PostgreSQL: a worker may be given up on while it lives */
#endif
#ifndef STDIO
#define STDIO 0  /* the upstream dies with its worker */
#endif
#ifndef IDEMPOTENT
#define IDEMPOTENT 0  /* the tool is safe to repeat */
#endif
#ifndef APPROVAL
#define APPROVAL 0  /* the rule asks for approval */
#endif
#ifndef RESEND
#define RESEND 0  /* the rule has `idempotency_arg` */
#endif
#ifndef PROBE
#define PROBE 0  /* the rule has `reconcile` */
#endif
#ifndef JOB
#define JOB 0  /* the rule has `job` */
#endif
#ifndef REFUSALS
#define REFUSALS 0  /* the upstream may be down, ask for input, or answer with an error */
#endif
#ifndef CANCEL
#define CANCEL 0  /* the client or an operator may cancel the call */
#endif
#ifndef ENVELOPE
#define ENVELOPE 0  /* the envelope may be cancelled */
#endif
#ifndef VERDICTS
#define VERDICTS 0  /* someone may settle an unknown outcome */
#endif
#ifndef DAMAGE
#define DAMAGE 0  /* a stored checkpoint may be damaged */
#endif

/* Each of these takes one guard out */
#ifndef NO_SYNC
#define NO_SYNC 0  /* a checkpoint may be lost in a crash */
#endif
#ifndef NO_UNKNOWN
#define NO_UNKNOWN 0  /* a write whose answer is lost is sent again */
#endif
#ifndef NO_BLOCK
#define NO_BLOCK 0  /* an unknown twin stops nothing */
#endif
#ifndef NO_JOIN
#define NO_JOIN 0  /* nor does an open one */
#endif
#ifndef NO_REPLAY
#define NO_REPLAY 0  /* nor does an undelivered one */
#endif
#ifndef NO_CANCEL_BLOCK
#define NO_CANCEL_BLOCK 0  /* nor does one that was cancelled after sending */
#endif
#ifndef NO_SILENCE
#define NO_SILENCE 0  /* a request that seems to wait is believed, though its client sends the call again */
#endif
#ifndef NO_GIVING_UP
#define NO_GIVING_UP 0  /* the response to that request still counts as delivered */
#endif
#ifndef NO_LATENESS
#define NO_LATENESS 0  /* so does one that is written after the limit */
#endif
#ifndef NO_STICKINESS
#define NO_STICKINESS 0  /* a refusal counts as telling */
#endif
#ifndef NO_KEY
#define NO_KEY 0  /* keys are ignored */
#endif
#ifndef NO_ORDER
#define NO_ORDER 0  /* an admission may pass its worker's earlier notes */
#endif
#ifndef NO_PING
#define NO_PING 0  /* another worker's request is believed without a sign of life */
#endif
#ifndef NO_OVERTAKING
#define NO_OVERTAKING 0  /* a request runs although its own retry came first */
#endif
#ifndef NO_TAKING_BACK
#define NO_TAKING_BACK 0  /* a timeout that crosses the answer leaves it delivered */
#endif
#ifndef NO_DELIVERY
#define NO_DELIVERY 0  /* a delivered answer is replayed */
#endif
#ifndef NO_CLAIM
#define NO_CLAIM 0  /* so is one that is on its way to a request */
#endif
#ifndef NO_CERTAINTY
#define NO_CERTAINTY 0  /* an empty probe is trusted while the sender may be at work */
#endif
#ifndef NO_ONE_ANSWER
#define NO_ONE_ANSWER 0  /* a second answer is recorded */
#endif
#ifndef NO_FENCE
#define NO_FENCE 0  /* a worker that lost a call may still say how its attempt ended */
#endif
#ifndef NO_FIRST_VERDICT
#define NO_FIRST_VERDICT 0  /* a second verdict is taken */
#endif
#ifndef NO_APPROVAL_GATE
#define NO_APPROVAL_GATE 0  /* the gate does not look for an approval */
#endif
#ifndef NO_FRESH_APPROVAL
#define NO_FRESH_APPROVAL 0  /* `run_again` inherits the approval */
#endif
#ifndef NO_SEAL
#define NO_SEAL 0  /* the checkpoint's seal is not checked */
#endif
#ifndef NO_EPOCH
#define NO_EPOCH 0  /* a checkpoint's transaction does not look at the envelope */
#endif
#ifndef NO_CASCADE
#define NO_CASCADE 0  /* cancelling an envelope leaves its calls alone */
#endif
#ifndef NO_PURE_RECOVERY
#define NO_PURE_RECOVERY 0  /* recovery goes by what the dead worker knew */
#endif
#ifndef NO_RECOVERY
#define NO_RECOVERY 0  /* a dead worker's calls stay as they are */
#endif

/* Not a guard: this withdraws the excuse for the one known gap */
#ifndef NO_GAP
#define NO_GAP 0  /* an answer that was written and never read */
#endif

#define CALLS (REQUESTS + VERDICTS)
