"""Child processes: how they start, misbehave and end."""

import asyncio
import os
import signal
import stat
import sys
import time

import psutil
import pytest

from mcp_durable.core.errors import DurableError
from mcp_durable.upstream import connection, logfile, stdio
from mcp_durable.upstream.contract import AnswerLost, ClientIdentity, NotTaken
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import Limits
from tests.upstream.kit import MODERN, Ear, alive, call, outcome, until

pytestmark = pytest.mark.anyio

STUBBORN = """signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)"""
PIDS = 'send(id=id, result={"pids": [os.getpid(), child.pid]})'


async def pids_of(upstream):
    return (await upstream.ask("pids", {}))["result"]["pids"]


@pytest.mark.parametrize("inherit", [False, True])
async def test_the_environment_holds_no_token_of_ours(world, monkeypatch, inherit):
    monkeypatch.setenv("MCP_DURABLE_ENVELOPE", "token")
    monkeypatch.setenv("OTHER", "1")
    await world.ready(world.bank(env={"OWN": "2", "MCP_DURABLE_ENVELOPE": "too"}, inherit_env=inherit), ancestry="abc")
    [started] = world.ledger.entries("started", env={"OWN": "2", "MCP_DURABLE_ANCESTORS": "abc"})
    assert "MCP_DURABLE_ENVELOPE" not in started["env"]
    assert ("OTHER" in started["env"]) is inherit
    assert started["cwd"] == str(world.proxy.workspace)


async def test_the_handshake_declares_the_clients_capabilities_less_tasks(world):
    extensions = {revisions.TASKS_EXTENSION: {}, "x/ui": {}}
    await world.ready(world.bank(), ClientIdentity(capabilities={"roots": {}, "tasks": {}, "extensions": extensions}))
    params = world.ledger.entries("initialize")[0]["params"]
    assert params["capabilities"] == {"roots": {}, "extensions": {"x/ui": {}}}
    assert params["clientInfo"] == revisions.IDENTITY


@pytest.mark.parametrize("on_probe", ["pass", "sys.exit(1)", 'send(id=None, error={"code": -32600})'])
async def test_a_legacy_server_that_mishandles_the_probe_is_reached(world, on_probe):
    upstream = await world.ready(world.script(on_probe), MODERN)
    assert (upstream.peer.revision, upstream.generation, upstream.take_restart_notice()) == ("2025-11-25", 1, None)


async def test_a_slow_server_of_both_eras_is_spoken_to_in_the_clients(world):
    upstream = await world.ready(world.bank("--era", "both", "--start-delay", "1.1"), MODERN)
    assert upstream.peer.modern
    assert "result" in await outcome(call(upstream, "balance"))


async def test_a_fixed_era_is_not_probed(world):
    assert (await world.ready(world.bank("--era", "both", era="modern"))).peer.modern
    assert not world.ledger.entries("initialize")
    with pytest.raises(NotTaken, match="refused initialize"):
        await world.ready(world.bank("--era", "modern", era="legacy"))


async def test_a_failure_to_start_says_why(world):
    with pytest.raises(NotTaken, match="the command no-such-program was not found"):
        await world.ready(world.entry("no-such-program"), MODERN)
    with pytest.raises(NotTaken, match=r"working directory .*nowhere does not exist"):
        await world.ready(world.bank(cwd="nowhere"))
    crash = 'os.write(2, b"bad key hun"); time.sleep(0.05); os.write(2, b"ter2\\x1b[31m"); sys.exit(3)'
    copied = []
    with pytest.raises(NotTaken, match=r"status 3. Its log is .*logs/bank.log") as failure:
        await world.ready(world.script(before=crash, secrets=("hunter2",)), copy_stderr=copied.append)
    assert "status 3. Its last output: bad key ***\\u001b" in failure.value.for_operator
    log = world.proxy.home / "logs" / "bank.log"
    assert log.read_bytes().startswith(b"bad key ***")
    assert copied[0].startswith(b"bad key ***")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (log, log.parent)] == [0o600, 0o700]


async def test_a_mute_server_is_killed(world):
    with pytest.raises(NotTaken, match="did not answer the handshake within 1s"):
        await world.ready(world.bank("--mute", startup_timeout=1))
    first = (await world.logged("started"))[0]["pid"]
    await until(lambda: not alive(first))


async def test_a_start_that_times_out_says_why_though_the_loop_was_stalled(world):
    asyncio.get_running_loop().call_soon(time.sleep, 0.3)
    with pytest.raises(NotTaken, match="did not answer the handshake within 100ms"):
        await world.ready(world.bank("--mute", startup_timeout=0.1))


async def test_a_server_that_was_down_is_announced_when_it_comes_up(world):
    entry = world.script(before='os.path.exists("mended") or sys.exit(1)')
    upstream = world.pool().get(entry, principal="p")
    with pytest.raises(NotTaken):
        await upstream.ready()
    assert "status 1" in (await outcome(call(upstream, "any"))).message
    (world.proxy.workspace / "mended").touch()
    await until(lambda: upstream.up)
    assert (upstream.problem, upstream.take_restart_notice(), len(world.ear.notices)) == (None, None, 1)


async def test_noise_is_logged_and_the_log_is_bounded(world):
    upstream = await world.ready(world.bank("--noise"))
    assert "result" in await outcome(call(upstream, "balance"))
    assert b"[stdout] Listening on stdio..." in logfile.log_path(world.proxy.home, "bank").read_bytes()
    await world.ready(world.script(before='sys.stderr.write(("x" * 999 + "\\n") * 5000)', name="../loud"))
    sizes = [path.stat().st_size for path in (world.proxy.home / "logs").glob("*loud*")]
    assert len(sizes) == 2
    assert max(sizes) < logfile.LOG_SIZE * 1.2


@pytest.mark.parametrize(
    "frame",
    [
        '{"jsonrpc": "2.0", "id": ID, "result": {"a": tru',
        '{"result": {"a": "' + "x" * 9000 + '"}, "jsonrpc": "2.0", "id": ID}',
        '{"result": {"a": "' + "x" * 9000 + '"}, "id": ID, "x": {"id": 1}}',
        '{"result": {"cut": {"short": 1, "id": 2}',
        '{"jsonrpc": "2.0", "id": ID, "result": ' + "[" * 300 + "]" * 300 + "}",
        '{"jsonrpc": "2.0", "id": ID}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
        'Working...{"jsonrpc": "2.0", "id": ID, "result": {}}',
    ],
    ids=["cut", "id-last", "id-hidden", "id-cut-off", "deep", "empty", "parse-error", "glued"],
)
async def test_an_unreadable_answer_is_lost_and_spares_its_neighbour(world, monkeypatch, frame):
    monkeypatch.setattr(connection, "_WAIT_FOR_BETTER", 0.05)
    handle = """
        if method == "good": held.append(id)
        else: write(params["frame"].replace("ID", str(id)) + "\\n"); send(id=held[0], result={})
    """
    upstream = await world.ready(world.script(handle), limits=Limits(size=5000))
    good, bad = upstream.send("good", {}), upstream.send("bad", {"frame": frame})
    assert isinstance(await outcome(bad), AnswerLost)
    assert await outcome(good) == {"result": {}}


async def test_an_error_with_no_id_ends_only_a_request_that_gets_nothing_else(world, monkeypatch):
    monkeypatch.setattr(connection, "_WAIT_FOR_BETTER", 0.05)
    handle = """
        if method == "slow": held.append(id)
        elif method == "release": send(id=held.pop(), result={}); send(id=id, result={})
        elif method == "good": send(id=id, result={})
        else: send(id=None, error={"code": -32603, "message": "Out of paper"})
    """
    upstream = await world.ready(world.script(handle))
    slow = upstream.send("slow", {})
    upstream.notify("notifications/unknown")  # what the server says to this is about no request
    await upstream.ask("good", {})
    bad = upstream.send("bad", {})
    await upstream.ask("release", {})
    assert await outcome(slow) == {"result": {}}
    lost = await outcome(bad)
    assert (isinstance(lost, AnswerLost), lost.quote.sentence) == (True, "It said: Out of paper.")


async def test_a_question_is_withdrawn_however_its_number_is_written(world):
    handle = """
        if method == "question": send(id=params["id"], method="elicitation/create", params={})
        if method == "withdraw": send(method="notifications/cancelled", params={"requestId": params["id"]})
    """
    upstream = await world.ready(world.script(handle))
    for asked, withdrawn in ((1.0, 1), (2, 2.0), (3, "3"), ("4", 4)):
        upstream.notify("question", {"id": asked})
        await until(lambda: len(world.ear.questions) > world.ear.withdrawn)
        upstream.notify("withdraw", {"id": withdrawn})
        await until(lambda: len(world.ear.questions) == world.ear.withdrawn)


async def test_a_batch_is_taken_apart(world):
    batch = '[{"method": "notifications/tools/list_changed"}, {"jsonrpc": "2.0", "id": id, "result": {}}]'
    upstream = await world.ready(world.script(f'write(json.dumps({batch}) + "\\n")'))
    assert await upstream.ask("any", {}) == {"result": {}}
    assert world.ear.heard("tools/list_changed") == [{}]


async def test_an_answer_written_just_before_exit_counts(world):
    handle = 'write(json.dumps({"id": id, "result": {"a": "x" * 50000}})); os._exit(0)'
    assert "result" in await (await world.ready(world.script(handle))).ask("any", {})


async def test_only_what_the_server_may_have_read_is_lost(world):
    upstream = await world.ready(world.bank())
    taken = call(upstream, "charge", {"sleep": 60})
    pid = (await world.logged("effect"))[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    await until(lambda: all(psutil.Process(t.id).status() == "stopped" for t in psutil.Process(pid).threads()))
    in_pipe, queued, cancelled = (call(upstream, "charge", {"pad": "x" * 2**21}) for _ in range(3))
    cancelled.cancel("never mind")
    assert isinstance(cancelled.answer.exception(), NotTaken)
    os.kill(pid, signal.SIGKILL)
    assert "killed by SIGKILL" in (await outcome(taken)).message
    assert isinstance(await outcome(taken), AnswerLost)
    assert isinstance(await outcome(in_pipe), NotTaken if sys.platform == "linux" else AnswerLost)
    assert isinstance(await outcome(queued), NotTaken)


async def test_a_write_to_a_process_that_died_unnoticed_is_not_sent(world):
    upstream = await world.ready(world.script("send(id=id, result={'pids': os.getpid()})"))
    os.kill(pid := await pids_of(upstream), signal.SIGKILL)
    while alive(pid):  # with no await, so that the supervisor cannot know yet
        pass
    assert isinstance(await outcome(call(upstream, "charge")), NotTaken)
    await upstream.ready()
    assert upstream.generation == 2


async def test_questions_are_shared_out_and_withdrawn(world):
    handle = """
        if method == "question": send(id=params["id"], method="elicitation/create", params=params)
        if method == "withdraw": send(method="notifications/cancelled", params={"requestId": "q1"})
        if method == "exit": sys.exit()
    """
    upstream, ears = await world.ready(world.script(handle)), [Ear(), Ear(), Ear()]
    for ear, params in zip(ears, ({"taskId": "t"}, {}, {}), strict=True):
        upstream.send("tasks/result", params, listener=ear)
    upstream.notify("question", {"id": "q0", "_meta": {revisions.RELATED_TASK: {"taskId": "t"}}})
    for number in (1, 2, 3):
        upstream.notify("question", {"id": f"q{number}"})
    await until(lambda: world.ear.questions)
    everyone = (*ears, world.ear)
    assert [ear.questions[0][1]["id"] for ear in everyone] == ["q0", "q2", "q1", "q3"]
    upstream.notify("withdraw")
    await until(lambda: [ear.withdrawn for ear in everyone] == [0, 0, 1, 0])
    upstream.notify("exit")
    await until(lambda: [ear.withdrawn for ear in everyone] == [1, 1, 1, 1])


async def test_listings_that_loop_lack_or_fail(world):
    looping = 'send(id=id, result={"tools": [params.get("cursor", "first")], "nextCursor": "again", "x": 1})'
    upstream = await world.ready(world.script(looping))
    assert await upstream.list_all("tools") == {"tools": ["first", "again"], "x": 1}
    assert await upstream.list_all("prompts") == {"prompts": []}
    lacking = await world.ready(world.script('send(id=id, error={"code": -32601, "message": "?"})'))
    assert await lacking.list_all("tools") == {"tools": []}
    failing = await world.ready(world.script('send(id=id, error={"code": 1, "message": "Disk full"})'))
    with pytest.raises(DurableError, check=lambda error: "Disk full" in error.for_operator):
        await failing.list_all("tools")


async def test_grandchildren_die_with_the_leader(world):
    upstream = await world.ready(world.script(f'if method == "pids": {PIDS}\nelse: os._exit(1)', STUBBORN))
    pids = await pids_of(upstream)
    assert (await outcome(upstream.send("exit", {}))).stopped
    assert not any(map(alive, pids))


async def test_close_leaves_no_process_or_descriptor(world, monkeypatch):
    monkeypatch.setattr(stdio, "USUAL_GRACE", stdio.NO_GRACE)
    me, pool = psutil.Process(), world.pool()
    descriptors, children = me.num_fds(), set(me.children())
    upstream = pool.get(world.script(PIDS, STUBBORN, "time.sleep(600)"), principal="p")
    pool.prestart([world.bank()], "p")
    pids = await pids_of(upstream)
    await asyncio.gather(*(upstream.ask("pids", {}) for _ in range(1000)))
    await pool.close()
    assert not any(map(alive, pids))
    # What earlier tests left may go meanwhile.
    assert me.num_fds() <= descriptors
    assert set(me.children()) <= children
    with pytest.raises(NotTaken, match="was stopped"):
        await upstream.ready()


WORKER = """
import asyncio, pathlib, sys, types
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.upstream.pool import Pool
from mcp_durable.wire.messages import Limits
from mcp_durable.platform.tasks import owned_tasks
async def main():
    async with owned_tasks() as tasks:
        await serve(tasks)
async def serve(tasks):
    deaf = types.SimpleNamespace(changed=lambda: None)
    pool = Pool(tasks, home=pathlib.Path("h"), workspace=pathlib.Path(), limits=Limits(), listener_for=lambda _: deaf)
    for name in "ab":
        upstream = pool.get(ServerEntry(name, name, "stdio", tuple(sys.argv[1:])), principal="p")
        print(*(await upstream.ask("pids", {}))["result"]["pids"])
    print("heavy:", sorted({"httpx2", "mcp"} & set(sys.modules)), flush=True)
    await asyncio.sleep(600)
asyncio.run(main())
"""


async def test_every_group_dies_when_the_worker_is_killed(world):
    command = world.script(PIDS, STUBBORN, "time.sleep(600)").command
    worker, output = world.proxy.spawn([sys.executable, "-c", WORKER, *command])
    await until(lambda: "heavy" in output.read_text() or worker.poll() is not None)
    pids, _, heavy = output.read_text().partition("heavy: ")
    assert heavy == "[]\n"
    family = [each.pid for each in psutil.Process(worker.pid).children(recursive=True)]
    assert set(map(int, pids.split())) < set(family)
    os.killpg(worker.pid, signal.SIGKILL)
    await until(lambda: not any(map(alive, family)))
