"""An editor in which `install` has wrapped some servers. It starts an entry as the real one would."""

import json
import re

from tests.support.client import StdioClient
from tests.support.proxy import eventually


class Editor:
    def __init__(self, proxy, servers, *, client="cursor", file=None, **durable):
        proxy.env.pop("MCP_DURABLE_CONFIG", None)
        self.proxy, self.file = proxy, file or proxy.user_home / ".cursor" / "mcp.json"
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps({"mcpServers": servers}))
        proxy.cli("install", client, *(["--file", file] if file else []))
        if durable:
            (proxy.home / "catalog.json").write_text(json.dumps({"durable": durable}))

    def entries(self):
        return json.loads(self.file.read_text())["mcpServers"]

    def edit(self, name, **changes):
        entries = self.entries()
        entries[name] = entries.get(name, {}) | changes
        self.file.write_text(json.dumps({"mcpServers": entries}))

    def open(self, name, cwd=None, **own):
        """`own` are variables that the editor has, and no shell."""
        entry, environ = self.entries()[name], self.proxy.env | own

        def expanded(text):
            return re.sub(r"\$\{env:(\w+)\}", lambda found: environ[found[1]], text)

        env = environ | {key: expanded(value) for key, value in entry.get("env", {}).items()}
        client = StdioClient(
            [entry["command"], *map(expanded, entry["args"])], env=env, cwd=cwd or self.proxy.workspace
        )
        self.proxy.clients.append(client)
        return client

    def close(self, client):
        client.close()
        client.process.wait(20)
        eventually(lambda: not self.proxy.workspaces())
