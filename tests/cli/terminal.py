"""Runs a command in a real pseudo-terminal."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios
import threading

from tests.support.proxy import COMMAND
from tests.support.waiting import TIMEOUT, eventually

CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def plain(text):
    return CONTROL.sub("", text).replace("\r", "")


class Terminal:
    """`output` is all that the command has written, escapes included. The `proxy` fixture ends the process."""

    def __init__(self, proxy, *arguments, columns=100, rows=24, program=COMMAND, env=None):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.process = subprocess.Popen(
            [program, *map(str, arguments)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=proxy.workspace,
            env={**proxy.env, "TERM": "xterm", "LC_ALL": "C.UTF-8", **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # so that Ctrl-C is a signal
        )
        os.close(slave)
        self._written = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 65536):
                self._written += data

    @property
    def output(self):
        return self._written.decode(errors="replace")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, text):
        eventually(lambda: text in plain(self.output), message=lambda: f"{text!r} in {self.output[-2000:]!r}")

    def finish(self, status=0):
        assert self.process.wait(2 * TIMEOUT) == status, self.output
        self._reader.join(TIMEOUT)
        os.close(self._master)
        return self.output
