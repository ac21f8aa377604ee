"""A clock that a test can set, for every Python process that a `Proxy` starts from then on. Uptime goes on as it is."""

MINUTE, HOUR, DAY = 60, 3600, 86400

_SITECUSTOMIZE = """
import os, time

def moved(true=time.time, path=os.path.join(os.path.dirname(__file__), "offset")):
    with open(path) as offset:
        return true() + int(offset.read())

time.time = moved
"""


class Clock:
    def __init__(self, proxy):
        self._folder = proxy.root / "clock"
        self._folder.mkdir()
        (self._folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self.set(0)
        proxy.env["PYTHONPATH"] = str(self._folder)

    def set(self, seconds):
        """To this far from the true time."""
        (draft := self._folder / "draft").write_text(str(seconds))
        draft.replace(self._folder / "offset")
