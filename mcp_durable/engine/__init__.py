"""Admits, sends, holds, recovers and cancels calls.

There are three ways in. `engine` is all that the gateway needs. `operations` is what a person does, and `queries`
what a person reads; those two need only the journal, so a command can use them with no worker.

Beneath them, `steps` are the transactions, and `run` is what lives in time between one transaction and the next.
"""
