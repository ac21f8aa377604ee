"""Configuration: the user's server list in any client's dialect, and our settings beside it."""
