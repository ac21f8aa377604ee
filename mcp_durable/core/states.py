"""A call's life, as one table.

People see seven states. The table splits `held` in two, because the difference is the whole promise: a
*queued* call has nothing open at its upstream and may be sent, while a *parked* one has (a job, a task, a
request that waits for an answer to its question) and never may. `sent` leaves `queued` and nowhere else,
and the ways back there are few: the request is certain not to have been taken (`unsent`), the upstream
answered by asking for input (`asked`), or the tool is safe to repeat (`interrupted`).

An event that is missing from a phase's row is an error there. Notes are allowed everywhere, and move nothing.
"""

from enum import StrEnum, auto


class State(StrEnum):
    HELD = auto()
    RUNNING = auto()
    UNKNOWN = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()
    DENIED = auto()


class Phase(StrEnum):
    NEW = auto()
    QUEUED = auto()
    RUNNING = auto()
    PARKED = auto()
    UNKNOWN = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()
    DENIED = auto()


class Effect(StrEnum):
    NONE = auto()
    UNKNOWN = auto()
    APPLIED = auto()
    FAILED = auto()
    COMPENSATED = auto()


CHANGES = (Effect.APPLIED, Effect.UNKNOWN, Effect.COMPENSATED)
"""The effects of a call that changed something, or may have."""


class PauseReason(StrEnum):
    APPROVAL = auto()
    INPUT = auto()
    JOB = auto()
    TIMER = auto()
    PAUSED = auto()
    BACKPRESSURE = auto()
    LIMITED = auto()
    UPSTREAM_UNAVAILABLE = auto()
    REAUTH_REQUIRED = auto()
    TOOL_CHANGED = auto()


class Kind(StrEnum):
    """What an event says happened."""

    ACCEPTED = auto()
    HELD = auto()  # it waits, for a reason
    APPROVED = auto()
    RESUMED = auto()  # what it waited for may be over: look again
    REPLIED = auto()  # the client answered the upstream's questions
    SENT = auto()  # the checkpoint: committed before the first byte leaves
    UNSENT = auto()  # the attempt is certain not to have been taken
    INTERRUPTED = auto()  # the answer was lost, and the tool is safe to repeat
    ASKED = auto()  # the upstream answered `input_required`
    PARKED = auto()  # the work goes on upstream while the call waits
    UNPARKED = auto()  # the open request has its replies
    ANSWERED = auto()  # with a result
    ERRORED = auto()  # with a JSON-RPC error
    LOST = auto()  # a write's answer will not come
    DOUBTED = auto()  # the journal may have missed what became of it
    RESENT = auto()  # under the same key, to an upstream that takes one
    PROBED = auto()  # an automatic settlement was tried, and settled nothing
    APPLIED = auto()  # the three verdicts
    NOT_APPLIED = auto()
    RUN_AGAIN = auto()
    FAILED = auto()  # given up, with nothing open upstream
    CANCELLED = auto()
    ACKNOWLEDGED = auto()  # what came of passing a cancel on
    DENIED = auto()
    COMPENSATED = auto()

    JOINED = auto()  # a request waits for the call
    RESPONDED = auto()  # that request was answered
    LEFT = auto()  # that request ended with no answer
    UNDELIVERED = auto()  # its answer was written, and never read
    REPEATED = auto()  # someone asked for a second effect of a write whose answer nobody got
    ADOPTED = auto()  # a worker took the call, under a new fence
    DISOWNED = auto()
    REMINDED = auto()
    POLLED = auto()
    COMPENSATING = auto()
    PURGED = auto()  # its payloads were dropped


NOTES = frozenset(
    {
        Kind.JOINED,
        Kind.RESPONDED,
        Kind.LEFT,
        Kind.UNDELIVERED,
        Kind.REPEATED,
        Kind.ADOPTED,
        Kind.DISOWNED,
        Kind.REMINDED,
        Kind.POLLED,
        Kind.COMPENSATING,
        Kind.PURGED,
    }
)

TRANSITIONS: dict[Phase, dict[Kind, Phase]] = {
    Phase.NEW: {Kind.ACCEPTED: Phase.QUEUED},
    Phase.QUEUED: {
        Kind.HELD: Phase.QUEUED,
        Kind.APPROVED: Phase.QUEUED,
        Kind.RESUMED: Phase.QUEUED,
        Kind.REPLIED: Phase.QUEUED,
        Kind.SENT: Phase.RUNNING,
        Kind.LOST: Phase.UNKNOWN,  # it was interrupted, and its tool has since stopped being safe to repeat
        Kind.DOUBTED: Phase.UNKNOWN,
        Kind.FAILED: Phase.FAILED,
        Kind.CANCELLED: Phase.CANCELLED,
        Kind.DENIED: Phase.DENIED,
    },
    Phase.RUNNING: {
        Kind.ANSWERED: Phase.COMPLETED,
        Kind.ERRORED: Phase.FAILED,
        Kind.UNSENT: Phase.QUEUED,
        Kind.INTERRUPTED: Phase.QUEUED,
        Kind.ASKED: Phase.QUEUED,
        Kind.PARKED: Phase.PARKED,
        Kind.LOST: Phase.UNKNOWN,
        Kind.DOUBTED: Phase.UNKNOWN,
        Kind.CANCELLED: Phase.CANCELLED,
    },
    Phase.PARKED: {
        Kind.HELD: Phase.PARKED,
        Kind.RESUMED: Phase.PARKED,
        Kind.REPLIED: Phase.PARKED,
        Kind.UNPARKED: Phase.RUNNING,
        Kind.ANSWERED: Phase.COMPLETED,
        Kind.ERRORED: Phase.FAILED,
        Kind.INTERRUPTED: Phase.QUEUED,
        Kind.LOST: Phase.UNKNOWN,
        Kind.DOUBTED: Phase.UNKNOWN,
        Kind.CANCELLED: Phase.CANCELLED,
    },
    Phase.UNKNOWN: {
        Kind.RESENT: Phase.UNKNOWN,
        Kind.PROBED: Phase.UNKNOWN,
        Kind.DOUBTED: Phase.UNKNOWN,
        # A cancel stops the re-sending. It must not lift the block on twins, which takes a verdict.
        Kind.CANCELLED: Phase.UNKNOWN,
        Kind.PARKED: Phase.PARKED,
        Kind.ANSWERED: Phase.COMPLETED,
        Kind.ERRORED: Phase.FAILED,
        Kind.APPLIED: Phase.COMPLETED,
        Kind.NOT_APPLIED: Phase.FAILED,
        Kind.RUN_AGAIN: Phase.FAILED,
    },
    # From here on, an answer is a late one: the upstream's word outranks a verdict.
    Phase.COMPLETED: {
        Kind.ANSWERED: Phase.COMPLETED,
        Kind.ERRORED: Phase.FAILED,
        Kind.COMPENSATED: Phase.COMPLETED,
    },
    Phase.FAILED: {Kind.ANSWERED: Phase.COMPLETED, Kind.ERRORED: Phase.FAILED},
    Phase.CANCELLED: {
        Kind.ACKNOWLEDGED: Phase.CANCELLED,
        Kind.PROBED: Phase.CANCELLED,
        Kind.PARKED: Phase.CANCELLED,  # the start of a job was answered late, so there is a job to cancel
        Kind.ANSWERED: Phase.CANCELLED,
        Kind.ERRORED: Phase.CANCELLED,
        Kind.APPLIED: Phase.CANCELLED,
        Kind.NOT_APPLIED: Phase.CANCELLED,
        Kind.RUN_AGAIN: Phase.CANCELLED,
        Kind.COMPENSATED: Phase.CANCELLED,
    },
    Phase.DENIED: {},
}

OPEN = frozenset({Phase.NEW, Phase.QUEUED, Phase.RUNNING, Phase.PARKED})
UNCERTAIN = frozenset({Phase.UNKNOWN, Phase.CANCELLED})
"""A call can end in these with no word from its upstream."""
VERDICTS = (Kind.APPLIED, Kind.NOT_APPLIED, Kind.RUN_AGAIN)
STATE_OF = {phase: State.HELD if phase in OPEN - {Phase.RUNNING} else State(phase) for phase in Phase}


class IllegalEvent(Exception):
    """A bug, or a journal that was edited: the rules never ask for this."""


_NEXT: dict[tuple[Phase, str], Phase] = {
    **{(phase, note): phase for phase in Phase if phase is not Phase.NEW for note in NOTES},
    **{(phase, kind): then for phase, row in TRANSITIONS.items() for kind, then in row.items()},
}


def after(phase: Phase, kind: str) -> Phase:
    try:
        return _NEXT[phase, kind]
    except KeyError:
        raise IllegalEvent(f"a call that is {phase} cannot be {kind}") from None
