"""What a stdio client has sent and has not had an answer to, kept where it outlives the worker.

A transcript is a file in memory, which the launcher holds and gives to the next worker. It knows lines and leaves
their meaning to the gateway. Its invariant: whenever the worker is killed, each byte that has left the client's pipe
is in it, unless its line is finished with. So the pipe is read straight into the file.

The file has a header, an inbox for the latest read, and a log: a `State`, and the changes since. When the log has
grown, a new file takes its place.
"""

import asyncio
import mmap
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from mcp_durable.core.errors import DurableError
from mcp_durable.platform import files
from mcp_durable.platform.pipes import ReadEnd

_FORMAT = 1
# Places in the header. The last has where the log ended when the inbox was filled.
_FORMAT_AT, _SPOILT_AT, _MID_FRAME_AT, _READ_AT = 0, 1, 2, 8
_INBOX = 16
_LOG = _INBOX + 64 * 1024  # what a pipe holds
_SLACK = 128 * 1024
_NUMBER = struct.Struct("<Q")


class Seat(Struct, array_like=True):
    """The call that a request stands for."""

    call_id: str
    is_own: bool
    """It is the request's own, if it was admitted at all. Otherwise the request was taken for its retry."""


class Line(Struct, array_like=True):
    number: int
    arrived: float
    """On the monotonic clock, which all processes share."""
    data: bytes
    seats: dict[str, Seat] = {}
    """By request id. A batch has several."""
    was_begun: bool = False
    """An earlier worker may have acted on it."""
    deaths: int = 0
    """How many workers have died with it."""


class State(Struct, tag=True):
    lines: dict[int, Line] = {}
    """Those that are not finished with."""
    count: int = 0
    partial: bytes = b""
    """The beginning of the next line."""
    session: dict[str, bytes] = {}
    """By topic, the messages that have made the session what it is."""
    questions: set[int] = set()
    """The ids of our requests that the client has not replied to."""
    last_question: int = 0
    mid_frame: bool = False
    """An earlier worker may have left half a message in the client's pipe."""


class _Read(Struct, tag=1, array_like=True):
    at: float
    data: bytes


class _Finished(Struct, tag=2, array_like=True):
    line: int


class _Seated(Struct, tag=3, array_like=True):
    line: int
    request: str
    seat: Seat


class _Kept(Struct, tag=4, array_like=True):
    topic: str
    message: bytes | None


class _Asked(Struct, tag=5, array_like=True):
    question: int
    is_open: bool


class _Stopped(Struct, tag=6, array_like=True):
    untouched: list[int]


_Change = _Read | _Finished | _Seated | _Kept | _Asked | _Stopped
_encode = msgspec.msgpack.Encoder().encode


class Transcript:
    def __init__(self, state: State, longest_line: int, share: Callable[[int], None]) -> None:
        """`share` gives a descriptor to the launcher, or raises `OSError`."""
        self.state = state
        self._longest_line = longest_line
        self._share = share
        self._read_at = 0.0
        self._line_size = len(state.partial)
        self._descriptor, self._memory, self._end = self._new_file()
        self._renew_at = 2 * self._end + _SLACK

    def _new_file(self) -> tuple[int, mmap.mmap, int]:
        descriptor = files.memory_file("mcp-durable-transcript")
        try:
            end = _LOG + _write(descriptor, self.state, _LOG)
            memory = mmap.mmap(descriptor, _LOG)
            memory[_FORMAT_AT], memory[_MID_FRAME_AT] = _FORMAT, self.state.mid_frame
            self._share(descriptor)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor, memory, end

    def _renew_if_grown(self) -> None:
        """Not in the middle of a long line, of which only the log has the beginning."""
        if self._end > self._renew_at and self._line_size == len(self.state.partial) and not self._memory.closed:
            with suppress(OSError):
                renewed = self._new_file()
                self.close()
                self._descriptor, self._memory, self._end = renewed
                self._renew_at = 2 * self._end + _SLACK

    def _log(self, change: _Change) -> None:
        if self._memory.closed:  # it is the next worker's by now
            return
        try:
            self._end += _write(self._descriptor, change, self._end)
        except OSError:  # this worker goes on, but no other could
            self._memory[_SPOILT_AT] = True
            self._renew_at = 0

    def _change(self, change: _Change) -> None:
        _apply(self.state, change)
        self._log(change)

    def read(self, pipe: ReadEnd) -> bytes:
        """As `pipe.read`. Each line that it ends must be given to `begin`, in order, before the next read."""
        self._renew_if_grown()
        memory = self._memory
        _NUMBER.pack_into(memory, _READ_AT, self._end)
        with memoryview(memory)[_INBOX:] as inbox:
            size = pipe.read_into(inbox)
        data = memory[_INBOX : _INBOX + size]
        self._read_at = time.monotonic()
        self._log_read(data)
        memory[_INBOX] = 0  # first and alone: this is what says that the inbox is empty
        memory[_INBOX : _INBOX + size] = bytes(size)
        return data

    def _log_read(self, data: bytes) -> None:
        if (newline := data.rfind(b"\n")) >= 0:
            self.state.partial = data[newline + 1 :]
            self._line_size = len(self.state.partial)
        elif self._line_size <= self._longest_line + 1:
            self._line_size += len(data)
            if self._line_size > self._longest_line + 1:
                data += b"\0"  # the rest is left out, and what is kept must not pass for a message
        else:
            return
        self._log(_Read(self._read_at, data))

    def begin(self, data: bytes) -> Line:
        """A blank line is only counted."""
        if len(data) > _SLACK and self._renew_at:  # a new file would be no smaller, and would take long to write
            self._renew_at += 2 * len(data)
        return _add_line(self.state, self._read_at, data)

    def finish(self, line: Line) -> None:
        if line.number in self.state.lines:
            self._change(_Finished(line.number))
            if len(line.data) > _SLACK:  # its memory is not to wait for the next read
                self._renew_at = max(self._renew_at - 2 * len(line.data), 0)
                asyncio.get_running_loop().call_soon(self._renew_if_grown)

    def seat(self, line: Line, request: str, seat: Seat) -> None:
        self._change(_Seated(line.number, request, seat))

    def keep(self, topic: str, message: bytes | None) -> None:
        self._change(_Kept(topic, message))

    def note_question(self, question: int, *, is_open: bool) -> None:
        if is_open or question in self.state.questions:
            self._change(_Asked(question, is_open))

    def note_writing(self, *, mid_frame: bool) -> None:
        self._memory[_MID_FRAME_AT] = self.state.mid_frame = mid_frame

    def note_stop(self, untouched: list[Line]) -> None:
        self._log(_Stopped([each.number for each in untouched]))

    def close(self) -> None:
        if not self._memory.closed:
            self._memory.close()
            os.close(self._descriptor)


def _write(descriptor: int, record: State | _Change, at: int) -> int:
    body = _encode(record)
    size = _NUMBER.size + len(body)
    if files.write_at(descriptor, [_NUMBER.pack(len(body)), body], at) < size:
        raise OSError("the transcript has no room")
    return size


def _add_line(state: State, arrived: float, data: bytes) -> Line:
    state.count += 1
    line = Line(state.count, arrived, data)
    if data and not data.isspace():
        state.lines[line.number] = line
    return line


def _apply(state: State, change: _Change) -> None:
    match change:
        case _Finished(number):
            state.lines.pop(number, None)
        case _Seated(number, request, seat) if number in state.lines:
            state.lines[number].seats[request] = seat
        case _Kept(topic, None):
            state.session.pop(topic, None)
        case _Kept(topic, bytes(message)):
            state.session[topic] = message
        case _Asked(question, True):
            state.questions.add(question)
            state.last_question = max(state.last_question, question)
        case _Asked(question, False):
            state.questions.discard(question)


def recover(descriptor: int) -> State:
    """What an earlier worker left. Raises `DurableError` if the connection cannot go on."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as memory:
        if memory[_FORMAT_AT] != _FORMAT or memory[_SPOILT_AT]:
            raise DurableError("This connection cannot go on with a new worker. Restart the server in its client.")
        unlogged = memory[_INBOX:_LOG].rstrip(b"\0") if memory[_INBOX] else b""
        end = _NUMBER.unpack_from(memory, _READ_AT)[0] if unlogged else len(memory)
        first, *rest = _records(memory, end)
        state = msgspec.msgpack.decode(first, type=State)
        state.mid_frame = bool(memory[_MID_FRAME_AT])
    changes: list[_Change] = [*map(msgspec.msgpack.Decoder(_Change).decode, rest)]
    _replay(state, [*changes, _Read(time.monotonic(), unlogged)])
    stop = next((each for each in changes if isinstance(each, _Stopped)), None)
    untouched = set(stop.untouched if stop else ())
    for line in state.lines.values():
        line.was_begun |= line.number not in untouched
        line.deaths += stop is None
    return state


def _records(memory: mmap.mmap, end: int) -> Iterator[bytes]:
    """A last one that was cut short is left out."""
    at = _LOG
    while (body := at + _NUMBER.size) <= end and (at := body + _NUMBER.unpack_from(memory, at)[0]) <= end:
        yield memory[body:at]


def _replay(state: State, changes: list[_Change]) -> None:
    begun = [state.partial]
    for change in changes:
        if isinstance(change, _Read):
            *endings, rest = change.data.split(b"\n")
            for ending in endings:
                _add_line(state, change.at, b"".join([*begun, ending]))
                begun = []
            begun.append(rest)
        else:
            _apply(state, change)
    state.partial = b"".join(begun)
