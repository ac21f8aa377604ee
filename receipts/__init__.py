"""Signed receipts: the format, signing, and verification that needs neither the proxy nor its journal.

`chain` has the format and `keys` the signatures; `verify` checks a file; `models` types the payloads.
"""
