"""Outside tools, installed on first use under `.tools/` from the lists in `pins/`.

A tool that cannot be had skips the test, saying what to install; when CI is set it fails the test.
`python -m tests.support.tools [NAME ...]` installs them ahead of time.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

UV = shutil.which("uv", path=Path(sys.executable).parent)
PINS = Path(__file__).resolve().with_name("pins")
TOOLS = (PINS.parents[2] / ".tools").resolve()  # checkouts may share it through a link

# The terminal agents are large, so they have a lock file of their own: a new server does not fetch them again.
TEST_NODE_PINS = {"npm": PINS, "terminal-agents": PINS / "terminal-agents"}
# No test uses these peers, so only the benchmark installs them.
NODE_PINS = {**TEST_NODE_PINS, "npm-peers": PINS / "npm-peers"}
NODE_SCRIPTS = {
    "everything": "@modelcontextprotocol/server-everything/dist/index.js",
    "filesystem": "@modelcontextprotocol/server-filesystem/dist/index.js",
    "memory": "@modelcontextprotocol/server-memory/dist/index.js",
    "playwright": "@playwright/mcp/cli.js",
    "notion": "@notionhq/notion-mcp-server/bin/cli.mjs",
    "inspector": "@modelcontextprotocol/inspector/clients/launcher/build/index.js",
    "conformance": "@modelcontextprotocol/conformance/dist/index.js",
}
BENCHMARK_PEERS = ("peers", "mcp-proxy")
DEBIAN_PACKAGES = {"ip": "iproute2", "unshare": "util-linux", "nsenter": "util-linux", "promtool": "prometheus"}
DEBIAN_PACKAGES |= {
    "wine": "wine wine64",
    "wineserver": "wine wine64",
    "x86_64-w64-mingw32-ld": "binutils-mingw-w64-x86-64",
}
DEBIAN_PACKAGES |= dict.fromkeys(("initdb", "pg_ctl", "postgres", "psql"), "postgresql")


def python_env(name):
    """The bin directory of the environment pinned in `pins/NAME.txt`.

    "oracles" has litellm and google-genai; "servers" mcp-server-git and mcp-server-time; "agents"
    pydantic-ai-slim; "mlflow" MLflow; "peers" FastMCP; and "mcp-proxy" that, which needs an older SDK.
    The other frameworks are under their own names, and "langgraph-sqlite" adds a checkpointer to LangGraph.
    """
    pins, timed = PINS / f"{name}.txt", name in BENCHMARK_PEERS

    def install(target):
        python = target / "bin" / "python"
        run(UV, "venv", "--python", sys.executable, target)
        bytecode = "--compile-bytecode" if timed else "--no-compile-bytecode"
        run(UV, "pip", "install", "--python", python, "--no-deps", bytecode, "-r", pins)

    return installed(name, pins.read_bytes() + sys.version.encode(), install) / "bin"


@functools.cache
def node():
    """The `node` program, version 22 or newer."""
    if found := shutil.which("node"):
        version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        if int(version.lstrip("v").partition(".")[0] or 0) >= 22:
            return Path(found)

    def install(target):
        if not shutil.which("micromamba"):
            _missing("Install Node 22 or newer, or micromamba to fetch it.")
        run("micromamba", "create", "-y", "-p", target, "-c", "conda-forge", "nodejs=22")

    return installed("node", b"22", install) / "bin" / "node"


def node_modules(name="npm"):
    """The node_modules directory with the packages of one of `NODE_PINS`."""
    manifests = [NODE_PINS[name] / "package.json", NODE_PINS[name] / "package-lock.json"]
    path = f"{node().parent}{os.pathsep}{os.environ['PATH']}"

    def install(target):
        target.mkdir()
        for manifest in manifests:
            shutil.copy(manifest, target)
        env = {**os.environ, "PATH": path}
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=target, env=env)

    return installed(name, b"".join(file.read_bytes() for file in manifests), install) / "node_modules"


def node_server(name):
    """The command that runs one of `NODE_SCRIPTS`."""
    return [str(node()), str(node_modules() / NODE_SCRIPTS[name])]


def program(name):
    """A system program: spin, gcc, chromium, strace, tmux, unshare, ip, or PostgreSQL's initdb and pg_ctl."""
    # Debian keeps PostgreSQL's server programs off the PATH, and sbin off that of all but root.
    debian = [*sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), reverse=True), *Path("/usr/sbin").glob(name)]
    if found := shutil.which(name) or next(iter(debian), None):
        return Path(found)
    return _missing(f"Install {name} (on Debian: apt-get install {DEBIAN_PACKAGES.get(name, name)}).")


def installed(name, pins, install):
    """Install once for these pins, however many processes ask at the same moment."""
    target, stamp = TOOLS / name, TOOLS / f"{name}.stamp"
    digest = hashlib.sha256(pins + bytes(target)).hexdigest()
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / f"{name}.lock"):
        if not (target.exists() and stamp.exists() and stamp.read_text() == digest):
            print(f"Installing {target}", file=sys.stderr, flush=True)
            stamp.unlink(missing_ok=True)
            shutil.rmtree(target, ignore_errors=True)
            install(target)
            stamp.write_text(digest)
    return target


def run(*command, **options):
    words = [str(word) for word in command]
    try:
        subprocess.run(words, check=True, capture_output=True, text=True, **options)
    except FileNotFoundError:
        _missing(f"Install {words[0]}.")
    except subprocess.CalledProcessError as error:
        _missing(f"`{' '.join(words)}` failed:\n{error.stderr[-2000:]}")


def _missing(advice):
    if "pytest" not in sys.modules:
        raise SystemExit(advice)
    import pytest

    if os.environ.get("CI"):
        pytest.fail(advice, pytrace=False)
    pytest.skip(advice, allow_module_level=True)


def _install(name):
    try:
        node_modules(name) if name in NODE_PINS else python_env(name)
    except SystemExit as missing:
        print(f"{name}: {missing}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    for_tests = sorted(pins.stem for pins in PINS.glob("*.in") if pins.stem != "peers")
    names = sys.argv[1:] or [*TEST_NODE_PINS, *for_tests]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(max(pool.map(_install, names)))
