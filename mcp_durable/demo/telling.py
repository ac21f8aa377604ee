"""A scene as it is told: its lines, and the figures behind them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.demo.agent import DemoFailed
from mcp_durable.platform import shells


class Line(NamedTuple):
    kind: Literal["title", "story", "command", "harm", "finding", "drawing"]
    text: str
    source: str = ""
    """Where a finding was read."""


@dataclass
class Scene:
    name: str
    title: str
    on_line: Callable[[Line], None]
    lines: list[Line] = field(default_factory=list)
    figures: JsonObject = field(default_factory=dict)

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self.on_line(line)

    def tell(self, text: str) -> None:
        self.add(Line("story", text))

    def command(self, *words: str) -> None:
        self.add(Line("command", shells.command_line(["mcp-durable", *words])))

    def expect(self, figure: str, found: object, told: object) -> None:
        """Keep a figure, and end the demo if it is not the one that the story tells."""
        self.figures[figure] = found
        if found != told:
            raise DemoFailed(f"{figure.replace('_', ' ')} should be {told}, and is {found}")

    def found(self, source: str, text: str, *, harm: bool = False) -> None:
        self.add(Line("harm" if harm else "finding", text, source))

    def record(self) -> JsonObject:
        lines = [f"{line.source}: {line.text}" if line.source else line.text for line in self.lines]
        return {"name": self.name, "title": self.title, "figures": self.figures, "lines": lines}
