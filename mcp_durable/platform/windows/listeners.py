"""A worker's named pipes. `channels` says how a launcher's call goes."""

import asyncio
import msvcrt
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from mcp_durable.platform.windows import api, channels, confinement, pipes, transfers

assert sys.platform == "win32"

_SERVER_END = 0x1
_DUPLICATE_HANDLES, _SAME_ACCESS = 0x40, 0x2
_CLIENT_HAS_LEFT, _CLIENT_IS_THERE = 232, 535
_PATIENCE = 5.0
_READ = 64 * 1024

_pipe_info = api.checked(api.kernel32, "GetNamedPipeInfo", BOOL, HANDLE, *[LPVOID] * 4)
_maker_of = api.checked(api.kernel32, "GetNamedPipeServerProcessId", BOOL, HANDLE, LPVOID)
_client_of = api.checked(api.kernel32, "GetNamedPipeClientProcessId", BOOL, HANDLE, LPVOID)
_await_client = api.declare(api.kernel32, "ConnectNamedPipe", BOOL, HANDLE, LPVOID)
_disconnect = api.declare(api.kernel32, "DisconnectNamedPipe", BOOL, HANDLE)
_duplicate = api.checked(api.kernel32, "DuplicateHandle", BOOL, HANDLE, HANDLE, HANDLE, LPVOID, DWORD, BOOL, DWORD)


def is_listening(given: int) -> bool:
    """Or else it is one of a pair, of which a worker has the client's end."""
    flags = DWORD()
    _pipe_info(msvcrt.get_osfhandle(given), byref(flags), None, None, None)
    return bool(flags.value & _SERVER_END)


def _open_process(pipe: int, pid_of: Callable[[int, object], object]) -> int:
    pid = DWORD()
    pid_of(pipe, byref(pid))
    process: int = api.open_process(_DUPLICATE_HANDLES | api.PROCESS_QUERY_LIMITED_INFORMATION, False, pid.value)
    return process


def _copy(handle: int, source: int, target: int) -> int:
    """From one process to another."""
    copy = HANDLE()
    _duplicate(source, handle, target, byref(copy), 0, False, _SAME_ACCESS)
    return copy.value or 0


class Caller:
    """A connection from a launcher."""

    is_stranger = False
    """A stranger's end is never taken."""

    def __init__(self, descriptor: int) -> None:
        self._handle = msvcrt.get_osfhandle(descriptor)
        self._end = pipes.ReadEnd(descriptor)
        self._heard = bytearray()
        self._launcher: int | None = None
        with suppress(OSError):  # it has gone already
            self._launcher = _open_process(self._handle, _maker_of)

    def _process(self) -> int:
        if self._launcher is None:
            raise ConnectionResetError("the launcher has gone")
        return self._launcher

    def send(self, data: bytes, descriptors: Sequence[int] = ()) -> None:
        """It is in the pipe when this returns, so it counts even if this process is killed next."""
        launcher, ours = self._process(), api.current_process()
        try:
            handles = [_copy(msvcrt.get_osfhandle(each), ours, launcher) for each in descriptors]
            transfers.write(self._handle, channels.frame(data, handles), _PATIENCE)
        except TimeoutError:
            raise
        except OSError as error:
            raise ConnectionResetError("the launcher has gone") from error

    async def receive(self, most_descriptors: int) -> tuple[bytes, list[int]]:
        """Raises `OSError` once it has gone."""
        count, size = channels.HEADER.unpack(await self._read(channels.HEADER.size))
        handles = channels.HANDLE_NUMBER.iter_unpack(await self._read(count * channels.HANDLE_NUMBER.size))
        data = await self._read(size)
        descriptors: list[int] = []
        try:
            for (handle,) in list(handles)[:most_descriptors]:
                descriptors.append(channels.descriptor_of(_copy(handle, self._process(), api.current_process())))
        except OSError:
            for each in descriptors:
                os.close(each)
            raise
        return data, descriptors

    async def _read(self, size: int) -> bytes:
        while len(self._heard) < size:
            try:
                if not (data := self._end.read(_READ)):
                    raise ConnectionResetError("the launcher has gone")
                self._heard += data
            except BlockingIOError:
                await self._until_readable()
        data = bytes(self._heard[:size])
        del self._heard[:size]
        return data

    async def _until_readable(self) -> None:
        readable = asyncio.Event()

        def wake() -> None:
            self._end.unwatch()
            readable.set()

        self._end.watch(wake)
        await readable.wait()

    def stop_sending(self) -> None:
        """A pipe cannot be closed by halves."""

    def close(self) -> None:
        self._end.close()
        launcher, self._launcher = self._launcher, None
        if launcher is not None:
            api.close_handle(launcher)


class Listener:
    """Of a pipe that `channels.connect` has made. Its thread takes one caller at a time, and each takes a moment."""

    def __init__(self, given: int, on_caller: Callable[[Caller], None]) -> None:
        """The first caller, who has been waiting, is given to `on_caller` at once."""
        self._given = given
        self._door = msvcrt.get_osfhandle(given)
        self._on_caller = on_caller
        self._loop = asyncio.get_running_loop()
        self._is_open = True
        if self._await_caller(_PATIENCE) and (first := self._take_caller()) is not None:
            self._let_in(first)
        self._thread = threading.Thread(target=self._listen, name="listener", daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        while self._is_open and self._await_caller(None):
            if (descriptor := self._take_caller()) is not None:
                self._loop.call_soon_threadsafe(self._let_in, descriptor)

    def _await_caller(self, timeout: float | None) -> bool:
        try:
            transfers.complete(self._door, lambda overlapped: _await_client(self._door, overlapped), timeout)
        except OSError as error:
            return error.winerror in (_CLIENT_IS_THERE, _CLIENT_HAS_LEFT)
        return True

    def _take_caller(self) -> int | None:
        """Its end of a pair, if it is confined as this process is. Nothing is read from any other."""
        try:
            with api.closing_handle(_open_process(self._door, _client_of)) as launcher:
                own = confinement.of()
                if own is None or confinement.of_process(launcher) != own:
                    return None
                said = memoryview(bytearray(channels.HANDLE_NUMBER.size))
                transfers.read_into(self._door, said, _PATIENCE)
                return channels.descriptor_of(
                    _copy(channels.HANDLE_NUMBER.unpack(said)[0], launcher, api.current_process())
                )
        except OSError:
            return None
        finally:
            _disconnect(self._door)

    def _let_in(self, descriptor: int) -> None:
        if self._is_open:
            self._on_caller(Caller(descriptor))
        else:
            os.close(descriptor)

    def close(self) -> None:
        """Callers that it has not let in are cut off, and the name is free."""
        if not self._is_open:
            return
        self._is_open = False
        while self._thread.is_alive():
            transfers.cancel(self._door)
            self._thread.join(0.005)
        os.close(self._given)
