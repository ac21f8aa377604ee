"""The bank's own tasks, in both protocols. Their state is in the ledger, so they outlive a process.

`task_charge` runs as a task for a 2025 request with `params.task`, and for a modern request that
declares the extension; otherwise it is an ordinary call. The task works until its `gate` opens and
its `sleep` has passed, and fails with a JSON-RPC error after `gate.fail()`.
"""

import os
import time

from tests.support import protocol
from tests.support.bank_tools import charged, define, gate_status
from tests.support.protocol import RpcError

TASK_CHARGE = define("task_charge", "Charge an amount, as a task.", ref="string", amount="number")
TASK_CHARGE["execution"] = {"taskSupport": "optional"}
DECLINED = RpcError(-32000, "The charge was declined")


def task_view(task_id, status, created, modern):
    """The fields that every answer about a task has, under the names of that era."""
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created))
    timing = {"ttlMs": 3_600_000, "pollIntervalMs": 100} if modern else {"ttl": 3_600_000, "pollInterval": 100}
    return {"taskId": task_id, "status": status, "createdAt": stamp, "lastUpdatedAt": stamp, **timing}


def declares_tasks(request):
    return protocol.TASKS in request.capabilities.get("extensions", {})


class LedgerTasks:
    def wants_task(self, request):
        return declares_tasks(request) if request.modern else "task" in request.params

    def start_task(self, request):
        task_id = f"task-{os.urandom(6).hex()}"
        self.ledger.append("task", task=task_id, status="working", arguments=request.arguments)
        if request.arguments.get("effect_at") != "end":
            self.effect(request)
        view = task_view(task_id, "working", time.time(), request.modern)
        return {"resultType": "task", **view} if request.modern else {"task": view}

    def _advance(self, request, cancel=False):
        """Bring a task up to date, and return its view and its arguments."""
        task_id = request.params.get("taskId")
        with self.ledger.locked():
            if not (history := self.ledger.entries("task", task=task_id)):
                raise RpcError(-32602, f"No such task: {task_id}")
            created, arguments, status = history[0]["at"], history[0]["arguments"], history[-1]["status"]
            if status == "working":
                if time.time() >= created + arguments.get("sleep", 0):
                    ended = {"done": "completed", "failed": "failed"}
                    status = ended.get(gate_status(arguments.get("gate")), status)
                call = {"tool": "task_charge", "arguments": arguments}
                if status == "working" and cancel:
                    status = "cancelled"
                    self.ledger.append("cancelled", **call, task=task_id, reason="tasks/cancel")
                if status == "completed" and arguments.get("effect_at") == "end":
                    self.ledger.append("effect", **call)
                if status != "working":
                    self.ledger.append("task", task=task_id, status=status)
        return task_view(task_id, status, created, request.modern), arguments

    def on_tasks_get(self, request):
        view, arguments = self._advance(request)
        if request.modern and view["status"] == "completed":
            view["result"] = {"resultType": "complete", **charged(arguments)}
        elif request.modern and view["status"] == "failed":
            view["error"] = DECLINED.error
        return view

    def on_tasks_result(self, request):
        view, arguments = self._advance(request)
        while view["status"] == "working":
            request.sleep(0.05)
            view, arguments = self._advance(request)
        if view["status"] != "completed":
            raise DECLINED if view["status"] == "failed" else RpcError(-32602, "The task was cancelled")
        return {**charged(arguments), "_meta": {protocol.RELATED_TASK: {"taskId": view["taskId"]}}}

    def on_tasks_cancel(self, request):
        view, _ = self._advance(request, cancel=True)
        if request.modern:
            return {}
        if view["status"] != "cancelled":
            raise RpcError(-32602, f"The task is already {view['status']}")
        return view

    def on_tasks_update(self, request):
        self._advance(request)
        return {}
