"""Kill clients, launchers, workers and upstreams at random under a load of writes, then audit the journal.

Most editors share one worker, and one has its own. They must stay connected when a worker is killed or stopped, and
each request that they still wait for must be answered.

Between the kills it moves the clock, and restores old backups into an empty home. No call that a restored journal holds
may run twice. A write that was under way, and that the backup lacks, may: nothing can be known of it. The journal that
is lost is audited first.

With --postgres it kills replicas, their connections and their database instead: see chaos_replicas.py.

Effects are counted in the bank's own ledger. The seed fixes the calls and the kinds of kill; where each kill lands
is up to the scheduler. The exit status is 1 when a promise was broken.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import psutil

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import chaos_replicas
from benchmarks.promises import CHARGE_RULES, KEY, broken_promises, replayed_records, stamp_of, writes_of
from tests.sharing.kit import worker_processes
from tests.support.clock import DAY, HOUR, Clock
from tests.support.proxy import BANK, Proxy, eventually

EDITORS = 4
"""The last has a worker to itself."""
AGENTS_EACH = 2
KILLS_A_ROUND = 100
"""Each round has a new journal and ledger, because the bank reads its whole ledger to answer a probe."""
PATIENCE = 120
VICTIMS = {"client": 2, "launcher": 3, "shared worker": 4, "other worker": 2, "upstream": 3, "stop": 1}
PADDING = "x" * 600_000
"""One write in a hundred has this, and so is parsed in turns and stored in pieces."""
MOVE_CLOCK_EVERY, RESTORE_EVERY, BACKUP_AGE = 4, 20, 3
"""In kills."""
CLOCKS = (0, 0, 5, -5, HOUR, -HOUR, 3 * DAY, -3 * DAY, 400 * DAY, -400 * DAY)


class Editor:
    """Starts `serve` again whenever it has gone. `on_lost` hears of a connection that ended of its own accord."""

    def __init__(self, world, on_lost, own_worker):
        self._world, self._on_lost, self._own_worker = world, on_lost, own_worker
        self.lock = threading.Lock()
        self.client = None
        self.ended_by_us = set()

    def connection(self):
        with self.lock:
            while self.client is None or self.client.stdout_closed.is_set():
                if self.client:
                    if self.client not in self.ended_by_us:
                        self._on_lost(
                            f"launcher {self.client.process.pid}: {self.client.stderr[-300:]}{self._errors()}"
                        )
                    self.client.close()
                    self.client.process.wait(PATIENCE)
                    self.client = None
                try:
                    self.client = self._world.connect(own_worker=self._own_worker)
                except (ConnectionError, TimeoutError) as error:
                    self._on_lost(f"in its handshake: {str(error)[-300:]}")
            return self.client

    def _errors(self):
        """The next restore takes the log away."""
        log = self._world.home / "logs" / "worker.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return "\n".join([line for line in lines if '"level":"error"' in line][-2:])

    @property
    def is_connected(self):
        return self.client is not None and self.client not in self.ended_by_us

    def end(self, how):
        """By closing its pipe, or by killing its launcher's "pid", "group" or "tree"."""
        self.ended_by_us.add(client := self.client)
        client.close() if how == "pipe" else client.kill(how)

    def is_served_by(self, worker):
        """By who holds its pipe. Asking `status` would recover a dead worker's calls before its successor could."""
        if not (self.is_connected and (client := self.client)):
            return False
        with contextlib.suppress(OSError, ValueError):
            pipe = os.readlink(f"/proc/self/fd/{client.process.stdin.fileno()}")
            return any(os.readlink(each) == pipe for each in Path(f"/proc/{worker.pid}/fd").iterdir())
        return False


class Round:
    def __init__(self, world, seed, rules):
        world.configure(tools=rules)
        self.world, self.seed = world, seed
        self.broken = {"editors that lost their connection": set(), "requests that got no answer": set()}
        on_lost = self.broken["editors that lost their connection"].add
        self.editors = [Editor(world, on_lost, own_worker=number == EDITORS - 1) for number in range(EDITORS)]
        self.figures = Counter()
        self.told = {}
        """What the agent was told in the end, by the write's ref."""
        self.keyed = {}
        """Each keyed write's tool and arguments, by its ref."""
        self.begun, self.forgotten, self.unconfirmed, self.may_repeat = set(), set(), set(), set()
        """Refs: all of them; those that a restored journal lacked, or lacked the end of; those it lacked mid-way."""
        self._workers_ended = 0
        self._clock = Clock(world)
        self._over = threading.Event()

    def _write(self, editor, dice, ref):
        """Try one write until told that it took effect, or twice that nobody knows."""
        tool, keyed = dice.choice(["bank__charge", "bank__refund"]), dice.random() < 0.5
        arguments = {"ref": ref, "sleep": round(dice.uniform(0, 0.4), 3), "effect_at": dice.choice(["start", "end"])}
        timeout = dice.uniform(0, 0.3) if dice.random() < 0.2 else None
        if dice.random() < 0.01:
            arguments["padding"] = PADDING
            self.figures["large writes"] += 1
        self.begun.add(ref)
        if keyed:
            self.keyed[ref] = tool, arguments
        abandoned, unknowns, give_up = [], 0, time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            client = editor.connection()
            # Without a key, the promise needs an answer that was written to be read, or its timeout to be heard.
            for earlier, workers_ended in abandoned:
                may_be_unheard = earlier.client is not client or workers_ended != self._workers_ended
                if not keyed and may_be_unheard and stamp_of(earlier.response).get("effect") == "applied":
                    return stamp_of(earlier.response)
            try:
                workers_ended = self._workers_ended
                pending = client.start(tool, arguments, {KEY: ref} if keyed else None)
                abandoned.append((pending, workers_ended))
                self.figures["requests"] += 1
                if not pending.ended.wait(PATIENCE if timeout is None else timeout):
                    if timeout is None:
                        self.broken["requests that got no answer"].add(f"{pending.id}, for {ref}")
                    timeout = None
                    self.figures["timeouts"] += 1
                    pending.cancel("Request timed out")
                    continue
            except (OSError, ValueError):  # its pipe is closed
                client.stdout_closed.wait(PATIENCE)
                continue
            if pending.response is None and client not in editor.ended_by_us:
                self.broken["requests that got no answer"].add(f"{pending.id}, for {ref}")
            if keyed and client.process.stdin.closed:  # the client died before it could read this
                continue
            stamp = stamp_of(pending.response)
            unknowns += stamp.get("state") == "unknown"
            if stamp.get("effect") == "applied" or unknowns == 2:
                return stamp
            time.sleep(0.05)
        return None

    def _agent(self, number):
        for ref, dice in writes_of(number, self.seed, self._over):
            self.told[ref] = self._write(self.editors[number % EDITORS], dice, ref)

    def _back_up(self, number):
        """With a timer in it, which the original then sends."""
        self.begun.add(ref := f"timer-{number}")
        soon = datetime.fromtimestamp(time.time() + 2, UTC).isoformat()
        later = {"mcp-durable/background": True, "mcp-durable/not-before": soon, KEY: ref}
        self._clock.set(0)
        with contextlib.suppress(OSError, ValueError):  # its launcher has just been killed
            self.editors[0].connection().call("bank__refund", {"ref": ref}, later)
            self.keyed[ref] = "bank__refund", {"ref": ref}
        self.world.cli("backup", self.world.root / "backup")
        if ref in self.keyed:
            self.editors[0].connection()
            with contextlib.suppress(AssertionError):  # the next kill may come first
                self.world.ledger.wait_for("effect", timeout=5, arguments={"ref": ref})

    def _restore(self):
        """The machine is lost. Afterwards every keyed write that the backup holds is asked for again."""
        with contextlib.ExitStack() as no_editor_starts:
            for editor in self.editors:
                no_editor_starts.enter_context(editor.lock)
                editor.ended_by_us.add(editor.client)
            self.world.kill_all()
            under_way = self.begun - self.told.keys()
            self._check(but="calls left open")
            shutil.rmtree(self.world.home)
            self.figures["calls made unknown by a restore"] += self.world.cli("restore", self.world.root / "backup")[
                "unknown"
            ]
            records = self.world.calls()
            kept = {
                each["arguments"]["ref"] for each in records if (each["state"], each["effect"]) != ("failed", "none")
            }
            self.forgotten |= self.begun - kept
            self.may_repeat |= under_way - kept
            self.unconfirmed |= self.begun - {
                each["arguments"]["ref"] for each in records if each["effect"] == "applied"
            }
        self.figures["restores"] += 1
        with self.world.connect() as client:
            for ref in kept & self.keyed.keys():
                client.call(*self.keyed[ref], {KEY: ref})
                self.figures["keys sent again after a restore"] += 1

    def _disturb(self, number, dice):
        if number % RESTORE_EVERY == RESTORE_EVERY - BACKUP_AGE:
            self._back_up(number)
        elif number % RESTORE_EVERY == 0:
            self._restore()
        elif number % MOVE_CLOCK_EVERY == 0:
            self._clock.set(dice.choice(CLOCKS))
            self.figures["moves of the clock"] += 1

    def _kill(self, victim, dice):
        """Whether there was one to kill."""
        if victim in ("client", "launcher"):
            return self._end_an_editor("pipe" if victim == "client" else dice.choice(["pid", "group", "tree"]), dice)
        if victim == "upstream":
            if found := [process for process in self.world.processes() if BANK in process.cmdline()]:
                dice.choice(found).kill()
            return bool(found)
        if victim == "stop":
            return self._stop_workers()
        return self._kill_a_worker(dice, shared=victim == "shared worker")

    def _end_an_editor(self, how, dice):
        if connected := [each for each in self.editors if each.is_connected]:
            dice.choice(connected).end(how)
            self.figures[f"editors ended by {how}"] += 1
        return bool(connected)

    def _kill_a_worker(self, dice, shared):
        """A shared one has two editors or more at this moment."""
        workers = worker_processes(self.world)
        served = {worker: sum(each.is_served_by(worker) for each in self.editors) for worker in workers}
        if found := [worker for worker in workers if (served[worker] > 1) == shared]:
            self._workers_ended += 1
            (worker := dice.choice(found)).kill()
            self._workers_ended += 1  # for a request that began meanwhile
            self.figures["connections whose worker was killed"] += served[worker]
        return bool(found)

    def _stop_workers(self):
        self._workers_ended += 1
        stopped = self.world.cli("stop")["stopped"]
        self._workers_ended += 1
        return bool(stopped)

    def run(self, kills):
        dice, aim = random.Random(self.seed), random.Random(f"{self.seed}/aim")
        with ThreadPoolExecutor(EDITORS * AGENTS_EACH) as pool:
            agents = [pool.submit(self._agent, number) for number in range(EDITORS * AGENTS_EACH)]
            try:
                for number, victim in enumerate(dice.choices(list(VICTIMS), list(VICTIMS.values()), k=kills), start=1):
                    enough = len(self.told) + 1  # so that kills never outrun the work
                    eventually(lambda enough=enough: len(self.told) >= enough, PATIENCE, "a write to end")
                    time.sleep(dice.uniform(0, 0.15))
                    eventually(lambda victim=victim: self._try_to_kill(victim, aim), PATIENCE, f"a kill: {victim}")
                    self.figures[f"kills: {victim}"] += 1
                    self._disturb(number, dice)
            finally:
                self._clock.set(0)
                self._over.set()
        for agent in agents:
            agent.result()

    def _try_to_kill(self, victim, dice):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            return self._kill(victim, dice)

    def _check(self, but=None):
        told = {ref: each for ref, each in dict(self.told).items() if each is None or ref not in self.unconfirmed}
        effects = Counter(each["arguments"]["ref"] for each in self.world.ledger.effects())
        records = asyncio.run(replayed_records(self.world))
        for promise, cases in broken_promises(effects, told, records, self.forgotten, self.may_repeat).items():
            self.broken.setdefault(promise, set()).update(() if promise == but else cases)
        return effects, records

    def audit(self):
        """The broken promises, once every process has ended by itself."""
        for editor in self.editors:  # which shows whether it is still connected, and starts a worker for what is due
            if editor.client in editor.ended_by_us:
                editor.client.stdout_closed.wait(PATIENCE)
            editor.connection().request("ping")
        for client in self.world.clients:
            client.close()
        with contextlib.suppress(AssertionError):
            eventually(lambda: not self.world.processes(), PATIENCE, interval=0.2)
        effects, records = self._check()
        self.figures.update(writes=len(self.told), effects=effects.total(), records=len(records))
        self.figures.update(f"records {each['state']}" for each in records)
        self.figures["answers to a retry"] += sum(bool(each and each["replayed"]) for each in self.told.values())
        self.figures["settled by a probe"] += sum(bool(each["verdict"]) for each in records)
        self.figures["settled by a re-send"] += sum(
            each["state"] == "completed" and any(event["kind"] == "resent" for event in each["events"])
            for each in records
        )
        left = [" ".join(each.cmdline()) for each in self.world.processes()]
        self.figures["writes that a backup lacked"] += len(self.forgotten)
        return {**self.broken, "processes left behind": left}


def chaos(kills, seed, directory, new_round=Round):
    figures, broken, began = Counter(), defaultdict(list), time.monotonic()
    for number, done in enumerate(range(0, kills, KILLS_A_ROUND)):
        with contextlib.closing(Proxy(directory)) as world:
            this = new_round(
                world, f"{seed}/{number}", {"bank/charge": CHARGE_RULES[(seed + number) % len(CHARGE_RULES)]}
            )
            this.run(min(KILLS_A_ROUND, kills - done))
            for promise, cases in this.audit().items():
                broken[promise] += [f"{world.root.name}: {case}" for case in cases]
                if cases:
                    print(f"{promise}: {broken[promise][-1]}", file=sys.stderr)
        figures.update(this.figures)
        so_far = f"{min(done + KILLS_A_ROUND, kills)} kills, {sum(map(len, broken.values()))} faults"
        print(f"{so_far}, {time.monotonic() - began:.0f} s", file=sys.stderr)
    totals = {"kills": kills, "seed": seed, "seconds": round(time.monotonic() - began)}
    return {"figures": {**totals, **dict(sorted(figures.items()))}, "broken": broken}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", action="store_true", help="replicas on PostgreSQL, which it starts")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the journals, ledgers and logs here")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be 1 or more")
    rounds = chaos_replicas.rounds() if options.postgres else contextlib.nullcontext(Round)
    with tempfile.TemporaryDirectory(prefix="chaos-") as scratch, rounds as new_round:
        report = chaos(options.kills, options.seed, options.keep or scratch, new_round)
    if options.json:
        print(json.dumps(report))
    else:
        for name, figure in report["figures"].items():
            print(f"{name:42}{figure:>8}")
        for promise, cases in report["broken"].items():
            print(f"{promise:42}{len(cases):>8}", *cases[:10], sep="\n    ")
    return int(any(report["broken"].values()))


if __name__ == "__main__":
    sys.exit(main())
