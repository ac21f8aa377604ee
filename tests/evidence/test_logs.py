"""The worker's log, from processes that share it."""

import json
import sys

from mcp_durable.evidence import logs

PROGRAM = """
import logging, pathlib, sys, types
from mcp_durable.evidence import logs

logs.configure(pathlib.Path(sys.argv[1]))
logs.current_stderr.set(sys.stderr.buffer.write)
logger = logging.getLogger("mcp_durable.engine")
"""


def run(proxy, code):
    return proxy.spawn([sys.executable, "-c", PROGRAM + code, proxy.home])


def test_lines_carry_the_call_and_its_trace_and_only_warnings_reach_stderr(proxy):
    code = """
logging.getLogger("httpx2").info("POST http://example.invalid/hush")
logger.info("named", extra={"call_id": "c_1", "trace_id": "t1"})
logs.current_call.set(types.SimpleNamespace(id="c_2", trace=types.SimpleNamespace(trace_id="t2")))
logger.warning("from an upstream: %s", "\\x1b[2J\\nforged")
"""
    process, output = run(proxy, code)
    assert process.wait(60) == 0
    path = proxy.home / "logs" / "worker.log"
    lines = [json.loads(line) for line in path.read_text().splitlines()]

    assert [(each["level"], each["call_id"], each["trace_id"]) for each in lines] == [
        ("info", "c_1", "t1"),
        ("warning", "c_2", "t2"),
    ]
    assert output.read_text() == "mcp-durable: from an upstream: \\u001b[2J\\u000aforged\n"
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0


def test_workers_that_write_at_once_keep_lines_whole_and_the_size_bounded(proxy):
    started = [run(proxy, "for n in range(1000): logger.info('x' * 4000)") for _ in range(3)]
    assert [process.wait(60) for process, _ in started] == [0, 0, 0]
    files = sorted((proxy.home / "logs").iterdir())

    assert [path.name for path in files] == ["worker.log", "worker.log.1"]
    assert logs.LOG_SIZE < files[1].stat().st_size < 2 * logs.LOG_SIZE
    assert {len(json.loads(line)["message"]) for path in files for line in path.read_text().splitlines()} == {4000}
