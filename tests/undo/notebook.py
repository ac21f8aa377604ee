"""A server of files, with the reference server's names for its tools. It writes what it hears to a ledger.

Files beside the ledger make it misbehave: while `reads-hang`, `reads-fail` or `reads-crash` exists, a read does so, and
while `writes-hang` does, a write waits before it takes effect.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support import transports
from tests.support.ledger import Ledger
from tests.support.protocol import text
from tests.support.server import Server


def _tool(name, *arguments, **annotations):
    schema = {"type": "object", "properties": {each: {"type": "string"} for each in arguments}}
    return {"name": name, "inputSchema": schema, "annotations": annotations}


class Notebook(Server):
    tools = (
        _tool("get_file_info", "path", readOnlyHint=True),
        _tool("read_text_file", "path", readOnlyHint=True),
        _tool("write_file", "path", "content"),
        _tool("append", "path", "content"),
    )

    def __init__(self, options):
        super().__init__(options.era)
        self.info = {"name": options.name, "version": "1"}
        self.ledger, self.switches = Ledger(options.ledger), Path(options.ledger).parent

    def heard(self, message, headers):
        if message["method"] == "tools/call":
            self.ledger.append("received", tool=message["params"]["name"], arguments=message["params"]["arguments"])

    def _wait_while(self, switch, request):
        while (self.switches / switch).exists():
            request.sleep(0.01)

    def on_tools_call(self, request):
        name, path = request.params["name"], Path(request.arguments["path"])
        if name in ("write_file", "append"):
            self._wait_while("writes-hang", request)
            kept = path.read_text() if name == "append" else ""
            path.write_text(kept + request.arguments["content"])
            self.ledger.append("effect", tool=name, arguments=request.arguments)
            return text("Written.")
        self._wait_while("reads-hang", request)
        if (self.switches / "reads-crash").exists():
            os._exit(1)
        if (self.switches / "reads-fail").exists() or not path.exists():
            return text("It cannot be read." if path.exists() else "ENOENT: no such file", isError=True)
        return text(f"size: {path.stat().st_size}\nisFile: true" if name == "get_file_info" else path.read_text())


if __name__ == "__main__":
    parser = transports.arguments(__doc__)
    parser.add_argument("--ledger", required=True)
    parser.add_argument("--name", default="notebook")
    options = parser.parse_args()
    transports.run(Notebook(options), options)
