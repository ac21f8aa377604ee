"""The upstream of most tests: a bank that uses no SDK, and writes what happens to a ledger.

Run it as a script, or take a catalog entry from `proxy.bank(...)`. It speaks the legacy revisions
unless `--era` says otherwise. Its tools are in `bank_tools.py`, its ledger in `ledger.py`.

Every tool takes these optional controls among its arguments:

    gate         a path: wait until that file exists before answering
    effect_at    "start" (the default) or "end": act before or after the waiting
    sleep        seconds to wait
    progress     how many progress notifications to send, spread over `sleep`, before the gate
    on_cancel    "stop" (the default), or "answer": carry on, and answer late
    fault        "exit_before" the effect; or after the effect and the waiting, "exit_after",
                 and on Streamable HTTP "504" or "cut" (a stream that breaks off)
    fault_times  fault only the first N calls with these arguments, counted across processes

It also has the resources bank://terms and bank://rates, the template bank://charges/{ref}, and the
prompts `statement {account}` and `interview`, which asks the client a question. Its definitions carry
the vendor field `x-bank`. On HTTP, a POST to /forget-sessions makes every session stale.
"""

import json
import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support import transports
from tests.support.bank_tasks import TASK_CHARGE, LedgerTasks
from tests.support.bank_tools import TOOLS, VENDOR, echo
from tests.support.ledger import Ledger
from tests.support.protocol import RpcError
from tests.support.server import Server, no_such_resource

__all__ = ["Bank", "Ledger"]

NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class Bank(LedgerTasks, Server):
    info = {"name": "bank", "version": "1.0.0"}
    instructions = "Amounts are in cents."
    resources = [
        {"uri": f"bank://{name}", "name": name, "mimeType": "text/plain", **VENDOR} for name in ("terms", "rates")
    ]
    templates = [{"uriTemplate": "bank://charges/{ref}", "name": "charge", **VENDOR}]
    prompts = [
        {
            "name": "statement",
            "description": "Ask for a statement.",
            "arguments": [{"name": "account"}],
            **VENDOR,
        },
        {"name": "interview", "description": "Greet the user, after asking their name."},
    ]

    def __init__(self, options):
        super().__init__(options.era, options.page_size, options.tasks)
        self.ledger = Ledger(options.ledger)
        self.mute = options.mute
        self._extra_file = options.tools
        self._load_tools()

    def _load_tools(self):
        extra = json.loads(Path(self._extra_file).read_bytes()) if self._extra_file else []
        self._extra = [tool.get("name") for tool in extra if isinstance(tool, dict)]
        own = [definition for definition, _ in TOOLS.values()] + ([TASK_CHARGE] if self.has_tasks else [])
        self.tools = [tool for tool in own if tool["name"] not in self._extra] + extra

    def heard(self, message, headers):
        method, params = message["method"], message.get("params") or {}
        if method == "tools/call":
            call = {
                "tool": params.get("name"),
                "arguments": params.get("arguments") or {},
                "id": message.get("id"),
            }
            self.ledger.append("received", **call, _meta=params.get("_meta") or {}, headers=headers, params=params)
        elif method == "initialize":
            self.ledger.append("initialize", params=params, headers=headers)
        else:
            self.ledger.append("message", method=method, params=params, headers=headers)

    def heard_cancel(self, request, reason):
        if request.method == "tools/call":
            call = {"tool": request.params.get("name"), "arguments": request.arguments, "id": request.id}
            self.ledger.append("cancelled", **call, reason=reason)

    def effect(self, request):
        self.ledger.append("effect", tool=request.params["name"], arguments=request.arguments)

    def on_tools_list(self, request):
        self._load_tools()
        return super().on_tools_list(request)

    def on_tools_call(self, request):
        name, controls = request.params.get("name"), request.arguments
        if name in self._extra and name not in TOOLS:
            return echo(self, request)
        if name == "task_charge" and self.has_tasks:
            if self.wants_task(request):
                return self.start_task(request)
            act = TOOLS["charge"][1]
        elif name in TOOLS:
            act = TOOLS[name][1]
        else:
            raise RpcError(-32602, f"Unknown tool: {name}")
        request.answers_late = controls.get("on_cancel") == "answer"
        fault = self._fault(name, controls)
        if fault == "exit_before":
            os._exit(1)
        acts_last = controls.get("effect_at") == "end"
        result = None if acts_last else act(self, request)
        _wait(request, gate=None if name == "start_job" else controls.get("gate"))
        if acts_last:
            result = act(self, request)
        if fault == "exit_after":
            os._exit(1)
        request.fault = fault
        return result() if callable(result) else result

    def _fault(self, tool, arguments):
        if not (fault := arguments.get("fault")):
            return None
        with self.ledger.locked():
            earlier = self.ledger.entries("fault", tool=tool, arguments=arguments)
            if len(earlier) >= arguments.get("fault_times", float("inf")):
                return None
            self.ledger.append("fault", fault=fault, tool=tool, arguments=arguments)
        return str(fault)

    def on_resources_read(self, request):
        uri = request.params["uri"]
        if uri.startswith("bank://charges/"):
            words = json.dumps({"found": bool(self.ledger.effects("charge", ref=uri.rpartition("/")[2]))})
        elif any(resource["uri"] == uri for resource in self.resources):
            words = f"The bank's {uri.removeprefix('bank://')}."
        else:
            raise no_such_resource(request)
        return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": words}], **VENDOR}

    def on_prompts_get(self, request):
        if request.params["name"] == "statement":
            words = f"Show the statement of {request.arguments.get('account', 'my account')}."
        elif request.params["name"] == "interview":
            params = {"message": "What is your name?", "requestedSchema": NAME_FORM}
            reply = request.ask(name={"method": "elicitation/create", "params": params})["name"]
            words = f"Greet {reply.get('content', {}).get('name', 'a stranger')}."
        else:
            raise RpcError(-32602, f"Unknown prompt: {request.params['name']}")
        return {"messages": [{"role": "user", "content": {"type": "text", "text": words}}], **VENDOR}

    def on_completion_complete(self, request):
        typed = request.params["argument"]["value"]
        values = [word for word in ("checking", "credit", "savings") if word.startswith(typed)]
        return {"completion": {"values": values, "hasMore": False}}


def _wait(request, gate):
    pause = time.sleep if request.answers_late else request.sleep
    steps, seconds = request.arguments.get("progress", 0), request.arguments.get("sleep", 0)
    for step in range(steps):
        request.progress(step + 1, steps)
        pause(seconds / steps)
    if seconds and not steps:
        pause(seconds)
    while gate and not os.path.exists(gate):
        pause(0.02)


def main():
    parser = transports.arguments(__doc__)
    parser.add_argument("--ledger", required=True, metavar="FILE")
    parser.add_argument(
        "--tools",
        metavar="FILE",
        help="a JSON array of more tools, read at each listing; they only echo their arguments",
    )
    parser.add_argument("--page-size", type=int, metavar="N")
    parser.add_argument("--start-delay", type=float, default=0, metavar="SECONDS")
    parser.add_argument("--noise", action="store_true", help="write lines that are not messages to stdout")
    parser.add_argument("--mute", action="store_true", help="never answer")
    parser.add_argument("--tasks", action="store_true", help="offer task_charge, and both task protocols")
    options = parser.parse_args()
    bank = Bank(options)
    bank.ledger.append("started", env=dict(os.environ), cwd=os.getcwd(), argv=sys.argv[1:])
    print("The bank is open.", file=sys.stderr, flush=True)
    time.sleep(options.start_delay)
    transports.run(bank, options, noise=options.noise)


if __name__ == "__main__":
    main()
