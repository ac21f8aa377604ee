"""The journal: one interface over SQLite and PostgreSQL.

Work on it is a plain function of a transaction, written once for both stores. Writes are serialized across
processes, so such a function sees no concurrent change, and events are numbered in the order of their commits.
"""
