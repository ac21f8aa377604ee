"""Measure mcp-durable beside a direct connection and other proxies, in one interleaved run.

Times are medians. Figures depend on the machine and its disk, so most targets are ratios.
"""

import argparse
import compileall
import dataclasses
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import psutil

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import contenders
from benchmarks.measures import MEASURES, Row, Run
from tests.clients.trial import isolated
from tests.support import tools

ROOT = Path(__file__).resolve().parents[1]


def machine(directory):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    mounts = [mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)]
    pins = "".join((tools.PINS / f"{name}.txt").read_text() for name in ("peers", "mcp-proxy"))
    npm_pins = json.loads((tools.NODE_PINS["npm-peers"] / "package.json").read_text())["dependencies"]
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "file system": max(mounts, key=lambda mount: len(mount.mountpoint)).fstype,
        "load at start": round(os.getloadavg()[0], 1),
        "python": platform.python_version(),
        "mcp-durable": metadata.version("mcp-durable"),
        **dict(re.findall(r"^(fastmcp|mcp-proxy)==(\S+)", pins, re.MULTILINE)),
        **{f"npm's {name}": version for name, version in npm_pins.items()},
    }


def describe(row):
    figures = ", ".join(f"{label} {_rounded(value)} {row.unit}" for label, value in row.figures.items())
    found = f"{row.value:.2f} times {row.against}" if row.against else f"{_rounded(row.value)} {row.unit}"
    target = f"at most {row.at_most:.2f}" if row.at_least is None else f"at least {row.at_least:.2f}"
    verdict = "met" if row.met else "MISSED"
    return f"{row.title}\n  {figures}\n  {found}; target {target}: {verdict}"


def _rounded(value):
    return f"{value:,.{0 if value >= 100 else 2}f}"


def rows_of(name, run):
    """One of the HTTP peers listens on every interface. So they all run, with their client, where only loopback is."""
    if name != "http" or contenders.has_only_loopback():
        return MEASURES[name](run)
    contenders.install_http_peers()
    command = isolated(sys.executable, __file__, "--json", "--only", name, *(["--quick"] if run.quick else []))
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return [Row(**{field.name: row[field.name] for field in dataclasses.fields(Row)}) for row in report["rows"]]


def main():
    parser = argparse.ArgumentParser(prog="python3 dev bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few samples: a check that it runs, not a result")
    parser.add_argument("--only", nargs="+", action="extend", choices=MEASURES, help="run these measures")
    parser.add_argument("--json", action="store_true", help="print one JSON document at the end")
    options = parser.parse_args()

    # The peers are installed with their bytecode compiled, so ours and our dependencies' is too.
    for code in (ROOT / "mcp_durable", ROOT / "receipts", sysconfig.get_path("purelib")):
        compileall.compile_dir(code, quiet=2)

    # Not in the system's temporary directory: that is often in memory, where a sync costs nothing.
    tools.TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tools.TOOLS, prefix="bench-") as directory:
        run = Run(Path(directory), options.quick)
        report = {"machine": machine(run.directory), "quick": run.quick, "rows": []}
        if not options.json:
            print("; ".join(f"{key}: {value}" for key, value in report["machine"].items()), end="\n\n")
        for name in options.only or MEASURES:
            for row in rows_of(name, run):
                verdict = {"value": row.value, "met": row.met}
                report["rows"].append({"measure": name, **dataclasses.asdict(row), **verdict})
                if not options.json:
                    print(describe(row), flush=True)
    if options.json:
        print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
