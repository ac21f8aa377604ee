"""One life of an agent: what its scripted model asks for, and where its process is killed.

Like the programs beside it, this runs in a framework's environment, and imports nothing else of the tests. A program
imports its framework once and forks for each life, since the import takes seconds. Its orders are in `agents.py`.
"""

import asyncio
import contextlib
import gc
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import traceback
import uuid
from multiprocessing.connection import Listener
from pathlib import Path

PROMPT = "Use the bank."


class Life:
    def __init__(self, channel):
        self._channel = channel
        vars(self).update(channel.recv())
        self.folder = Path(self.folder)
        self._turns_taken = 0

    def tell(self, kind, value):
        self._channel.send((kind, value))

    def next_turn(self, results):
        """The calls that the model asks for, each with a new id. `results` are the ids and texts it has just read."""
        self.tell("shown", [text for _, text in results])
        number = turn_of(results[0][0]) + 1 if results else 0
        if self.forgets:
            number = self._turns_taken
        self._turns_taken += 1
        self._die_at("asked", number)
        calls = self.turns[number] if number < len(self.turns) else []
        return [(f"call_{number}_{uuid.uuid4().hex}", tool, arguments) for tool, arguments in calls]

    def sending(self, call_id):
        self.tell("sending", call_id)
        self._die_at("sending", turn_of(call_id))
        while self.send_after and not os.path.exists(self.send_after):
            time.sleep(0.02)

    def answered(self, call_id):
        self._die_at("answered", turn_of(call_id))

    def _die_at(self, point, turn):
        if self.kill == (point, turn):
            self.tell("killed", self.kill)
            os.kill(os.getpid(), signal.SIGKILL)

    def save(self, text):
        (draft := self.folder / "draft").write_text(text)
        draft.replace(self.folder / "checkpoint")

    def saved(self):
        checkpoint = self.folder / "checkpoint"
        return checkpoint.read_text() if checkpoint.exists() else None


def turn_of(call_id):
    return int(call_id.split("_")[1])


def serve(live, model):
    """`live(life)` runs the agent and returns the details of its pauses. `model(life)` is for the manual's example."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    with Listener(f"\0{sys.argv[1]}", backlog=32) as listener:
        while True:
            with listener.accept() as channel:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _live(Life(channel), live, model)
                    os._exit(0)


def _live(life, live, model):
    try:
        life.tell("pauses", _run_example(life, model(life)) if life.example else asyncio.run(live(life)))
    except BaseException:
        life.tell("raised", traceback.format_exc())


def _run_example(life, model):
    """Be its reader, who runs the command that it prints and then presses Enter."""

    def obey(prompt=""):
        command = re.findall(r"^mcp-durable (.*)", printed.getvalue(), re.MULTILINE)[-1]
        subprocess.run([life.command, *shlex.split(command)], check=True, capture_output=True)

    os.chdir(life.folder)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(life.example, {"__name__": "__main__", "model": model, "input": obey})
    life.tell("printed", printed.getvalue())
    return []


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)
