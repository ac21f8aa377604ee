"""A small disk of its own for a `Proxy`'s home, which a test can really fill."""

import contextlib
import json
import subprocess
from pathlib import Path

from tests.support import tools
from tests.support.client import StdioClient
from tests.support.proxy import COMMAND, eventually


class SmallDisk:
    """It is mounted in a namespace, so commands and clients must be started through this."""

    def __init__(self, proxy, megabytes):
        self._proxy = proxy
        proxy.configure()
        proxy.home.mkdir()
        mount = f'mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs "$0" && echo mounted && exec sleep 600'
        self._keeper, log = proxy.spawn([tools.program("unshare"), "-Urm", "sh", "-c", mount, proxy.home])
        eventually(lambda: "mounted" in log.read_text(), message=log.read_text)
        enter = ["-U", "-m", "--preserve-credentials", f"--target={self._keeper.pid}", f"--wd={proxy.workspace}"]
        self._command = [str(tools.program("nsenter")), *enter, COMMAND]
        self.home = Path(f"/proc/{self._keeper.pid}/root{proxy.home}")

    def fill(self):
        with contextlib.suppress(OSError), (self.home / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    def free(self):
        (self.home / "filler").unlink()

    def connect(self):
        self._proxy.clients.append(client := StdioClient([*self._command, "serve"], env=self._proxy.env))
        return client

    def stop(self):
        for client in self._proxy.clients:
            client.close()
        eventually(lambda: [each.pid for each in self._proxy.processes()] == [self._keeper.pid])

    def cli(self, *args):
        done = subprocess.run([*self._command, "--json", *args], env=self._proxy.env, capture_output=True, timeout=60)
        assert done.returncode == 0, done
        return json.loads(done.stdout)
