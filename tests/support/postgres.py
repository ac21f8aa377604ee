"""A throwaway PostgreSQL on loopback. Tests get one from the `postgres` fixture, and a database from `database`."""

import contextlib
import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.support import tools
from tests.support.proxy import free_port
from tests.support.waiting import TIMEOUT, eventually


def _owner():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    """Without `fsync` it still loses nothing to `stop(crash=True)`, since the page cache outlives it."""

    def __init__(self, *, fsync=False):
        self._programs = tools.program("initdb").resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))  # pytest's own are closed to other users
        self._log = self._folder / "log"
        self._numbers = itertools.count(1)
        self._process = None
        self.port, self.password = free_port(), f"pw-{secrets.token_hex(8)}"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if fsync else "off",
            "wal_writer_delay": "200ms" if fsync else "10s",  # so that a crash does lose what was not synced
        }
        (self._folder / "password").write_text(self.password)
        if owner := _owner():
            for path in (self._folder, self._folder / "password"):
                os.chown(path, owner["user"], owner["group"])
        # A linguistic collation, as real databases have, so that a query which needs byte order fails without it.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US-u-ka-shifted"]
        access = ["--username=durable", "--pwfile=password", "--auth=scram-sha-256"]
        self._spawn("initdb", "--no-sync", *locale, *access).wait(120)
        self.start()

    def _spawn(self, program, *arguments):
        with self._log.open("ab") as log:
            command = [self._programs / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **_owner())

    def url(self, database="postgres"):
        return f"postgresql://durable:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"journal_{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        query(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return query(self.url(), "SELECT 1")

    def start(self):
        if self._process is None:
            self._process = self._spawn("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
            eventually(self._answers, 60, self._log.read_text, 0.05)

    def stop(self, *, crash=False):
        """A crash skips the shutdown checkpoint, and loses what was committed without a sync."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(TIMEOUT)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open and nothing answers, as when a network drops every packet."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        try:
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (*children, server):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self._folder)


def query(url, statement, values=None):
    """Run one statement on a connection of its own. Returns its rows, if it has any."""
    with psycopg.connect(url, autocommit=True, connect_timeout=TIMEOUT) as database:
        cursor = database.execute(statement, values)
        return cursor.fetchall() if cursor.description else None
