"""Reading a plain `serve` command line without click, which would double a launcher's memory and start-up time.

It takes only what is plainly right. Anything else, every mistake included, is left to the full command.
"""

import os
import time
from collections.abc import Mapping, Sequence

from mcp_durable.launcher.protocol import Launch
from mcp_durable.platform import homes

_ANYWHERE = ("--home", "--config")
_WITH_VALUE = (*_ANYWHERE, "--name", "--url", "--header", "--oauth", "--envelope", "--client-timeout")
_FLAGS = ("--sse", "--no-oauth", "--background")


def mistake_in(launch: Launch) -> str | None:
    if launch.url and launch.command:
        return "Give --url or a command, not both."
    is_for_url = launch.headers or launch.sse or launch.oauth or launch.no_oauth
    if (launch.name and not (launch.url or launch.command)) or (is_for_url and not launch.url):
        return "--name goes with --url or a command; --header, --oauth and --sse go with --url."
    if launch.oauth and launch.no_oauth:
        return "Give --oauth or --no-oauth, not both."
    return None


def read(words: Sequence[str], environ: Mapping[str, str]) -> Launch | None:
    """`None` unless it is a `serve` on stdio with no mistake in it."""
    try:
        launch = _launch(*_split(words), environ)
    except (ValueError, OSError):
        return None
    return None if mistake_in(launch) or launch.client_timeout == 0 else launch


def _split(words: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The options' values, and the command after `--`."""
    options: dict[str, list[str]] = {}
    serving, rest = False, iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if name in (_WITH_VALUE if serving else _ANYWHERE):
            options.setdefault(name, []).append(value if equals else next(rest, ""))
        elif serving and word in _FLAGS:
            options[word] = [word]
        elif serving and word == "--":
            break
        elif not serving and word == "serve":
            serving = True
        else:
            raise ValueError(word)
    if not serving or not all(map(all, options.values())):
        raise ValueError("no serve, or an option with no value")
    return options, list(rest)


def _launch(options: dict[str, list[str]], command: list[str], environ: Mapping[str, str]) -> Launch:
    last = {name: values[-1] for name, values in options.items()}
    return Launch(
        home=homes.home(last.get("--home"), environ),
        configs=homes.configs(options.get("--config", ()), environ),
        folder=os.getcwd(),
        environ=dict(environ),
        started_at=time.time(),
        token=last.get("--envelope", environ.get("MCP_DURABLE_ENVELOPE")),
        name=last.get("--name"),
        command=command,
        url=last.get("--url"),
        headers=options.get("--header", []),
        sse="--sse" in options,
        oauth=options.get("--oauth", []),
        no_oauth="--no-oauth" in options,
        client_timeout=_seconds(last["--client-timeout"]) if "--client-timeout" in last else None,
        background="--background" in options,
    )


def _seconds(duration: str) -> float:
    from mcp_durable.core.units import parse_duration

    return parse_duration(duration)
