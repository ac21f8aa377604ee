"""The write of one scenario: how the model asks for it, what the model was shown, and what the bank saw of it.

Its `ref` and its amount are its own, so that scenarios can share a running client and a ledger.
"""

import re

import psutil

from tests.clients.driver import PATIENCE
from tests.journal.kit import on_sqlite


class Charge:
    def __init__(self, client, ref, amount):
        self.arguments = {"ref": ref, "amount": amount}
        self.shown = []
        self._client, self._world, self._ledger = client, client.world, client.world.ledger
        self._own = {"tool": "charge", "arguments": {"ref": ref}}
        self._gate = client.world.gate()
        self._bank_ended_first = None

    def hold(self, **controls):
        """Make the write last until `let_end`. `controls` are more of the bank's."""
        self.arguments |= {"gate": self._gate.path, **controls}

    def let_end(self):
        if self._bank_ended_first is None:
            first = self._ledger.entries("received", **self._own)[:1]
            self._bank_ended_first = any(not _is_alive(entry["pid"]) for entry in first)
        self._gate.open()

    def send(self):
        self._client.send("charge", self.arguments)

    def read(self):
        self.shown.append(text := self._client.read())
        return text

    def call(self):
        self.send()
        return self.read()

    def is_found(self):
        """Whether the model, on reading the bank, is shown this charge."""
        self._client.send("find_charge", {"ref": self.arguments["ref"]})
        text = self.read()
        found = re.search(r"found\W+(true|false)", text, re.IGNORECASE)
        assert found, f"The read was not answered: {text}"
        return found[1].lower() == "true"

    @property
    def answered(self):
        """Whether the model was shown the bank's answer, however its client quotes it."""
        return any(re.search(rf"charged\W+{self.arguments['amount']}\b", text) for text in self.shown)

    def effects(self):
        return len(self._ledger.entries("effect", **self._own))

    def received(self):
        return len(self._ledger.entries("received", **self._own))

    def cancels(self):
        return [entry["reason"] for entry in self._ledger.entries("cancelled", **self._own)]

    def was_stopped(self):
        """Whether the bank saw a cancel, or was ended during the write."""
        return bool(self.cancels() or self._bank_ended_first)

    def joined(self):
        """How many requests have joined a call. The bank cannot know, so the journal is read.

        A command could take longer than the limit of the client whose request is waiting.
        """
        if not self._client.proxied:
            return 0
        events = "SELECT count(*) FROM history, json_each(events) WHERE json_extract(value, '$.kind') = 'joined'"
        return on_sqlite(self._world.home, events)[0][0]

    def wait_until_received(self):
        self._ledger.wait_for("received", timeout=PATIENCE, **self._own)

    def wait_for_effect(self):
        self._ledger.wait_for("effect", timeout=PATIENCE, **self._own)

    def report(self):
        return {
            "effects": self.effects(),
            "cancels": self.cancels(),
            "bank_ended": bool(self._bank_ended_first),
            "shown": self.shown,
        }


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
