"""A real nginx on loopback, in front of some ports. It is one of its world's processes, and ends with them."""

import os
import re
from pathlib import Path

from tests.support import tools
from tests.support.proxy import HttpProxy, eventually, free_port

EXAMPLE = Path(__file__).parents[2] / "config" / "nginx.conf"

_STOCK = """
upstream replicas { server 127.0.0.1:8001; server 127.0.0.1:8002; server 127.0.0.1:8003; }
server { listen 127.0.0.1:8000; location / { proxy_pass http://replicas; proxy_set_header Host $http_host; } }
"""
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx(HttpProxy):
    """It runs the example in config/ with these three ports. With `stock`, it has nginx's defaults instead."""

    def __init__(self, proxy, ports, *, stock=False):
        own = free_port()
        folder = proxy.root / f"nginx-{own}"
        folder.mkdir()
        self._access_log = folder / "access.log"
        site = _STOCK if stock else EXAMPLE.read_text()
        site = re.sub(r"(?<=127\.0\.0\.1:)800(\d)", lambda found: str([own, *ports][int(found[1])]), site)
        (folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            {"" if os.geteuid() else "user root;"}
            pid {folder}/pid;
            events {{}}
            http {{
                log_format brief '$status $request_method $upstream_addr';
                access_log {self._access_log} brief;
                {" ".join(f"{each}_temp_path {folder}/{each};" for each in _TEMPORARY)}
                {site}
            }}
        """)
        process, log = proxy.spawn([tools.program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"])
        super().__init__(proxy, process, own, log)
        eventually(lambda: self.status("/healthz") == 200, message=log.read_text)

    def requests(self):
        """Those that have ended: the status, the method, and the port that answered."""
        lines = (line.split() for line in self._access_log.read_text().splitlines())
        return [(int(words[0]), words[1], words[-1].rpartition(":")[2]) for words in lines]
