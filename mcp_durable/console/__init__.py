"""The web console: a static page, and a small JSON API over the engine's operations and queries."""
