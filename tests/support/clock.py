"""A clock that a test can set, for every process that a `Proxy` starts from then on. Uptime goes on as it is."""

from tests.support import tools

MINUTE, HOUR, DAY = 60, 3600, 86400


class Clock:
    def __init__(self, proxy):
        self._file = proxy.root / "clock"
        self.set(0)
        proxy.env |= {
            "LD_PRELOAD": str(tools.faketime()),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set(self, seconds):
        """To this far from the true time."""
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._file)
