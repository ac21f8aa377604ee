"""Copies of a client's file from before each change. They hold its secrets, so they live in the home.

An install also keeps the file as it left it. That pair is what lets `uninstall` restore the very bytes.
"""

from pathlib import Path

from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.platform import files, paths


class Backups:
    def __init__(self, home: Path, file: Path) -> None:
        self._file = file
        # The copies are filed under the file's real path. Where the file is a link, its own name leads to them too,
        # so that they are still found once the link points at a new copy.
        self._alias = home / "backups" / f"{jsontext.digest(paths.key(file))[:12]}.alias"
        self._directory = home / "backups" / jsontext.digest(paths.real(file))[:12]
        if self._alias.exists() and not self._directory.exists():
            self._directory = self._alias.with_name(self._alias.read_text())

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
        numbers = (each.name.partition("-")[0] for each in self._directory.glob("*.bak"))
        number = max((int(each) for each in numbers if each.isdigit()), default=0) + 1
        backup = self._directory / f"{number:04}-{self._file.name[:100]}.bak"
        files.write_atomically(backup, before.raw)
        files.write_atomically(self._alias, self._directory.name.encode())
        if installing:
            files.write_atomically(backup.with_suffix(".installed"), after.raw)
        try:
            if documents.read_bytes(self._file) != before.raw:
                raise Refusal(f"{self._file} changed just now, so it was left alone. Close the client and try again.")
            documents.write(after)
        except BaseException:
            backup.with_suffix(".installed").unlink(missing_ok=True)
            raise
        if not installing:
            for done in self._directory.glob("*.installed"):
                done.unlink()
        return backup
