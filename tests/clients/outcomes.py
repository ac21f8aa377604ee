"""The words for how a scenario came out. They are what the tests compare, and what users read in the table."""

ONCE = "1 effect, and its answer"
SEES_THE_WRITE = "The read sees the write"
MISSES_THE_WRITE = "The read misses the write"
UNASKED = "Runs unasked"
TOLD_OF_DOUBT = ", and the model is told that one is uncertain"
APPROVED = f"Held until approved; {ONCE}"


def effects(count, answered=True):
    """Such as "2 effects". The answer is worth a mention where all went right, and where it never came."""
    counted = "1 effect" if count == 1 else f"{count} effects"
    if not answered:
        return f"{counted}, and no answer"
    return ONCE if count == 1 else counted


def stopped(count, answered=True):
    """The upstream saw a cancel, or was ended. `count` is the effects once the model has asked for the write again."""
    return f"Stopped; {effects(count)}" if answered else f"Stopped; {_refused(count)}"


def went_on(count, answered=True):
    """The upstream never heard of the Stop."""
    return f"Goes on; {effects(count)}" if answered else f"Goes on; {_refused(count)}"


def _refused(count):
    return "1 effect, retries not sent" if count == 1 else effects(count, answered=False)
