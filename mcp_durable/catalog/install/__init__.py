"""Writing clients' files and catalogs, and finding again what was installed. Serving imports none of this."""
