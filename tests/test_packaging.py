"""What users install: the wheel and a git URL, each in a clean environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import tools
from tests.support.client import StdioClient
from tests.support.proxy import call_id, free_port

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("mcp_durable", "receipts")

pytestmark = pytest.mark.timeout(400)


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what the build reads, as it is in the working tree."""
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def python(tmp_path):
    """The interpreter of an empty environment."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "clean")
    return tmp_path / "clean" / "bin" / "python"


def pins_of(file):
    """Those that this system gets."""
    pins = [each for each in map(Requirement, file.read_text().splitlines()) if _applies(each)]
    return {each.name: str(each.specifier).removeprefix("==") for each in pins}


def _applies(requirement):
    return requirement.marker is None or requirement.marker.evaluate()


def install(python, requirement, sdk=None):
    """The lock only chooses versions here: what is installed is what the package declares."""
    lock = (ROOT / "requirements.lock").read_text()
    (python.parent / "requirements.lock").write_text(re.sub(r"(?m)^mcp==\S+", sdk, lock) if sdk else lock)
    run(
        tools.UV,
        "pip",
        "install",
        "--python",
        python,
        "--constraint",
        "requirements.lock",
        requirement,
        cwd=python.parent,
    )
    return python.with_name("mcp-durable")


def assert_does_the_main_job(command, proxy):
    fresh_user = {name: value for name, value in proxy.env.items() if not name.startswith("MCP_DURABLE_")}
    assert json.loads(run(command, "demo", "--json", cwd=proxy.workspace, env=fresh_user))
    assert_serves(command, proxy)


def assert_serves(command, proxy):
    proxy.configure()
    place = {"cwd": proxy.workspace, "env": proxy.env}
    with StdioClient([command, "serve"], **place) as client:
        result = client.call("bank__charge", {"ref": "a", "amount": 5})
    assert result["structuredContent"] == {"ref": "a", "charged": 5}
    assert len(proxy.ledger.effects("charge")) == 1
    record = json.loads(run(command, "show", call_id(result), "--json", **place))
    assert (record["state"], record["effect"]) == ("completed", "applied")


def test_the_wheel_is_whole_and_does_the_main_job(source, python, proxy, tmp_path):
    wanted = {str(file.relative_to(source)) for file in source.glob("*/**/*") if file.is_file()}
    run(tools.UV, "build", "--wheel", "--python", python, "--out-dir", tmp_path / "dist", source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
    shutil.rmtree(source)
    assert_does_the_main_job(install(python, wheel), proxy)


def test_an_install_from_git_does_the_main_job(source, python, proxy):
    git = [
        tools.program("git"),
        "-C",
        source,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    ]
    for words in (["init"], ["add", "."], ["commit", "--message", "A copy"]):
        run(*git, *words, env={**proxy.env, "GIT_CONFIG_SYSTEM": os.devnull})
    command = install(python, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_does_the_main_job(command, proxy)


def test_beside_an_older_sdk_all_works_but_oauth_which_says_why(source, python, proxy):
    older = pins_of(tools.PINS / "langgraph.txt")["mcp"]
    command = install(python, source, f"mcp=={older}")
    assert_serves(command, proxy)

    login = [command, "login", "--url", f"http://127.0.0.1:{free_port()}/mcp", "--no-browser"]
    done = subprocess.run(login, capture_output=True, text=True, cwd=proxy.workspace, env=proxy.env)
    assert done.returncode == 2
    assert f"OAuth needs the package mcp 2.4.1 or newer, and this environment has {older}." in done.stderr


@pytest.mark.parametrize("framework", ["langgraph-sqlite", "agents", "openai-agents", "strands"])
def test_what_a_framework_installs_suits_us_too(framework):
    pinned = pins_of(tools.PINS / f"{framework}.txt")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    shared = [wanted for wanted in filter(_applies, map(Requirement, declared)) if wanted.name in pinned]
    assert "mcp" in [wanted.name for wanted in shared]
    assert [str(wanted) for wanted in shared if pinned[wanted.name] not in wanted.specifier] == []


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-dev.lock"])
def test_the_lock_covers_what_the_project_declares(lock):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [project["project"]["dependencies"]]
    if "dev" in lock:
        groups += [*project["project"]["optional-dependencies"].values(), project["dependency-groups"]["dev"]]
    pinned = pins_of(ROOT / lock)
    for wanted in filter(_applies, (Requirement(line) for group in groups for line in group)):
        version = pinned.get(canonicalize_name(wanted.name))
        assert version, f"{wanted} is not in {lock}. Run `python3 dev lock`."
        assert version in wanted.specifier, f"{lock} has {version} for {wanted}. Run `python3 dev lock`."


@pytest.mark.parametrize("system", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin"])
def test_windows_and_both_macs_need_no_compiler(system, tmp_path):
    wheels_alone = ["--only-binary", ":all:", "--python-platform", system, "--python-version", "3.11"]
    run(
        tools.UV,
        "pip",
        "install",
        "--dry-run",
        *wheels_alone,
        "--target",
        tmp_path,
        "-r",
        ROOT / "requirements-dev.lock",
    )
    # Without the lock pip takes the latest release that is allowed, whether or not that has a wheel.
    latest = run(tools.UV, "pip", "compile", "--no-header", "--no-annotate", *wheels_alone[2:], ROOT / "pyproject.toml")
    (tmp_path / "latest.txt").write_text(latest)
    run(tools.UV, "pip", "install", "--dry-run", *wheels_alone, "--target", tmp_path, "-r", tmp_path / "latest.txt")
