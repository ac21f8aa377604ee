"""Which tools exist for whom: each upstream's listing, the names that clients see, and pinned definitions.

Nothing here sends a tool call, or knows of one.
"""
