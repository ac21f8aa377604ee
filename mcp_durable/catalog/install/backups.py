"""Copies of a client's file from before each change. They hold its secrets, so they live in the home.

An install also keeps the file as it left it. That pair is what lets `uninstall` restore the very bytes.
"""

import os
from dataclasses import replace
from pathlib import Path

from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.platform import files


class Backups:
    def __init__(self, home: Path, file: Path) -> None:
        self._file = file
        self._directory = home / "backups" / jsontext.digest(os.path.realpath(file))[:12]

    def installs(self) -> list[tuple[Document, Document]]:
        """The file before and after each install that has not been undone, oldest first."""
        pairs = []
        for after in sorted(self._directory.glob("*.installed")):
            try:
                pairs.append((documents.read(after.with_suffix(".bak")), documents.read(after)))
            except ConfigError:
                continue  # a lost copy costs only the layout: wrappers can be undone without it
        return pairs

    def replace(self, before: Document, after: Document, *, installing: bool) -> Path:
        """Write the file, and return its backup."""
        old, new = before.encoded(before.text), after.encoded(after.text)
        numbers = (each.name.partition("-")[0] for each in self._directory.glob("*.bak"))
        number = max((int(each) for each in numbers if each.isdigit()), default=0) + 1
        backup = self._directory / f"{number:04}-{self._file.name[:100]}.bak"
        files.write_atomically(backup, old)
        if installing:
            files.write_atomically(backup.with_suffix(".installed"), new)
        try:
            if documents.read_bytes(self._file) != old:
                raise Refusal(f"{self._file} changed just now, so it was left alone. Close the client and try again.")
            documents.write(replace(after, path=self._file))
        except BaseException:
            backup.with_suffix(".installed").unlink(missing_ok=True)
            raise
        if not installing:
            for done in self._directory.glob("*.installed"):
                done.unlink()
        return backup
