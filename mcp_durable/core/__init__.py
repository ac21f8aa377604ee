"""The rules, as pure functions. No I/O and no clock: callers pass the time in."""
