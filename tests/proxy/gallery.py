"""A server with links, a template and an MCP App. Several of it give out the same URIs, each with its own content.

Its tool `give` answers with whatever `result` it is passed, `show` has a page, and `refresh_NAME` and `refresh` are for
that page alone.
"""

import sys
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support import protocol, transports
from tests.support.ledger import Ledger
from tests.support.protocol import RpcError
from tests.support.server import Server, no_such_resource

PAGE = "ui://view/main.html"


def _tool(name, **meta):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": {}}, "_meta": meta}


class Gallery(Server):
    prompts = [{"name": "look"}]

    def __init__(self, options):
        super().__init__(options.era, page_size=1)
        self.options, self.name, self.ledger = options, options.name, Ledger(options.ledger)
        self.resources = [{"uri": uri, "name": uri} for uri in options.lists]
        self.templates = [{"uriTemplate": each, "name": each} for each in options.template]
        self.tools = [
            _tool("give"),
            _tool("show", ui={"resourceUri": PAGE}, **{"ui/resourceUri": PAGE, "openai/outputTemplate": PAGE}),
            _tool("model_only", ui={"visibility": ["model"]}),
            *(_tool(name, ui={"visibility": ["app"]}) for name in ("refresh", f"refresh_{self.name}")),
        ]

    def on_resources_list(self, request):
        if self.options.fails:
            raise RpcError(-32603, "The database is away.")
        time.sleep(self.options.pause)
        return super().on_resources_list(request)

    def on_resources_read(self, request):
        if (uri := request.params["uri"]).startswith("only://") and uri != f"only://{self.name}":
            raise no_such_resource(request)
        return {"contents": [{"uri": uri, "text": f"{self.name}'s {uri}"}]}

    def on_resources_subscribe(self, request):
        self.ledger.append("subscribed", server=self.name, uri=request.params["uri"])
        return super().on_resources_subscribe(request)

    def on_prompts_get(self, request):
        return {"messages": [{"role": "user", "content": {"type": "resource_link", "uri": "art://1", "name": "art"}}]}

    def on_tools_call(self, request):
        self.ledger.append("effect", server=self.name, tool=request.params["name"], arguments=request.arguments)
        if changed := request.arguments.get("changed"):
            request.connection.send(protocol.notification("notifications/resources/updated", {"uri": changed}))
        return request.arguments.get("result") or protocol.text(self.name)


if __name__ == "__main__":
    parser = transports.arguments(__doc__)
    parser.add_argument("name")
    parser.add_argument("ledger")
    parser.add_argument("--lists", nargs="*", default=[])
    parser.add_argument("--template", action="append", default=[])
    parser.add_argument("--pause", type=float, default=0, help="before each page of resources")
    parser.add_argument("--fails", action="store_true", help="at listing its resources")
    parser.add_argument("--gate", help="a file that must exist before it starts")
    options = parser.parse_args()
    while options.gate and not Path(options.gate).exists():
        time.sleep(0.02)
    transports.run(Gallery(options), options)
