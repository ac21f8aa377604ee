"""Whenever a worker is killed, its successor finds exactly the lines that were not finished with."""

import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.wire import transcript as transcripts
from mcp_durable.wire.lines import LineReader
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.transcript import State, Transcript

LONGEST = 100_000


class Worker:
    """It finishes at once with each line that begins with `-`."""

    def __init__(self):
        self.held = None
        self.pipe, self.client = os.pipe()
        self.transcript = Transcript(State(), LONGEST, self.share)
        self.lines = LineReader(Limits(size=LONGEST), self.line, lambda _, head, __: self.line(head), keep_blank=True)

    def share(self, descriptor):
        if self.held is not None:
            os.close(self.held)
        self.held = os.dup(descriptor)

    def line(self, data):
        line = self.transcript.begin(data)
        if data.startswith(b"-"):
            self.transcript.finish(line)

    def read_into(self, buffer):
        return os.readv(self.pipe, [buffer])

    def take(self, data):
        os.write(self.client, data)
        self.lines.feed(self.transcript.read(self))

    def left(self):
        state = transcripts.recover(self.held)
        return [each.data for each in state.lines.values()], state.partial

    def close(self):
        self.transcript.close()
        for descriptor in (self.held, self.pipe, self.client):
            os.close(descriptor)


def unfinished(stream):
    *lines, partial = stream.split(b"\n")
    return [each for each in lines if each.strip() and not each.startswith(b"-")], partial


LINES = st.lists(
    st.tuples(st.sampled_from([b"-", b"-", b"+", b" "]), st.sampled_from([0, 1, 300, 70_000])), max_size=14
)


@given(LINES, st.sampled_from([7_001, 60_000]))
def test_after_any_read(lines, size):
    stream = b"".join(mark * length + b"\n" for mark, length in lines)
    with closing(Worker()) as worker:
        for start in range(0, len(stream), size):
            worker.take(stream[start : start + size])
            assert worker.left() == unfinished(stream[: start + size])


@pytest.mark.parametrize("written", [0, 5, 12, None])
def test_in_the_middle_of_a_read(monkeypatch, written):
    class Killed(BaseException):
        pass

    def die(descriptor, parts, at):
        os.pwrite(descriptor, b"".join(parts)[:written], at)
        raise Killed

    with closing(Worker()) as worker:
        worker.take(b"-one\n+tw")
        monkeypatch.setattr(os, "pwritev", die)
        with pytest.raises(Killed):
            worker.take(b"o\n+three\n+fo")
        assert worker.left() == ([b"+two", b"+three"], b"+fo")


def test_it_does_not_grow_with_what_is_finished_or_with_a_line_that_never_ends():
    with closing(Worker()) as worker:
        worker.take(b"+listen\n-")
        for _ in range(100):
            worker.take((b"x" * 99 + b"\n-") * 500)
        assert os.fstat(worker.held).st_size < 500_000
        for _ in range(100):
            worker.take(b"x" * 50_000)
        assert os.fstat(worker.held).st_size < 500_000 + 2 * LONGEST
        lines, partial = worker.left()
        assert (lines, partial[-1:]) == ([b"+listen"], b"\0")
