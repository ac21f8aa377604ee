"""The embedded store: one SQLite file in the home, shared by the processes of one machine."""
