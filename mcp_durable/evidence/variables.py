"""Reading the `OTEL_*` variables, which may have been set for some other program.

This knows how their values are written, and leaves what they mean to `telemetry`. A value that cannot be used is never
an error: it counts as unset, as the specification has it, and a note says so.
"""

import math
from collections.abc import Mapping
from urllib.parse import unquote


class Variables:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.notes: list[str] = []
        """What was not used, each said once. No note quotes a URL or a header's value."""

    def without(self, prefix: str) -> "Variables":
        """The others, with the same notes."""
        others = Variables({name: value for name, value in self.environ.items() if not name.startswith(prefix)})
        others.notes = self.notes
        return others

    def note(self, words: str) -> None:
        if words not in self.notes:
            self.notes.append(words)

    def text(self, name: str) -> str:
        return self.environ.get(name, "").strip()

    def is_true(self, name: str) -> bool:
        return self.text(name).lower() == "true"

    def choice(self, name: str, default: str, *others: str) -> str:
        chosen = self.text(name).lower() or default
        if chosen == default or chosen in others:
            return chosen
        known = ", ".join((default, *others))
        self.note(f"{name} is {chosen[:40]!r}, which is not supported, so {default} is used. It takes: {known}.")
        return default

    def number(self, name: str, default: float, least: float, most: float) -> float:
        text = self.text(name)
        try:
            number = float(text or default)
        except ValueError:
            number = math.nan
        if least <= number <= most:
            return number
        self.note(f"{name} is {text[:40]!r}, which is no number from {least} to {most}, so {default} is used.")
        return default

    def pairs(self, name: str) -> dict[str, str]:
        pairs = {}
        for each in filter(str.strip, self.text(name).split(",")):
            key, equals, value = each.partition("=")
            if key.strip() and equals:
                pairs[unquote(key).strip()] = unquote(value).strip()
            else:
                self.note(f"A part of {name} is not written as key=value, and is left out.")
        return pairs
