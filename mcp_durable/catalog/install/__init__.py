"""The commands that write catalogs: `install`, `uninstall` and `servers`. Serving imports none of this."""
