"""The generated pages are current and whole."""

import re
import runpy
from pathlib import Path

import pytest

from mcp_durable.cli import COMMANDS
from mcp_durable.core import meta
from mcp_durable.core.states import TRANSITIONS

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.fixture(scope="module")
def pages(generator):
    return {path.name: text for path, text in generator["pages"]().items()}


@pytest.mark.parametrize("name", ["clients.md", "reference.md", "states.md"])
def test_the_page_is_current(pages, name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == pages[name], "Run `python docs/generate.py`."


def test_the_reference_leaves_out_no_command_or_key(pages):
    page = pages["reference.md"]
    assert [name for name in COMMANDS if not re.search(rf"^### {name}\b", page, re.MULTILINE)] == []
    keys = [value for name, value in vars(meta).items() if name.isupper() and name not in ("PREFIX", "IN_REQUESTS")]
    assert [key for key in keys if f"| `{key}` |" not in page] == [], "Give it a docstring in core/meta.py."
    assert "| `twin_window` | duration | `1d` |" in page
    assert re.findall(r"^.*\| None \|$", page, re.MULTILINE) == [], "Give the field a docstring."


def test_the_variables_are_those_of_the_source(generator):
    source = "".join(path.read_text() for path in (ROOT / "mcp_durable").rglob("*.py"))
    used = set(re.findall(r'"(MCP_DURABLE_[A-Z_]+)', source)) - {"MCP_DURABLE_FOLDER"}  # a placeholder, never set
    assert used == {name.removesuffix("*") for name in generator["VARIABLES"]} - {"OTEL_"}


def test_the_routes_are_those_of_the_source(generator):
    source = (ROOT / "mcp_durable" / "gateway" / "http" / "app.py").read_text()
    assert set(re.findall(r'"(/[\w./-]*\w)/?"', source)) == set(generator["ROUTES"])


def test_the_states_page_has_every_transition_and_no_other(pages):
    rows = re.findall(r"^\| `(\w+)` \| (.*) \| `(\w+)` \|$", pages["states.md"], re.MULTILINE)
    shown = {(phase, kind, to) for phase, kinds, to in rows for kind in re.findall(r"\w+", kinds)}
    assert shown == {(phase, kind, to) for phase, row in TRANSITIONS.items() for kind, to in row.items()}
    assert "    running --> unknown: lost, doubted\n" in pages["states.md"]
