"""The terminal agents, each really run against a scripted model."""

DRIVERS = []
