"""The options that every command takes, before or after its name."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcp_durable.platform import environments, homes

if TYPE_CHECKING:
    from mcp_durable.catalog.install.inventory import Inventory
    from mcp_durable.catalog.model import Catalog
    from mcp_durable.catalog.settings import Settings


@dataclass(frozen=True)
class Options:
    home: Path
    configs: tuple[Path, ...]
    json: bool
    token: str | None = None
    """An envelope token from the environment."""

    def catalog(self) -> "Catalog":
        from mcp_durable.catalog.loading import load_catalog

        return load_catalog(self.configs, home=self.home, workspace=Path.cwd())

    def inventory(self) -> "Inventory":
        """The catalog's servers. With no `--config`, also those that clients reach through this home."""
        from mcp_durable.catalog.install import inventory

        return inventory.take(self.configs, home=self.home, folder=Path.cwd(), environ=environments.current())

    def settings(self) -> "Settings":
        """For a command that needs only the journal. It warns of a file that does not load, and goes on."""
        from mcp_durable.catalog.loading import load_settings
        from mcp_durable.cli.output import warn
        from mcp_durable.core.plain import printable

        settings = load_settings(self.configs, home=self.home, workspace=Path.cwd())
        if settings.fault:
            warn(f"mcp-durable: the rules do not load, so no write is sent: {printable(settings.fault.message)}")
        return settings


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from mcp_durable.core.units import parse_duration

        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value and option.name == "config":
        context.meta["config"] = (*context.meta.get("config", ()), *value)
    elif value:
        context.meta[str(option.name)] = value


def shared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    option = functools.partial(click.option, callback=_remember, expose_value=False)
    for add in (
        option("--json", is_flag=True, help="Print JSON, failures included."),
        option(
            "--config",
            multiple=True,
            type=click.Path(),
            help="A catalog to read. Repeatable; later files win. [env: MCP_DURABLE_CONFIG]",
        ),
        option("--home", type=click.Path(), help="Where the journal lives. [env: MCP_DURABLE_HOME]"),
    ):
        function = add(function)
    return function


def given_options(context: click.Context) -> Options:
    given = context.meta
    return Options(
        home=Path(homes.home(given.get("home"), os.environ)),
        configs=tuple(map(Path, homes.configs(given.get("config", ()), os.environ))),
        json=bool(given.get("json")),
        token=os.environ.get("MCP_DURABLE_ENVELOPE"),
    )


def with_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to a command, which gets them as its first argument.

    The command may be a coroutine function. What it returns is its exit status.
    """

    @functools.wraps(function)
    def run(**arguments: Any) -> Any:
        status = function(given_options(click.get_current_context()), **arguments)
        if hasattr(status, "__await__"):
            from mcp_durable.platform import event_loops

            return event_loops.run(status)
        return status

    return shared_options(run)
