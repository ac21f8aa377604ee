"""What only macOS would reach, by forcing its path or by handing over what it would say."""

import errno
import fcntl
import json
import os
import struct
import sys

import pytest

from mcp_durable.catalog.settings import Settings
from mcp_durable.journal import Journal
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite import wal
from mcp_durable.platform import files, volumes

F_FULLFSYNC = 51


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("refusal", "syncs"), [(None, ["full"] * 2), (errno.ENOTSUP, ["full", "plain"] * 2), (errno.EIO, ["full"])]
)
def test_on_macos_a_file_and_its_folder_are_synced_fully(tmp_path, monkeypatch, refusal, syncs):
    def control(descriptor, command):
        assert command == F_FULLFSYNC
        seen.append("full")
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    seen = []
    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr(os, "fsync", lambda _: seen.append("plain"))
        if refusal == errno.EIO:
            with pytest.raises(OSError, match="Input/output"):
                files.write_atomically(tmp_path / "key", b"secret")
        else:
            files.write_atomically(tmp_path / "key", b"secret")
    assert seen == syncs
    assert os.listdir(tmp_path) == ([] if refusal == errno.EIO else ["key"])


@pytest.mark.anyio
async def test_the_journal_asks_for_full_syncs_and_makes_up_for_apples_sqlite(tmp_path, monkeypatch):
    journal, synced = await Journal.open(tmp_path, Settings()), []
    try:
        assert await journal.write(lambda tx: tx.sql.rows("PRAGMA fullfsync")) == [(1,)]
        monkeypatch.setattr(wal, "syncs_too_little", lambda: True)
        monkeypatch.setattr(files, "sync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
        await journal.write(lambda tx: tx.set_fact("test/a", 1))
        await journal.write(lambda tx: tx.set_fact("test/b", 1), sync=True)
        assert synced == [(tmp_path / f"{sqlite_file.FILE_NAME}-wal").stat().st_ino]
    finally:
        await journal.close()


@pytest.mark.parametrize(("kind", "flags", "is_network"), [("apfs", 0x4909080, False), ("smbfs", 0x18, True)])
def test_a_volume_of_macos(kind, flags, is_network):
    found = struct.pack(
        "=IiQQQQQ8sIIII16s1024s1024s32x", *[1] * 7, b"", 501, 26, flags, 0, kind.encode(), b"/", b"disk"
    )
    assert volumes.from_statfs(found) == (kind, is_network)


def test_documents_count_as_synced_once_icloud_has_taken_them(tmp_path):
    home = tmp_path / "Documents" / "durable"
    home.mkdir(parents=True)
    assert volumes.synced_folder(home) is None
    (icloud := tmp_path / "Library/Mobile Documents/com~apple~CloudDocs").mkdir(parents=True)
    (icloud / "Documents").symlink_to(home.parent)
    assert volumes.synced_folder(home) == home.parent
    assert volumes.synced_folder(tmp_path / "Library/CloudStorage/Box-Box/durable") is not None


def test_json_is_the_same_data_in_an_encoding_that_lacks_its_characters(proxy):
    missing = proxy.home / "été 日本 🙂.zip"
    printed = proxy.run("--json", "restore", missing, env={"PYTHONIOENCODING": "latin-1"}).stdout
    assert printed.isascii()
    assert str(missing) in json.loads(printed)["error"]["message"]
