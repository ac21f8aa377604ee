"""The test's end of the programs in `programs/`: an agent that lives, dies and lives again from its checkpoint."""

import re
import uuid
from dataclasses import dataclass, field
from multiprocessing.connection import Client
from pathlib import Path

from tests.support import tools
from tests.support.proxy import COMMAND
from tests.support.waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 120
"""In seconds. The scenarios share a loaded machine."""


@dataclass(frozen=True)
class Framework:
    module: str
    pins: str
    program: str
    usual_checkpoint: str = "turns"

    def start(self, world):
        """Start its program, and return the address at which that takes orders."""
        python, address = tools.python_env(self.pins) / "python", f"\0{self.module}"
        environment = {"PYTHONPATH": ROOT, "OPENAI_AGENTS_DISABLE_TRACING": 1, "LANGSMITH_TRACING": "false"}
        program = Path(__file__).with_name("programs") / self.program
        process, log = world.spawn([python, program, self.module], environment)

        def listens():
            assert process.poll() is None, log.read_text()
            return f"@{self.module}\n" in Path("/proc/net/unix").read_text()

        eventually(listens, PATIENCE, log.read_text, 0.1)
        return address

    @property
    def example(self):
        blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL | re.M)
        (block,) = (each for each in blocks if f"mcp_durable.integrations.{self.module} " in each)
        return block


FRAMEWORKS = {
    each.module: each
    for each in (
        Framework("langgraph", "langgraph-sqlite", "graph_agent.py"),
        Framework("pydantic_ai", "agents", "pydantic_agent.py"),
        Framework("openai_agents", "openai-agents", "openai_agent.py", usual_checkpoint="results"),
        Framework("strands", "strands", "strands_agent.py"),
    )
}


@dataclass
class Outcome:
    """Of one life."""

    shown: list = field(default_factory=list)
    """For each turn of the model, the texts of the results that it had just been given."""
    sending: list = field(default_factory=list)
    """The model's id of each call that a tool began."""
    pauses: list | None = None
    """`None` unless the agent returned."""
    raised: str | None = None
    killed: tuple | None = None
    printed: str = ""


@dataclass
class Agent:
    """Its fields are the orders for each life, unless that life is given others."""

    address: str
    folder: str
    server: dict
    turns: list
    """For each turn of the model, the tools and arguments that it asks for together."""
    checkpoint: str | None
    """It is saved after the model's "turns" too, only after "results", only with the "prompt", or never."""
    run: str | None = field(default_factory=lambda: f"run {uuid.uuid4().hex[:8]} é")
    durable: bool = True
    attempt: str | None = None
    kill: tuple | None = None
    """A point and a turn: the model is "asked", a tool is "sending", or it has been "answered"."""
    forgets: bool = False
    """The history is trimmed to its first message before each turn."""
    shape: str | None = None
    """How the program builds its agent, where it knows several ways."""
    timeout: float | None = None
    reconnects: bool = False
    send_after: str | None = None
    """A gate that holds each call before it is sent."""
    example: str | None = None
    command: str = COMMAND

    def begin(self, **orders):
        """Start a life, and return at once."""
        channel = Client(self.address)
        channel.send({**vars(self), "resumes": False, **orders})
        return Life(channel)

    def prompt(self, **orders):
        return self.begin(**orders).end()

    def resume(self, **orders):
        return self.begin(resumes=True, **orders).end()


class Life:
    def __init__(self, channel):
        self._channel = channel
        self._outcome = Outcome()

    def wait_until_sending(self):
        while not self._outcome.sending:
            self._listen()

    def end(self, may_raise=False):
        outcome = self._outcome
        with self._channel:
            try:
                while outcome.pauses is None and outcome.raised is None:
                    self._listen()
            except (EOFError, ConnectionError):
                assert outcome.killed, f"The agent died by itself, after {outcome}"
        assert may_raise or not outcome.raised, outcome.raised
        return outcome

    def _listen(self):
        assert self._channel.poll(PATIENCE), f"The agent has gone quiet, after {self._outcome}"
        kind, value = self._channel.recv()
        if kind in ("shown", "sending"):
            getattr(self._outcome, kind).append(value)
        else:
            setattr(self._outcome, kind, value)
