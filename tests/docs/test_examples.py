"""What the manual tells people to write or type, works."""

import re
import shlex
from collections import Counter
from functools import cache
from pathlib import Path

import click
import pytest

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.cli import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(*languages):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    found = ((page, re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)) for page in PAGES)
    return [(page.name, block) for page, each in found for block in each]


CATALOGS = [(page, block) for page, block in blocks("json", "jsonc") if re.search(r'"(mcpServers|durable)"', block)]
COMMANDS = [
    (page, line.strip())
    for page, block in blocks("sh", "bash", "console")
    for line in re.findall(r"(?:^|[$(|] ?)mcp-durable ([^|>)#\n]*)", block.replace("\\\n", " "), re.MULTILINE)
]


def test_the_examples_are_found():
    assert len(CATALOGS) >= 10
    assert len(COMMANDS) >= 20


@pytest.mark.parametrize(("page", "block"), CATALOGS, ids=[page for page, _ in CATALOGS])
def test_a_catalog_loads(tmp_path, page, block):
    (file := tmp_path / "catalog.json").write_text(block)
    environ = dict.fromkeys(re.findall(r"\$\{(?:env:)?(\w+)", block), "c2VjcmV0LXZhbHVl" * 2)
    environ |= {name: "postgresql://user@db/journal" for name in environ if "URL" in name or "STORE" in name}
    catalog = load_catalog([file], home=tmp_path, workspace=tmp_path, environ={"HOME": str(tmp_path), **environ})
    assert [each for each in catalog.skipped if each.fault] == []


@pytest.mark.parametrize(("page", "line"), COMMANDS, ids=[f"{page}: {line}" for page, line in COMMANDS])
def test_a_command_line_is_understood(page, line):
    command, arguments = cli, shlex.split(line)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        command = command.get_command(click.Context(command), arguments.pop(0))
        assert command is not None
    command.make_parser(click.Context(command, **cli.context_settings)).parse_args(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def prose(page):
    """A page without its code blocks, in which `#` begins a comment."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


@cache
def anchors(page):
    """The anchors that GitHub gives a page's headings. It numbers those that repeat, from the second on."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    names = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {*names, *(f"{name}-{number}" for name, count in names.items() for number in range(1, count))}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#([^)\s]+)\)", prose(page))
    broken = [f"{file}#{anchor}" for file, anchor in links if anchor not in anchors(page.parent / (file or page.name))]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
