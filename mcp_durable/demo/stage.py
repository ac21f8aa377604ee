"""Where the demo plays: a folder and a catalog of its own, the processes that it starts, and their end."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.demo import bank
from mcp_durable.demo.agent import Agent, DemoFailed
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import local_caller
from mcp_durable.engine.operations import Operations
from mcp_durable.journal import CallFilter, Journal
from mcp_durable.platform import detaching, programs
from mcp_durable.platform.process_groups import is_running, kill
from mcp_durable.platform.tasks import owned_tasks

APPROVAL_ABOVE = 500
_BANK = [programs.PLAIN_PYTHON, "-I", "-S", bank.__file__]
_RULES = {
    "bank/charge": {
        "approval": {"when": {"path": "$.arguments.amount", "greater_than": APPROVAL_ABOVE}},
        "compensate": {"tool": "refund", "arguments": {"order": "$.arguments.order", "amount": "$.arguments.amount"}},
    },
    "bank/write_file": {
        "capture": {"tool": "read_file", "arguments": {"name": "$.arguments.name"}, "value": "$.output.text"},
        "compensate": {"tool": "write_file", "arguments": {"name": "$.arguments.name", "text": "$.before"}},
    },
    "bank/start_payroll": {
        "job": {
            "ref": "$.output.job_id",
            "poll": {"tool": "job_status", "arguments": {"job_id": "$.job"}},
            "done_if": {"path": "$.output.status", "equals": "done"},
            "every": "200ms",
            "timeout": "2m",
        }
    },
}
_POLL = 0.03
_TO_EXIT = 15.0


class Stage:
    def __init__(self, tasks: TaskGroup, operations: Operations, folder: Path) -> None:
        """`folder` is new, and is the workspace. So the demo is a principal of its own, with no earlier twins."""
        self._tasks = tasks
        self.operations = operations
        self.folder = folder
        self._own = local_caller(folder).envelope
        self._started: list[anyio.TaskHandle[asyncio.subprocess.Process]] = []
        self._agent: Agent | None = None
        self._connecting: anyio.TaskHandle[Agent | DemoFailed] | None = None
        settings = {"tools": _RULES, "desktop_notices": False}
        catalog = {"mcpServers": {"bank": {"command": _BANK[0], "args": _BANK[1:]}}, "durable": settings}
        (folder / "catalog.json").write_text(jsontext.dumps(catalog, indent=2), encoding="utf-8")
        (folder / bank.LEDGER).touch()
        # None of the user's tokens, catalogs or telemetry settings reach what the demo starts.
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(("MCP_DURABLE", "OTEL_"))}
        self._env |= {"MCP_DURABLE_HOME": str(operations.home), "MCP_DURABLE_CONFIG": str(folder / "catalog.json")}

    # Processes

    async def _start(self, *command: str, stderr: int = DEVNULL) -> asyncio.subprocess.Process:
        starting = asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=stderr, cwd=self.folder, env=self._env, **detaching.apart()
        )
        self._started.append(self._tasks.create_task(starting))  # so that Ctrl-C cannot lose track of a process
        return await self._started[-1]

    async def direct_agent(self) -> Agent:
        agent = Agent(await self._start(*_BANK), "")
        await agent.greet()
        return agent

    async def agent(self) -> Agent:
        """Connected through the proxy: the same one, unless it was killed."""
        if self._agent is None or self._agent.process.returncode is not None:
            self._connecting = self._tasks.start_soon(self._connect)
            outcome = await self._connecting
            if isinstance(outcome, DemoFailed):
                raise outcome
            self._agent = outcome
        return self._agent

    async def _connect(self) -> Agent | DemoFailed:
        """Never cut short: until its bank has started, nothing tells us which process the worker is."""
        agent = Agent(await self._start(sys.executable, "-P", "-m", "mcp_durable", "serve"), "bank__")
        try:
            await agent.greet()
        except DemoFailed as failure:
            return failure  # raised here, it would cancel the clearing up
        return agent

    async def command(self, *words: str) -> bytes:
        """Run `mcp-durable`, and return what it printed."""
        process = await self._start(sys.executable, "-P", "-m", "mcp_durable", *words, stderr=PIPE)
        output, errors = await process.communicate()
        if process.returncode:
            said = (errors or output).decode(errors="replace").strip()
            raise DemoFailed(f"`mcp-durable {words[0]}` exited with status {process.returncode}: {said}")
        return output

    # The bank

    def ledger(self, kind: str, **match: object) -> list[JsonObject]:
        return bank.entries(self.folder, kind, **match)

    async def until_ledger(self, kind: str, count: int = 1, **match: object) -> None:
        while len(self.ledger(kind, **match)) < count:
            await asyncio.sleep(_POLL)

    @contextmanager
    def slow_bank(self) -> Iterator[None]:
        (self.folder / bank.SLOW).touch()
        try:
            yield
        finally:
            (self.folder / bank.SLOW).unlink()

    def crash_bank_at_next_charge(self) -> None:
        (self.folder / bank.CRASH).touch()

    # The journal

    async def calls(self) -> list[JsonObject]:
        """The demo's own, newest first."""
        return await self.operations.queries.calls(CallFilter(within=self._own.path), 0)

    async def until_call(self, **match: object) -> JsonObject:
        while not (found := [each for each in await self.calls() if match.items() <= each.items()]):
            await asyncio.sleep(_POLL)
        return found[0]

    # The end

    async def _cancel_what_is_held(self) -> None:
        """After an interruption, a worker would stay for a job, and an approval would wait for days."""
        for record in await self.calls():
            if record["state"] == "held":
                with suppress(Refusal):  # it has ended meanwhile
                    await self.operations.cancel(record["id"], "the demo was interrupted")

    async def _detached(self) -> set[int]:
        """Each bank enters its pid in the ledger, and that of its worker. A worker that editors share is not ours."""
        pids = {pid for each in self.ledger("started") for pid in (each["pid"], each["parent"])} - {1, os.getpid()}
        return pids - {each["pid"] for each in await self.operations.queries.workers() if not self._has_alone(each)}

    def _has_alone(self, worker: JsonObject) -> bool:
        return all(each["cwd"] == str(self.folder) for each in worker["workspaces"])

    async def clear(self) -> None:
        if self._connecting:
            with anyio.move_on_after(_TO_EXIT):
                await self._connecting.wait()
        processes = [await starting for starting in self._started]
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_EXIT):
                # The latest first: a command that outlasted the agent's worker would start another.
                for process in reversed(processes):
                    assert process.stdin
                    process.stdin.close()
                    await (process.communicate() if process.stderr else process.wait())
                while any(map(is_running, await self._detached())):
                    await self._cancel_what_is_held()
                    await asyncio.sleep(_POLL)
                await self._cancel_what_is_held()
                return
        workers = [each["pid"] for each in await self.operations.queries.workers() if self._has_alone(each)]
        for pid in (*workers, *(process.pid for process in processes if process.returncode is None)):
            kill(pid)


@asynccontextmanager
async def staged(home: Path | None) -> AsyncIterator[Stage]:
    """With no home, a temporary one."""
    async with AsyncExitStack() as stack:
        if home is None:
            # On Windows, a virus scanner may still have one of its files open at the end.
            temporary = tempfile.TemporaryDirectory(prefix="mcp-durable-demo-", ignore_cleanup_errors=True)
            home = Path(stack.enter_context(temporary))
        journal = await Journal.open(home, Settings())
        stack.push_async_callback(journal.close)
        (home / "demo").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=home / "demo")).resolve()
        tasks = await stack.enter_async_context(owned_tasks())
        stage = Stage(tasks, Operations(journal, Settings(), home, os.environ, Actor.local_operator()), folder)
        stack.push_async_callback(stage.clear)
        yield stage
