"""The objects of cail.h, each released with its last reference."""

import ctypes
import errno
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from datetime import timedelta

from . import abi


class Failure(Exception):
    """What a function of cail.h has just returned on this thread."""

    def __init__(self, result: int) -> None:
        self.errno = -result
        self.details = abi.Failure.from_buffer_copy(abi.library().cail_last_failure().contents)
        super().__init__(self.details.message.decode(errors="replace"))


def _check(result: int) -> None:
    if result < 0:
        raise Failure(result)


def _release_with(owner: object, release: Callable[[c_void_p], None], handle: c_void_p) -> None:
    """Not in a forked child, and not at exit, when a thread may still be using the handle."""
    pid = os.getpid()
    weakref.finalize(owner, lambda: release(handle) if os.getpid() == pid else None).atexit = False


class Client:
    def __init__(self, may_start_daemon: bool) -> None:
        self._library = library = abi.library()
        self.handle = c_void_p()
        if may_start_daemon:
            _check(library.cail_connect_or_start(self.handle))
        else:
            _check(library.cail_connect(None, self.handle))
        _release_with(self, library.cail_disconnect, self.handle)

    def is_connected(self) -> bool:
        return bool(self._library.cail_connected(self.handle))

    def count_bypass(self, collective: abi.Collective, reason: abi.Bypass) -> None:
        self._library.cail_count_bypass(self.handle, collective, reason)


class Group:
    def __init__(
        self, client: Client, rank: int, size: int, allgather: Callable[[bytes], bytes]
    ) -> None:
        errors: list[BaseException] = []

        def gather(mine: int, everyone: int, length: int, _: int) -> int:
            try:
                ctypes.memmove(everyone, allgather(ctypes.string_at(mine, length)), size * length)
            except BaseException as error:  # noqa: BLE001  # It cannot pass through C.
                errors.append(error)
                return -errno.EIO
            return 0

        self._library = library = abi.library()
        self._handle = c_void_p()
        spec = abi.GroupSpec(rank, size, abi.Allgather(gather))
        result = library.cail_group_create(client.handle, spec, self._handle)
        if errors:
            raise errors[0]
        _check(result)
        _release_with(self, library.cail_group_free, self._handle)
        self._gives_way = False
        self.spans_nodes: bool = library.cail_group_nodes(self._handle) > 1

    def set_timeout(self, timeout: timedelta) -> None:
        milliseconds = max(timeout // timedelta(milliseconds=1), 0)
        self._library.cail_group_set_timeout(self._handle, milliseconds)

    def run(self, call: abi.Call, gives_way: bool) -> None:
        if gives_way != self._gives_way:
            self._gives_way = gives_way
            self._library.cail_group_give_way(self._handle, gives_way)
        _check(self._library.cail_run(self._handle, call))

    def maximum(self, words: Sequence[int]) -> list[int]:
        values = (ctypes.c_int64 * len(words))(*words)
        _check(self._library.cail_group_maximum(self._handle, values, len(words)))
        return values[:]

    def run_after(self, call: abi.Call, stream: int) -> None:
        """Blocks too, but matches a call that another rank has queued."""
        request = c_void_p()
        self._library.cail_group_set_stream(self._handle, stream)
        started = self._library.cail_start(self._handle, call, request)
        self._library.cail_group_set_stream(self._handle, None)
        _check(started or self._library.cail_wait(request))

    def enqueue(self, call: abi.Call, stream: int) -> "Queued | None":
        """None if this call cannot be queued; nothing has then happened."""
        handle = c_void_p()
        result = self._library.cail_enqueue(self._handle, call, stream, handle)
        return Queued(self, handle) if result == 0 else None


class Queued:
    """A call on a CUDA stream. After a failure, the stream stands still until release()."""

    def __init__(self, group: Group, handle: c_void_p) -> None:
        self.group = group
        self._handle = handle

    def wait(self) -> None:
        _check(abi.library().cail_queued_wait(self._handle))

    def times(self) -> tuple[int, int]:
        began, ended = ctypes.c_uint64(), ctypes.c_uint64()
        abi.library().cail_queued_times(self._handle, began, ended)
        return began.value, ended.value

    def copy(self, target: int, source: int, size: int) -> None:
        """After a failure, between the host and the call's buffers."""
        _check(abi.library().cail_queued_copy(self._handle, target, source, size))

    def release(self) -> None:
        abi.library().cail_queued_release(self._handle)
