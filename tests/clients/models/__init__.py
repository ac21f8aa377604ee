"""Scripted models on loopback: one module for each provider's API, over what `scripted.py` has in common."""
