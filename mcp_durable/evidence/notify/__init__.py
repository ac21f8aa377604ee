"""Telling people that a call needs them: on the desktop, and at each `notify` URL.

The journal keeps the notices that are owed. A `dispatcher` in each process starts a `courier` for those that are due.
"""
