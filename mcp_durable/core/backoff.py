"""How long to pause before trying again. The caller counts the tries and does the waiting."""


def backoff(tries: int, first: float, most: float) -> float:
    """`first` when `tries` is 0, and twice as long with each further try, up to `most`. Never less than `first`."""
    doubled = first * 2 ** min(tries, 30)
    return float(min(doubled, max(most, first)))
