"""Variables. Each dialect's are rewritten into one syntax of ours, and only that one is expanded.

Ours is `${X}`, `${env:X}`, either with `:-default`, `${file:path}` and the editors' `${workspaceFolder}`
and `${userHome}`. `$${` is a literal `${`. A value is never expanded a second time.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mcp_durable.catalog.clients.dialect import Syntax
from mcp_durable.catalog.formats import documents, envfile
from mcp_durable.core.errors import ConfigError
from mcp_durable.platform import environments

PRINCIPAL = "${principal}"
"""In a header it stands for whoever calls, and so is left for each request to fill in."""

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][\w()]*)(?::-(.*))?", re.DOTALL)
_BARE = re.compile(r"\$\{[^{}]*\}|\$([A-Za-z_]\w*)")
_OPENCODE = re.compile(r"\$?\{((?:env|file):[^{}]*)\}|\$\{")
_SECRETS = re.compile(r"\$\{\{\s*(secrets|inputs)\.([^{}\s]+)\s*\}\}|\$\{")
_PLACES = ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename", "userHome", "pathSeparator", "/")
_EDITOR_ONLY = ("input:", "command:", "config:", "secret:", "secrets.", "user_config.", "workspaceFolder:")


class Unusable(Exception):
    """Why one entry cannot be used. The text holds no secret."""

    fault = True


class NotAServer(Unusable):
    """An entry for something that is built into its client. Nothing is wrong with it."""

    fault = False


@contextmanager
def _costs_only_the_entry() -> Iterator[None]:
    """A fault in a file that an entry names is no fault of the catalog."""
    try:
        yield
    except ConfigError as error:
        raise Unusable(error.message.removesuffix(".")) from None


def literal(text: str) -> str:
    return text.replace("${", "$${")


def _bare(found: re.Match[str], *, argument: bool) -> str:
    name = found[1]
    if name is None:
        return found[0]
    # Gemini leaves an unset `$X` alone, which a shell script or a password with a `$` in it relies on.
    return f"${{{name}}}" if name.isupper() and not argument else f"${{{name}:-${name}}}"


def _secret(found: re.Match[str]) -> str:
    """Continue looks for a secret in the environment too. Only it knows an input."""
    if not found[1]:
        return "$${"
    return f"${{{found[2]}}}" if found[1] == "secrets" and found[2].isidentifier() else f"${{input:{found[2]}}}"


def reference(name: str, syntax: Syntax) -> str | None:
    """How a dialect reads a variable, if it can."""
    spellings = {"none": None, "editor": "${env:%s}", "opencode": "{env:%s}", "secrets": "${{ secrets.%s }}"}
    spelling = spellings.get(syntax, "${%s:-}")
    return spelling and spelling % name


def translate(text: str, syntax: Syntax, *, argument: bool = False, childs: Collection[str] = ()) -> str:
    """From a dialect's syntax to ours. `childs` are variables that the server itself will expand."""
    if syntax == "none":
        return literal(text)
    if syntax == "opencode":
        return _OPENCODE.sub(lambda found: f"${{{found[1]}}}" if found[1] else "$${", text)
    if syntax == "secrets":
        return _SECRETS.sub(_secret, text)
    if syntax == "shell":
        text = _BARE.sub(lambda found: _bare(found, argument=argument), text)
    elif syntax == "braces" and not argument:  # nothing else in a small Gemini file may say that it is one
        text = re.sub(r"^(Bearer )?\$([A-Z_][A-Z\d_]*)$", r"\1${\2:-$\2}", text)

    def keep_for_child(found: re.Match[str]) -> str:
        inside = found[1] or ""
        unprefixed = _VARIABLE.fullmatch(inside) and not inside.startswith("env:") and inside not in _PLACES
        return "$" + found[0] if inside in childs or (syntax == "editor" and unprefixed) else found[0]

    return _REFERENCE.sub(keep_for_child, text) if argument else text


def references(text: str) -> list[str]:
    """What stands between the braces of each reference."""
    return [found[1] for found in _REFERENCE.finditer(text) if found[1]]


def around_principal(text: str) -> list[str]:
    cuts = [found.span() for found in _REFERENCE.finditer(text) if found[0] == PRINCIPAL]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def environment_names(text: str) -> dict[str, bool]:
    """The environment variables that this text reads, and whether each has a default."""
    found = (_VARIABLE.fullmatch(each) for each in references(text) if each not in _PLACES)
    return {each[1]: each[2] is not None for each in found if each}


def editor_held(text: str) -> str | None:
    return next((f"${{{each}}}" for each in references(text) if each.startswith(_EDITOR_ONLY)), None)


@dataclass
class Scope:
    """What references mean for one entry. It remembers the values that it gave out."""

    environ: Mapping[str, str]
    workspace: Path
    folder: Path
    """What `${workspaceFolder}` means: the workspace, or the project that holds the file."""
    beside: Path
    """The directory of the file that holds the entry."""
    read: Callable[[Path], bytes] = documents.read_bytes
    used: dict[str, str] = field(default_factory=dict)
    """Values by origin, such as `env:BANK_TOKEN`."""

    def __post_init__(self) -> None:
        self.environ = environments.merged(self.environ)

    @property
    def user_home(self) -> str:
        return environments.user_home(self.environ)

    def expand(self, text: str) -> str:
        return _REFERENCE.sub(self._value, text)

    def with_home(self, text: str) -> str:
        return self.user_home + text[1:] if text == "~" or text.startswith(("~/", "~\\")) else text

    def path(self, template: str, base: Path | None = None) -> Path:
        return Path(os.path.normpath((base or self.folder) / self.with_home(self.expand(template))))

    def text_of(self, path: Path) -> str:
        with _costs_only_the_entry():
            return documents.decode(path, self.read(path))[0]

    def variables_in(self, env_file: Path) -> dict[str, str]:
        with _costs_only_the_entry():
            return envfile.parse(env_file, self.text_of(env_file))

    def _value(self, found: re.Match[str]) -> str:
        inside = found[1]
        if inside is None:
            return "${"
        if inside in _PLACES:
            places = (str(self.folder), str(self.folder), self.folder.name, self.user_home, os.sep, os.sep)
            return places[_PLACES.index(inside)]
        if inside.startswith(_EDITOR_ONLY):
            raise Unusable(f"only the editor can resolve {found[0]}. Use ${{env:NAME}} in its place")
        if inside.startswith("file:"):
            self.used[inside] = self.text_of(self.path(inside[5:], self.beside)).strip()
            return self.used[inside]
        variable = _VARIABLE.fullmatch(inside)
        if variable is None:
            return found[0]  # a shell's own, such as ${1} or ${name%.txt}
        name, default = variable.groups()
        value = self.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise Unusable(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}")
        self.used[f"env:{name}"] = value
        return value
