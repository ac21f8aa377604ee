"""JSON-RPC messages as plain dicts, the protocol's revisions, and the pipes that carry them."""
