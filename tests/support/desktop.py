"""A desktop of a test's own: a private session bus, and a stand-in for the service that shows notices.

with Desktop(proxy) as desktop:
    ...
    title, body = desktop.wait_for("bank/charge")
"""

import contextlib
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import pytest
from jeepney import HeaderFields, MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from tests.support.waiting import TIMEOUT, eventually

# With no service folders, it starts nothing of the machine's.
_BUS = """<busconfig>
  <listen>unix:path={path}</listen>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"""


class Shown(NamedTuple):
    title: str
    body: str


class Desktop:
    """The proxy's processes find it as they would under systemd, by `XDG_RUNTIME_DIR`."""

    def __init__(self, proxy):
        if not shutil.which("dbus-daemon"):
            pytest.skip("Install dbus-daemon.")
        self.shown = []
        self._folder = Path(tempfile.mkdtemp())  # a socket's path must be short
        (config := self._folder / "bus.conf").write_text(_BUS.format(path=self._folder / "bus"))
        command = ["dbus-daemon", f"--config-file={config}", "--nofork", "--print-address"]
        self._daemon = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd="/")
        self._bus = open_dbus_connection(self._daemon.stdout.readline().strip(), auth_timeout=TIMEOUT)
        self._bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
        threading.Thread(target=self._serve, daemon=True).start()
        proxy.env["XDG_RUNTIME_DIR"] = str(self._folder)
        proxy.desktop_switch.unlink()
        self._proxy = proxy

    def _serve(self):
        with contextlib.suppress(OSError, ValueError):
            while message := self._bus.receive():
                if message.header.message_type is not MessageType.method_call:
                    continue
                if message.header.fields[HeaderFields.member] == "Notify":
                    assert message.header.fields[HeaderFields.signature] == "susssasa{sv}i"
                    self.shown.append(Shown(*message.body[3:5]))
                    self._bus.send(new_method_return(message, "u", (len(self.shown),)))
                else:
                    self._bus.send(new_method_return(message, "as", (["body", "body-markup"],)))

    def about(self, *words):
        return [each for each in self.shown if all(word in each.title + each.body for word in words)]

    def wait_for(self, *words):
        return eventually(lambda: self.about(*words), message=lambda: f"{words} in {self.shown}")[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._proxy.kill_all()  # before any can look further for a bus
        self._daemon.kill()
        self._daemon.communicate()
        self._bus.close()
        shutil.rmtree(self._folder)
