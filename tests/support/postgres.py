"""A throwaway PostgreSQL on loopback. Tests get one from the `postgres` fixture, and a database from `database`.

It can have a synchronous standby, and PgBouncer in front of it.
"""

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

from mcp_durable.engine.ids import root_id
from mcp_durable.journal.postgres.address import LOCK_CLASS
from mcp_durable.journal.postgres.writer import lock_key
from tests.support import tools
from tests.support.proxy import free_port
from tests.support.waiting import TIMEOUT, eventually

TAKE_LOCK = f"SELECT pg_advisory_lock({LOCK_CLASS}, 'public'::regnamespace::oid::int)"


def _owner():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _new_folder(prefix, files):
    folder = Path(tempfile.mkdtemp(prefix=prefix))  # pytest's own are closed to other users
    for name, text in files.items():
        (folder / name).write_text(text)
    if owner := _owner():
        for path in (folder, *folder.iterdir()):
            os.chown(path, owner["user"], owner["group"])
    return folder


class Postgres:
    """Without `fsync` it still loses nothing to `stop(crash=True)`, since the page cache outlives it."""

    def __init__(self, *, fsync=False, standby_of=None):
        self._programs = tools.program("initdb").resolve().parent
        self.port, self.password = free_port(), standby_of.password if standby_of else f"pw-{secrets.token_hex(8)}"
        self._folder = _new_folder("postgres-", {"password": self.password})
        self._log = self._folder / "log"
        self._numbers = itertools.count(1)
        self._process = None
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if fsync else "off",
            "wal_writer_delay": "200ms" if fsync else "10s",  # so that a crash does lose what was not synced
        }
        if standby_of:
            source = f"--dbname={standby_of.url()}?application_name=standby"
            self._spawn("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync").wait(120)
        else:
            self._create()
        self.start()

    def _create(self):
        # A linguistic collation, as real databases have, so that a query which needs byte order fails without it.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US-u-ka-shifted"]
        access = ["--username=durable", "--pwfile=password", "--auth=scram-sha-256"]
        self._spawn("initdb", "--no-sync", *locale, *access).wait(120)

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

    def answers(self, url=None):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return query(url or self.url(), "SELECT 1")

    def start(self):
        if self._process is None:
            self._process = self._spawn("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
            eventually(self.answers, 60, self._log.read_text, 0.05)

    def stop(self, *, crash=False):
        """A crash skips the shutdown checkpoint, and loses what was committed without a sync."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(TIMEOUT)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def kill(self):
        """As when its machine is lost: no process gets to say anything."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        for process in (*server.children(), server):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait(TIMEOUT)
        self._process = None

    def add_standby(self):
        """A synchronous one. Whoever asks for it closes it."""
        standby = Postgres(standby_of=self)
        self.set("synchronous_standby_names", "standby")
        eventually(lambda: query(self.url(), "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        return standby

    def promote(self):
        assert query(self.url(), "SELECT pg_promote()") == [(True,)]

    def set(self, name, value):
        """The server's default."""
        query(self.url(), f"ALTER SYSTEM SET {name} = '{value}'")
        query(self.url(), "SELECT pg_reload_conf()")
        eventually(lambda: query(self.url(), f"SHOW {name}") == [(value,)])

    def cpu_seconds(self):
        """Of all its processes, the ended ones too."""
        server = psutil.Process(self._process.pid)
        seconds = sum(server.cpu_times()[:4])
        for child in server.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                seconds += sum(child.cpu_times()[:2])
        return seconds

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


@contextlib.contextmanager
def pgbouncer(postgres, database, **pools):
    """Yields the URL of each pool. Each is given by its name, and its settings as PgBouncer's [databases] has them."""
    port, target = free_port(), f"host=127.0.0.1 port={postgres.port} dbname={database.rpartition('/')[2]}"
    settings = [f"listen_port = {port}", "listen_addr = 127.0.0.1", "unix_socket_dir =", "auth_file = users"]
    lines = ["[databases]", *(f"{name} = {target} {own}" for name, own in pools.items()), "[pgbouncer]", *settings]
    files = {"ini": "\n".join([*lines, "auth_type = scram-sha-256\n"]), "users": f'"durable" "{postgres.password}"\n'}
    folder = _new_folder("pgbouncer-", files)
    urls = [postgres.url(name).replace(f":{postgres.port}/", f":{port}/") for name in pools]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([tools.program("pgbouncer"), "ini"], cwd=folder, stdout=log, stderr=log, **_owner())
    try:
        eventually(lambda: postgres.answers(urls[0]), message=(folder / "log").read_text)
        yield urls
    finally:
        process.kill()
        process.wait(TIMEOUT)
        shutil.rmtree(folder)


@contextlib.contextmanager
def frozen_principal(url, principal):
    """A transaction that holds what a write of that principal's holds, and goes no further. Nobody cuts it off."""
    with psycopg.connect(url) as database:
        [(schema,)] = database.execute("SELECT 'public'::regnamespace::oid::int")
        database.execute("SELECT pg_advisory_xact_lock_shared(%s::int, %s::int)", (LOCK_CLASS, schema))
        database.execute("SELECT pg_advisory_xact_lock(%s::bigint)", (lock_key(schema, root_id(principal)),))
        database.execute("SELECT FROM envelopes WHERE id = %s FOR UPDATE", (root_id(principal),))
        database.execute("SELECT take_event_seqs(1)")
        yield


def query(url, statement, values=None):
    """Run one statement on a connection of its own. Returns its rows, if it has any."""
    with psycopg.connect(url, autocommit=True, connect_timeout=TIMEOUT) as database:
        cursor = database.execute(statement, values)
        return cursor.fetchall() if cursor.description else None
