from tests.journal.conftest import anyio_backend, journal, journals

__all__ = ["anyio_backend", "journal", "journals"]
