"""The upstream that the MCP conformance suite expects, with no SDK. Run it as a script.

The suite fixes the names of its tools, resources and prompts, and some of their values.
"""

import base64
import json
import re
import sys
import threading
import time
import uuid
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.conformance.upstream_tools import IMAGE, PNG, TOOLS, embedded, form, words
from tests.support import protocol, transports
from tests.support.bank_tasks import declares_tasks, task_view
from tests.support.protocol import RpcError
from tests.support.server import Answer, Cancelled, Server, no_such_resource

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "A note that never changes."},
    "test://static-binary": {"mimeType": "image/png", "blob": base64.b64encode(PNG).decode()},
    "test://watched-resource": {"mimeType": "text/plain", "text": "A note to subscribe to."},
}


def _asks_for_context(request):
    request.keeps_state = False
    reply = request.ask(user_context=form("What is this about?", context="string"))["user_context"]
    return [words(f"Keep in mind: {json.dumps(reply.get('content'))}")]


# Each prompt's argument names, and the content of its messages.
PROMPTS = {
    "test_simple_prompt": ((), lambda request: [words("Say something.")]),
    "test_prompt_with_arguments": (
        ("arg1", "arg2"),
        lambda request: [words("Compare {arg1} with {arg2}.".format(**request.arguments))],
    ),
    "test_prompt_with_embedded_resource": (
        ("resourceUri",),
        lambda request: [embedded(request.arguments["resourceUri"]), words("Summarise that.")],
    ),
    "test_prompt_with_image": ((), lambda request: [IMAGE, words("Name that colour.")]),
    "test_input_required_result_prompt": ((), _asks_for_context),
}


class Task:
    """Runs a tool in the background. To the tool it looks like the request."""

    def __init__(self, act, arguments):
        self.id, self.created, self.arguments = uuid.uuid4().hex, time.time(), arguments
        self.cancelled = threading.Event()
        self.questions, self.replies, self.outcome = {}, {}, None
        threading.Thread(target=self._run, args=(act,), daemon=True).start()

    def sleep(self, seconds):
        if self.cancelled.wait(seconds):
            raise Cancelled

    def ask(self, **questions):
        self.questions = questions
        while questions.keys() - self.replies.keys():
            self.sleep(0.01)
        return self.replies

    def view(self):
        view = task_view(self.id, "working", self.created, modern=True)
        waiting = {key: question for key, question in self.questions.items() if key not in self.replies}
        return view | (self.outcome or ({"status": "input_required", "inputRequests": waiting} if waiting else {}))

    def cancel(self):
        self.outcome = self.outcome or {"status": "cancelled"}
        self.cancelled.set()

    def _run(self, act):
        try:
            outcome = {"status": "completed", "result": {"resultType": "complete", **act(self)}}
        except RpcError as error:
            outcome = {"status": "failed", "error": error.error}
        except Cancelled:
            return
        self.outcome = self.outcome or outcome


def _needs_tasks():
    needed = {"requiredCapabilities": {"extensions": {protocol.TASKS: {}}}}
    return RpcError(-32021, "Declare the tasks extension", needed)


class Upstream(Server):
    info = {"name": "conformance-upstream", "version": "1.0.0"}
    resources = [{"uri": uri, "name": uri[7:], "description": "A fixed resource."} for uri in RESOURCES]
    templates = [{"uriTemplate": "test://template/{id}/data", "name": "data", "description": "Data by id."}]

    def __init__(self, era):
        super().__init__(era, tasks=era != "legacy")
        self.tasks = {}
        self.tools = [tool.definition(self.has_tasks) for tool in TOOLS.values()]
        self.prompts = [
            {
                "name": name,
                "description": "A fixed prompt.",
                "arguments": [{"name": argument, "required": True} for argument in arguments],
            }
            for name, (arguments, _) in PROMPTS.items()
        ]

    def introduction(self, modern):
        introduction = super().introduction(modern)
        introduction["capabilities"].pop("tasks", None)  # only the extension is spoken here
        return introduction

    def on_tools_call(self, request):
        if not (tool := TOOLS.get(request.params.get("name"))):
            raise RpcError(-32602, f"Unknown tool: {request.params.get('name')}")
        request.server = self
        as_task = tool.task and request.modern and declares_tasks(request)
        if tool.task == "required" and request.modern and not as_task:
            raise _needs_tasks()
        if tool.asks_first:
            request.arguments = {**request.arguments, **request.ask(**tool.asks_first)}
        if not as_task:
            return tool.act(request)
        task = Task(tool.act, request.arguments)
        self.tasks[task.id] = task
        raise Answer(result={"resultType": "task", **task_view(task.id, "working", task.created, modern=True)})

    def _task(self, request):
        if not declares_tasks(request):
            raise _needs_tasks()
        if not (task := self.tasks.get(request.params.get("taskId"))):
            raise RpcError(-32602, "No such task")
        return task

    def on_tasks_get(self, request):
        return self._task(request).view()

    def on_tasks_update(self, request):
        self._task(request).replies.update(request.params.get("inputResponses", {}))
        return {}

    def on_tasks_cancel(self, request):
        self._task(request).cancel()
        return {}

    def on_resources_read(self, request):
        uri = request.params["uri"]
        if match := re.fullmatch("test://template/([^/]+)/data", uri):
            content = {"mimeType": "application/json", "text": json.dumps({"id": match[1]})}
        elif not (content := RESOURCES.get(uri)):
            raise no_such_resource(request)
        return {"contents": [{"uri": uri, **content}]}

    def on_prompts_get(self, request):
        if request.params.get("name") not in PROMPTS:
            raise RpcError(-32602, f"Unknown prompt: {request.params.get('name')}")
        contents = PROMPTS[request.params["name"]][1](request)
        return {"messages": [{"role": "user", "content": content} for content in contents]}

    def on_completion_complete(self, request):
        return {"completion": {"values": [request.params["argument"]["value"] + "cel"], "hasMore": False}}


if __name__ == "__main__":
    options = transports.arguments(__doc__).parse_args()
    transports.run(Upstream(options.era), options)
