"""What the tests of undoing share."""

import sys
from contextlib import contextmanager
from pathlib import Path

REFERENCE_NAME = "secure-filesystem-server"
RESTORES = {
    "capture": {"tool": "read_text_file", "arguments": {"path": "$.arguments.path"}, "value": "$.text"},
    "compensate": {"tool": "write_file", "arguments": {"path": "$.arguments.path", "content": "$.before"}},
}


def entry(command, **more):
    return {"command": str(command[0]), "args": [*map(str, command[1:])], **more}


def notebook(proxy, name="notebook", **more):
    script = Path(__file__).with_name("notebook.py")
    return entry([sys.executable, "-S", script, "--ledger", proxy.ledger.path, "--name", name], **more)


@contextmanager
def switched_on(proxy, switch):
    (proxy.root / switch).touch()
    yield
    (proxy.root / switch).unlink()


def rows(report):
    return {each["id"]: each for each in report["calls"]}


def outcomes(report, ids):
    """The status of each of these calls."""
    return [rows(report)[each]["status"] for each in ids]
