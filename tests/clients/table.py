"""The table of clients for users, made from the rows that the tests assert. It needs none of the outside tools."""

from tests.clients import agents, frameworks, replayed

CLIENTS = [*agents.DRIVERS, *frameworks.DRIVERS, *replayed.DRIVERS]

TITLES = {
    "timeout_while_running": "A timeout, and a retry while the write runs",
    "timeout_after_the_end": "A timeout, and a retry after the write has ended",
    "kill": "A kill, and a retry",
    "repeats": "The same write four times, on purpose",
    "stop": "Stop or Esc, and retries",
    "stop_with_a_late_retry": "Stop or Esc, and a retry after the write has ended",
    "ctrl_c": "Ctrl-C (SIGINT) in a headless run, and retries",
    "slow_write": "A slow write, then a read",
    "slow_write_interactive": "A slow write, then a read (interactive)",
    "approval": "A write that needs approval",
    "approval_interactive": "A write that needs approval (interactive)",
}


def markdown(clients=CLIENTS):
    """One table: for each client, a line for each scenario that it plays."""
    lines = [_line("Client", "What happens", "Direct", "Through mcp-durable"), "|---|---|---|---|"]
    for client in clients:
        label = _label(client)
        for name in sorted(client.expected, key=list(TITLES).index):
            lines.append(_line(label, TITLES[name], *client.expected[name]))
            label = ""
    return "\n".join(lines)


def limits_markdown(clients=CLIENTS):
    """The limit that each client has in the timeout scenarios, and how it gets it."""
    lines = [_line("Client", "Limit in the test", "Set by"), "|---|---|---|"]
    lines += [_line(_label(each), f"{each.limit:g} s", each.shortened_by) for each in clients if each.shortened_by]
    return "\n".join(lines)


def _label(client):
    label = f"**{client.name}** {client.version or ''}".strip()
    return label if client.real else f"{label} (replayed)"


def _line(*cells):
    return f"| {' | '.join(cells)} |"
