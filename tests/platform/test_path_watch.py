"""Noticing each way in which a path comes to lead to something else."""

import asyncio
import errno
import os
from contextlib import closing

import pytest

from mcp_durable.platform.path_watch import PathWatch
from mcp_durable.platform.posix import inotify
from tests.journal.kit import Ear

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def relink(link, target):
    (draft := link.with_name("draft")).symlink_to(target)
    draft.replace(link)


def replace_whole(path):
    (draft := path.with_name("draft")).write_text("new")
    draft.replace(path)


async def test_each_way_to_change_a_file_is_noticed_and_its_neighbours_are_not(tmp_path):
    first, second, link = tmp_path / "first" / "inner", tmp_path / "second", tmp_path / "link"
    second.mkdir()
    (second / "catalog").symlink_to("../target")
    link.symlink_to(first)
    with closing(PathWatch([str(link / "catalog")], ear := Ear())):
        for change in [
            lambda: first.mkdir(parents=True),
            lambda: (first / "catalog").write_text("made"),
            lambda: (first / "catalog").write_text("written in place"),
            lambda: replace_whole(first / "catalog"),
            lambda: (first / "catalog").chmod(0o400),
            lambda: first.parent.rename(tmp_path / "moved"),
            lambda: relink(link, "second"),
            lambda: (tmp_path / "target").write_text("behind two links"),
            lambda: replace_whole(tmp_path / "target"),
        ]:
            change()
            assert await ear.hears()
        (second / "neighbour").write_text("busy")
        (tmp_path / "neighbour").write_text("busy")
        assert not await ear.hears(0.7)
        (tmp_path / "target").unlink()
        assert await ear.hears()
    assert asyncio.get_running_loop() not in inotify._instances


async def test_where_nothing_can_be_watched_it_reports_from_time_to_time(tmp_path, monkeypatch):
    def refuse():
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(inotify, "_libc", refuse)
    with closing(PathWatch([str(tmp_path / "catalog")], ear := Ear())):
        assert await ear.hears()
        assert await ear.hears()
