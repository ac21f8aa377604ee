"""Connections to upstreams, and their supervision. Nothing here re-sends a request that may have arrived."""
