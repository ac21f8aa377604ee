"""The rounds of `chaos.py --postgres`: replicas, their connections and their database are killed under load.

Each user's agents write through any replica, and retry on any other. One replica at a time may be frozen, until its
transactions are cut off and its lease has lapsed. Leases are cut to two seconds, so that recovery keeps up with the
kills, and now and then takes a replica that lives.
"""

import asyncio
import contextlib
import http.client
import itertools
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.promises import KEY, broken_promises, replayed_records, stamp_of, writes_of
from receipts.keys import new_private_key
from tests.support.issuer import Issuer
from tests.support.postgres import Postgres, query
from tests.support.protocol import MODERN
from tests.support.proxy import eventually

REPLICAS, USERS, AGENTS_EACH = 3, 6, 2
PATIENCE = 120
VICTIMS = {"replica": 5, "connection": 4, "all connections": 1, "database": 1}
FREEZE_EVERY, FROZEN_FOR = 10, 3.0
"""In kills, and in seconds."""

_SHORT_LEASES = """
import mcp_durable.journal
from mcp_durable.journal import store, workers

mcp_durable.journal.LEASE = store.LEASE = workers.LEASE = 2.0
"""
_OURS = "FROM pg_stat_activity WHERE application_name = 'mcp-durable' AND datname = current_database()"
_CUT_ONE = f"""
    SELECT pg_terminate_backend(pid)
    FROM (SELECT pid {_OURS} AND xact_start IS NOT NULL AND query NOT LIKE 'LISTEN%' ORDER BY random() LIMIT 1) AS busy
"""
_SEALED = "SELECT DISTINCT subject FROM receipts WHERE payload::json ->> 'kind' = 'call'"
_MISCOUNTED = """
    SELECT id FROM envelopes WHERE coalesce((record::json ->> 'calls')::int, 0) <> (
        SELECT count(*) FROM calls WHERE envelope_path = path AND (record::json ->> 'attempts')::int > 0
    )
"""


@contextlib.contextmanager
def rounds(postgres=None):
    """Yields what makes a round."""
    with contextlib.ExitStack() as stack:
        postgres = postgres or stack.enter_context(contextlib.closing(Postgres()))
        yield partial(Round, postgres=postgres, issuer=stack.enter_context(Issuer()))


class Round:
    def __init__(self, world, seed, rules, postgres, issuer):
        self.world, self.seed, self._postgres = world, seed, postgres
        self.figures, self.told = Counter(), {}
        self._users = [issuer.bearer(f"user-{number}") for number in range(USERS)]
        self._homes = itertools.count()
        self._over = threading.Event()
        (world.root / "sitecustomize.py").write_text(_SHORT_LEASES)
        (key := world.root / "receipts.pem").write_bytes(new_private_key())
        world.store = postgres.new_database()
        bank = world.bank(transport="http")
        world.configure({"bank": bank}, tools=rules, auth=issuer.auth(), receipts_key=str(key))
        self.replicas = [self._start_replica() for _ in range(REPLICAS)]

    def _start_replica(self):
        home = self.world.root / f"home-{next(self._homes)}"
        replica = self.world.serve_http(env={"MCP_DURABLE_HOME": home, "PYTHONPATH": self.world.root})
        replica.clients = [replica.connect(MODERN, headers=each, handshake=False) for each in self._users]
        return replica

    def _write(self, user, dice, ref):
        """Try one write until told that it took effect, or twice that nobody knows. A key's first try is sent twice."""
        tool, keyed = dice.choice(["bank__charge", "bank__refund"]), dice.random() < 0.5
        arguments = {"ref": ref, "sleep": round(dice.uniform(0, 0.1), 3), "effect_at": dice.choice(["start", "end"])}
        unknowns, at_once, give_up = 0, 1 + keyed, time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            requests = []
            for replica in dice.sample(self.replicas, at_once):
                with contextlib.suppress(OSError, http.client.HTTPException):
                    requests.append(replica.clients[user].start(tool, arguments, {KEY: ref} if keyed else None))
            self.figures["requests"] += len(requests)
            for stamp in [stamp_of(each.response) for each in requests if each.ended.wait(PATIENCE)]:
                unknowns += stamp.get("state") == "unknown"
                if stamp.get("effect") == "applied" or unknowns == 2:
                    return stamp
            at_once = 1
            time.sleep(0.05)
        return None

    def _agent(self, number):
        for ref, dice in writes_of(number, self.seed, self._over):
            self.told[ref] = self._write(number % USERS, dice, ref)

    def _kill(self, victim, dice):
        """Whether there was one to kill. A connection is killed in the middle of a transaction."""
        if victim == "replica":
            self.replicas[number := dice.randrange(REPLICAS)].process.kill()
            self.replicas[number] = self._start_replica()
        elif victim == "database":
            self._postgres.restart(crash=True)
        elif victim == "connection":
            return bool(query(self.world.store, _CUT_ONE))
        else:
            return bool(query(self.world.store, f"SELECT pg_terminate_backend(pid) {_OURS}"))
        return True

    def _freeze(self, dice):
        process = dice.choice(self.replicas).process
        process.send_signal(signal.SIGSTOP)
        threading.Timer(FROZEN_FOR, process.send_signal, [signal.SIGCONT]).start()
        self.figures["freezes"] += 1

    def run(self, kills):
        dice, aim = random.Random(self.seed), random.Random(f"{self.seed}/aim")
        with ThreadPoolExecutor(USERS * AGENTS_EACH) as pool:
            agents = [pool.submit(self._agent, number) for number in range(USERS * AGENTS_EACH)]
            try:
                for number, victim in enumerate(dice.choices(list(VICTIMS), list(VICTIMS.values()), k=kills), start=1):
                    enough = len(self.told) + 2  # so that kills never outrun the work
                    eventually(lambda enough=enough: len(self.told) >= enough, PATIENCE, "a write to end")
                    time.sleep(dice.uniform(0, 0.05))
                    eventually(lambda victim=victim: self._kill(victim, aim), PATIENCE, f"a kill: {victim}", 0)
                    self.figures[f"kills: {victim}"] += 1
                    if number % FREEZE_EVERY == FREEZE_EVERY // 2:
                        self._freeze(aim)
            finally:
                self._over.set()
        for agent in agents:
            agent.result()

    def _is_at_rest(self):
        is_open = query(self.world.store, "SELECT 1 FROM calls WHERE state IN ('held', 'running') LIMIT 1")
        return not is_open and query(self.world.store, "SELECT count(*) FROM workers") == [(REPLICAS,)]

    def audit(self):
        """The broken promises, once the dead are recovered and the living have stopped."""
        with contextlib.suppress(AssertionError):
            eventually(self._is_at_rest, PATIENCE, interval=0.2)
        for replica in self.replicas:
            replica.process.terminate()
        statuses = {each.process.pid: each.process.wait(PATIENCE) for each in self.replicas}
        records = asyncio.run(replayed_records(self.world))
        effects = Counter(each["arguments"]["ref"] for each in self.world.ledger.effects())
        self.figures.update(writes=len(self.told), effects=effects.total(), records=len(records))
        self.figures.update(f"records {each['state']}" for each in records)
        self.figures["answers to a retry"] += sum(bool(each and each["replayed"]) for each in self.told.values())
        return {
            **broken_promises(effects, self.told, records),
            **self._broken_evidence(records),
            "envelopes whose count is not that of their calls": [id for (id,) in query(self.world.store, _MISCOUNTED)],
            "replicas that failed": [pid for pid, status in statuses.items() if status],
        }

    def _broken_evidence(self, records):
        for command in ("export", "key"):
            (self.world.workspace / command).write_text(self.world.run("receipts", command).stdout)
        verified = self.world.run("receipts", "verify", "export", "--key", "key")
        sealed = {subject for (subject,) in query(self.world.store, _SEALED)}
        return {
            "calls with no receipt": [each["id"] for each in records if each["id"] not in sealed],
            "receipt chains that do not verify": [verified.stderr] if verified.returncode else [],
        }
