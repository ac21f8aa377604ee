"""VS Code, by its source: `McpTool`, `McpTask` and `McpStdioStateHandler`. It has no limit.

It makes a task of every call that may be one. It then only polls: it fetches the result of a completed task and of no
other, and its Stop sends no `tasks/cancel`.
"""

import json
import signal
import threading
import uuid

from tests.clients import rows
from tests.clients.replayed.replay import Replay

GRACE = 10
DEFAULT_POLL_INTERVAL = 2000


class VSCode(Replay):
    name = "VS Code"
    expected = rows.USUAL | {"stop": rows.CANCELLED}

    install_name = "vscode"
    file = ".config/Code/User/mcp.json"
    section = "servers"

    client_name = "Visual Studio Code"
    capabilities = {
        "roots": {"listChanged": True},
        "sampling": {},
        "elicitation": {"form": {}, "url": {}},
        "tasks": {
            "list": {},
            "cancel": {},
            "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}},
        },
        "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    }

    def makes_a_task(self, tool):
        tasks = self.connection.introduction["capabilities"].get("tasks", {})
        server_can = "call" in tasks.get("requests", {}).get("tools", {})
        support = self.tools[tool].get("execution", {}).get("taskSupport")
        return server_can and support in ("optional", "required")

    def start_call(self, tool, arguments):
        meta = {"progressToken": str(uuid.uuid4()), "vscode.conversationId": "chat", "vscode.requestId": "request"}
        options = {"task": {}} if self.makes_a_task(tool) else {}
        pending = self.connection.start(tool, arguments, meta, **options)
        pending.stopped = threading.Event()
        return pending

    def wait_for_result(self, pending, limit):
        result = pending.result(limit)
        if "task" not in result:
            return result

        task = result["task"]
        which = {"taskId": task["taskId"]}
        interval = task.get("pollInterval", DEFAULT_POLL_INTERVAL) / 1000
        while task["status"] in ("working", "input_required"):
            if pending.stopped.wait(interval):
                return _words("Canceled")
            task = pending.client.send("tasks/get", which).result(limit)

        if task["status"] == "completed":
            return pending.client.send("tasks/result", which).result(limit)
        if task["status"] == "failed":
            return _words(f"Task {task['taskId']} failed: {task.get('statusMessage', 'unknown error')}")
        return _words("Canceled")

    def show(self, result):
        if "structuredContent" in result:
            return json.dumps(result["structuredContent"])
        return super().show(result)

    def statuses(self):
        """What its user is shown of tasks. A status that it has only polled is not among them."""
        notices = (each for each in self.connection.notifications if each["method"] == "notifications/tasks/status")
        return [notice["params"].get("statusMessage", "") for notice in notices]

    def stop(self):
        self.pending.stopped.set()
        if not self.pending.done:
            self.pending.cancel()

    def end_server(self):
        self.pending.stopped.set()
        self.connection.close()
        for how, number in (("pid", signal.SIGTERM), ("tree", signal.SIGKILL)):
            if not self.server_exits(within=GRACE):
                self.connection.kill(how, number)


def _words(text):
    return {"content": [{"type": "text", "text": text}]}
