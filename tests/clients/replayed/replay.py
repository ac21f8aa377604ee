"""What the replayed clients share: a file of servers, one stdio connection, and a thread that follows each call.

The proxied route is made as a user makes it. The client's own file names the bank, and `mcp-durable install` rewrites
it. What the client says and when is left to each replay.
"""

import json
import queue
import subprocess
import threading
from abc import abstractmethod

from tests.clients.driver import PATIENCE, Driver
from tests.support.client import RpcError, StdioClient

BY_OPTION = "The replay, since the client has no setting. The proxy is told with `--client-timeout`"


class Replay(Driver):
    real = False

    install_name = None
    """Its name for `mcp-durable install`."""
    file = None
    """Its file of servers, from the user's home."""
    section = "mcpServers"
    timeout_key = None
    """The key of an entry that holds its limit in seconds, if it has one."""

    client_name = None
    capabilities = {}
    timeout_reason = None
    """The reason in the cancel that it sends at its limit. With None it sends no cancel."""
    timeout_words = None
    """What its model is then shown."""

    @abstractmethod
    def end_server(self):
        """End the server as this client does when its window closes."""

    def start_call(self, tool, arguments):
        return self.connection.start(tool, arguments)

    def wait_for_result(self, pending, limit):
        return pending.result(limit)

    def show(self, result):
        """What its model is shown of a result."""
        return "\n".join(texts(result))

    def use(self, short_limit=False, interactive=False):
        """An editor has no other mode than the interactive one."""
        super().use(short_limit)
        self._next_limit = self._limit

    def start(self, short_limit, interactive):
        entry = self.configure(short_limit)
        self._limit = entry.get(self.timeout_key, self.limit) if short_limit else PATIENCE
        self.connection = StdioClient(
            [entry["command"], *entry["args"]],
            env=self.world.env | entry.get("env", {}),
            cwd=self.world.workspace,
            name=self.client_name,
            capabilities=self.capabilities,
        )
        self.tools = {tool["name"]: tool for tool in self.connection.tools()}

    def configure(self, short_limit):
        """Write its file, and return the bank's entry as the client then finds it there."""
        command, *arguments = self.world.bank_command(*self.bank_flags)
        entry = {"command": command, "args": arguments}
        if short_limit and self.timeout_key:
            entry[self.timeout_key] = self.limit
        file = self.world.user_home / self.file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({self.section: {"bank": entry}}))
        if not self.proxied:
            return entry

        assert self.world.cli("install", self.install_name)["wrapped"] == ["bank"]
        entry = json.loads(file.read_text())[self.section]["bank"]
        if short_limit and not self.timeout_key:
            # This stands in for the limit in its profile, which is too long to wait for.
            entry["args"].insert(entry["args"].index("serve") + 1, f"--client-timeout={self.limit}s")
        return entry

    def send(self, tool, arguments):
        # The model's retry has a long limit, so that a loaded machine cannot make it time out as well.
        limit, self._next_limit = self._next_limit, PATIENCE
        self.pending = self.start_call(tool, arguments)
        self._shown = queue.SimpleQueue()
        threading.Thread(target=self._follow, args=(self.pending, limit, self._shown), daemon=True).start()

    def read(self):
        return self._shown.get(timeout=PATIENCE)

    def stop(self):
        """By default it only stops listening. So an answer that comes before the retry looks delivered."""

    def kill(self):
        """A dead client is no more than an end of input, so its own way to end a server is the harder case."""
        self.end_server()

    def close(self):
        if self.connection.process.poll() is None:
            self.end_server()

    def server_exits(self, within):
        try:
            self.connection.process.wait(within)
        except subprocess.TimeoutExpired:
            return False
        return True

    def _follow(self, pending, limit, shown):
        try:
            shown.put(self.show(self.wait_for_result(pending, limit)))
        except TimeoutError:
            if self.timeout_reason:
                pending.cancel(self.timeout_reason)
            shown.put(self.timeout_words)
        except (RpcError, ConnectionError, ValueError) as error:  # the last is a poll of a closed pipe
            shown.put(str(error))


def texts(result):
    return [block["text"] for block in result["content"] if block["type"] == "text"]
