import sys

import psutil

from tests.support.client import StdioClient
from tests.support.proxy import COMMAND, eventually

CHARGE = {"ref": "a", "amount": 5}


def wrapped(proxy, *flags, name="bank", **options):
    """A client of one wrapped bank, as `install` leaves it."""
    return proxy.connect(args=["--name", name, "--", *proxy.bank_command(*flags)], **options)


def launched_by(proxy, *prefix):
    """The same behind a command such as `unshare`."""
    proxy.configure({})
    command = [*prefix, COMMAND, "serve", "--", *proxy.bank_command()]
    proxy.clients.append(client := StdioClient(command, env=proxy.env, cwd=proxy.workspace))
    return client


def worker_processes(proxy):
    """Without `status`, which would recover a dead worker's calls before its successor could."""
    return [each for each in proxy.processes() if _is_worker(each)]


def _is_worker(process):
    try:
        return process.cmdline()[:4] == [sys.executable, "-P", "-m", "mcp_durable.worker"]
    except psutil.Error:
        return False


def kill_worker(proxy):
    (worker,) = eventually(lambda: worker_processes(proxy))
    worker.kill()
    eventually(lambda: worker not in worker_processes(proxy))


def text_of(result):
    return result["content"][0]["text"]
