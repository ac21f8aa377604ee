"""The tables of clients for users, made from the rows that the tests assert. They need none of the outside tools."""

from tests.clients import agents, frameworks, replayed

CLIENTS = [*agents.DRIVERS, *frameworks.DRIVERS, *replayed.DRIVERS]

# For each scenario, its title and what is played.
SECTIONS = {
    "timeout_while_running": (
        "A timeout, and a retry while the write runs",
        "A write outlasts the client's limit, and the model calls again until it has the answer.",
    ),
    "timeout_after_the_end": (
        "A timeout, and a retry after the write has ended",
        "A write outlasts the client's limit and then ends unseen, before the model calls again.",
    ),
    "kill": (
        "A kill, and a retry",
        "The client is killed during a write and started again, and its model makes the same call.",
    ),
    "worker_ends": (
        "The worker is stopped, and killed",
        "The model makes three writes. `mcp-durable stop` is run after the first, and the next worker is killed during "
        "the second. A direct connection has no worker, and only makes the writes.",
    ),
    "repeats": (
        "Deliberate repeats",
        "The model makes the same write four times, each after it has the answer to the last.",
    ),
    "stop": (
        "Stop, and retries",
        "The user presses Stop or Esc during a write, and the model asks for it again until it has an answer, "
        "five times at most.",
    ),
    "stop_with_a_late_retry": (
        "A silent Stop, and a retry after the write has ended",
        "These clients send no cancel on Stop, and here the write ends before the model asks for it again.",
    ),
    "ctrl_c": (
        "Ctrl-C, and retries",
        "The process group of a headless run gets SIGINT during a write, and in the next run the model asks for it "
        "again, five times at most.",
    ),
    "slow_write": (
        "A slow write, then a read",
        "A write takes more than 5 s, and the model reads as soon as its client lets it go on.",
    ),
    "slow_write_interactive": (
        "A slow write, with the tasks extension",
        "The same slow write and read, in the interactive mode where the client declares that extension.",
    ),
    "approval": (
        "An approval",
        "A rule holds a write and the model is told so; an operator approves it, and the model calls again.",
    ),
    "approval_interactive": (
        "An approval, with the tasks extension",
        "The same approval, in the interactive mode where the client declares that extension.",
    ),
}


def sections():
    """Yield Markdown blocks: for each scenario a heading, a sentence and a table."""
    for scenario, (title, played) in SECTIONS.items():
        yield f"## {title}"
        yield played
        yield _outcomes_markdown(scenario)


def limits_markdown():
    """Each client's version, and the limit that it has in the timeout scenarios."""
    rows = [(_label(client), client.version or "", *_limit(client)) for client in CLIENTS]
    return _table(("Client", "Version", "Limit in the test", "Set by"), rows)


def _outcomes_markdown(scenario):
    """Clients that come out alike share a line."""
    alike = {}
    for client in CLIENTS:
        if cells := client.expected.get(scenario):
            alike.setdefault(cells, []).append(_label(client))
    # Some names have a comma in them.
    rows = [("; ".join(labels), *cells) for cells, labels in alike.items()]
    return _table(("Clients", "Direct", "Through mcp-durable"), rows)


def _limit(client):
    if not client.shortened_by:
        return "None", ""
    return f"{client.limit:g} s", client.shortened_by


def _label(client):
    return client.name if client.real else f"{client.name} (replayed)"


def _table(headings, rows):
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([first, "|---" * len(headings) + "|", *rest])
