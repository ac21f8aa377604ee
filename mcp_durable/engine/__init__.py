"""Admits, sends, parks, recovers and cancels calls.

`Desk` is what every surface uses to look at calls and act on them; it needs only the journal. `Engine` is the part
of a worker that takes new calls and drives the ones that it owns. A function that takes a `Tx` is one atomic step.
"""
