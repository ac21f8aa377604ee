"""What the scenarios need of a client. The test plays the client's model, and its user.

A driver knows how to start one client and how to speak for its model. It knows nothing of the scenarios. It is made
inside a trial, where only loopback exists, so whatever it needs from outside is fetched before that, in `install`.
"""

from abc import ABC, abstractmethod

from tests.support.proxy import COMMAND

PATIENCE = 90
"""The bound in seconds on any wait for a client. Some take long to start on a loaded machine."""


class Driver(ABC):
    """One whose row has `ctrl_c` also needs `interrupt`: press Ctrl-C, and wait until the client has exited."""

    name = None
    """As its users know it."""
    version = None
    real = True
    """False for a script that follows the client's source or reports, where the client itself cannot be run."""
    limit = 4
    """Seconds after which it gives up on a call, once started with `short_limit`."""
    shortened_by = None
    """The setting that gives it that limit."""
    expected = {}
    """Its row of the table: `(direct, proxied)` for each scenario that it plays, in the words of `outcomes.py`."""

    bank_flags = ("--era", "both")

    def __init__(self, world, proxied):
        self.world, self.proxied = world, proxied
        self._mode = None

    @classmethod  # noqa: B027 - a driver may need none
    def install(cls):
        """Fetch the outside tools that it needs."""

    @abstractmethod
    def start(self, short_limit, interactive):
        """Start the client. Without `short_limit`, it must wait 30 s or more for a call."""

    @abstractmethod
    def send(self, tool, arguments):
        """Have the model ask for a call of one of the bank's tools. Do not wait for its answer."""

    @abstractmethod
    def read(self):
        """Wait for the text that the model is shown for that call, be it an answer or an error."""

    @abstractmethod
    def stop(self):
        """Press the user's Stop. The client lives on, and the next step is `send`, with no `read` before it."""

    @abstractmethod
    def kill(self):
        """Send SIGKILL to the client alone, and wait until it is dead."""

    @abstractmethod
    def close(self):
        """End the client as its user would, if it still runs, and free what `start` took."""

    def use(self, short_limit=False, interactive=False):
        """Have the client running in this mode. Starts are costly, so one that already is stays."""
        if self._mode != (short_limit, interactive):
            self.release()
            self._mode = short_limit, interactive
            self.start(short_limit, interactive)

    def release(self):
        """Close the client, so that the next `use` starts it again."""
        if self._mode is not None:
            self._mode = None
            self.close()

    def server_command(self):
        """The stdio server of this route, for a client that has no file for `mcp-durable install` to change."""
        bank = self.world.bank_command(*self.bank_flags)
        if not self.proxied:
            return bank
        return [COMMAND, "serve", "--home", str(self.world.home), "--name", "bank", "--", *bank]
