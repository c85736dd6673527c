"""The timing of calls, for `cailctl jobs` and for the report. See cail-profile.h."""

import ctypes
import errno
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import c_size_t, c_void_p
from pathlib import Path

import torch
import torch.distributed as dist

from . import abi, parts, settings
from .abi import Bypass, Collective, Profiling
from .call import Call
from .client import Failure
from .connection import connection
from .errors import log_error
from .gloo import Gloo

SITES_MAX = 4096
SYNCHRONISING = (
    Collective.ALLREDUCE,
    Collective.ALLTOALL,
    Collective.ALLGATHER,
    Collective.REDUCE_SCATTER,
)
_LIBRARIES = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))

Maximum = Callable[[Sequence[int]], list[int]]


class Profile:
    """A process has one. It lasts as long as the first group that has all the job's ranks."""

    def __init__(self) -> None:
        self.profiling: Profiling | None = None
        self._started = False
        self._file = b""
        self._sites: dict[tuple[str, str, int], bytes] = {}
        self._groups = itertools.count(1)

    def join(self, gloo: Gloo, rank: int, size: int) -> tuple[int | None, bool]:
        """Collective. The id of a new group's timeline, if it gets one; whether it owns this."""
        job_rank, job_size = rank, size
        if dist.is_initialized():
            job_rank, job_size = dist.get_rank(), dist.get_world_size()
        may_start = not self._started and size == job_size and _can_time()
        file = os.environ.get("CAIL_REPORT_FILE", "")
        wanted = Profiling.SAMPLE
        if file or settings.is_on("CAIL_REPORT"):
            wanted = Profiling.REPORT
        if settings.is_on("CAIL_COMPARE"):
            wanted = Profiling.COMPARE
        profiling, cannot_start, is_off, unwanted, timeline = gloo.maximum(
            [
                wanted,
                not may_start,
                self.profiling is None,
                not settings.is_on("CAIL_TIMING", default=True),
                next(self._groups) * job_size + job_rank,
            ]
        )
        if cannot_start or (unwanted and profiling == Profiling.SAMPLE):
            return (None if is_off else timeline), False

        self._started, self._file = True, os.fsencode(os.path.abspath(file)) if file else b""
        if (result := abi.library().cail_profile_start(profiling, job_rank, job_size)) < 0:
            raise dist.DistBackendError(f"{Failure(result)}; set CAIL_TIMING=0")
        self.profiling = Profiling(profiling)
        return timeline, True

    def site(self) -> bytes | None:
        """For a report: the caller's innermost function outside PyTorch."""
        if not self.profiling:
            return None
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        key = frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno
        if key not in self._sites and len(self._sites) < SITES_MAX:
            text = f"{key[0]} ({os.path.basename(key[1])}:{key[2]})"
            self._sites.setdefault(key, text.encode(errors="replace"))
        return self._sites.get(key)

    def end(self, store: dist.Store, rank: int, size: int, failed: bool) -> None:
        profiling, self.profiling = self.profiling, None
        if not profiling or failed:
            return
        try:
            if rank == 0:
                _print_report([_take_part(), *parts.collect(store, size)], self._file)
            else:
                parts.hand_in(store, rank, _take_part())
        except (Failure, RuntimeError, TimeoutError) as error:
            if rank == 0:
                log_error(f"the report is incomplete or missing: {error}")


def _can_time() -> bool:
    try:
        abi.library()
    except OSError:
        return False
    return not settings.is_on("CAIL_DISABLE")


def _take_part() -> bytes:
    part, size = c_void_p(), c_size_t()
    if (result := abi.library().cail_profile_take(part, size)) < 0:
        raise Failure(result)
    data = ctypes.string_at(part, size.value)
    ctypes.CDLL(None).free(part)
    return data


def _print_report(everyone: Sequence[bytes], file: bytes) -> None:
    library, report = abi.library(), c_void_p()
    sys.stderr.flush()
    if (result := library.cail_report_open(file or None, report)) == 0:
        for part in everyone:
            library.cail_report_add(report, part, len(part))
        result = library.cail_report_close(report)
    if result < 0:
        raise Failure(result)


profile = Profile()


class Timeline:
    """One group's calls, which come one at a time."""

    def __init__(self, identity: int, size: int, lasts: bool) -> None:
        self._library = abi.library()
        self._left_out = 0
        self._identity = identity
        self._comparable = [itertools.count() for _ in range(len(Collective))]
        self._maximum: Maximum = list
        self._error: BaseException | None = None
        self._callback = abi.Maximum(self._exchange)
        self._handle = c_void_p()
        spec = abi.TimelineSpec(identity, size, lasts, self._callback)
        if (result := self._library.cail_timeline_new(spec, self._handle)) < 0:
            raise dist.DistBackendError(str(Failure(result)))

    def close(self) -> None:
        self._library.cail_timeline_free(self._handle)

    def begin(self) -> int:
        return 0 if self._left_out else int(self._library.cail_profile_clock())

    def holds_back(self, call: Call) -> bool:
        """Under CAIL_COMPARE: whether to run it on gloo."""
        if profile.profiling != Profiling.COMPARE:
            return False
        number = next(self._comparable[call.collective])
        return bool(self._library.cail_profile_holds_back(self._identity, number))

    def add(
        self,
        call: Call,
        bypass: Bypass | None,
        times: tuple[int, int],
        one_node: bool,
        maximum: Maximum,
    ) -> None:
        """`times` are when the call began, and when it ended or 0 for now."""
        even = not (call.send_sizes or call.recv_sizes) and call.block_bytes > 0
        synchronises = call.collective == Collective.BARRIER or (
            even and call.collective in SYNCHRONISING
        )
        if self._left_out:
            self._left_out -= synchronises
            return
        size = max(sum(each.nbytes for each in side) for side in (call.inputs, call.outputs))
        timed = abi.TimedCall(
            call.collective,
            bypass or 0,
            bypass is not None,
            synchronises,
            one_node,
            True,
            call.site,
            size,
            *times,
        )
        self._maximum = maximum
        client = connection.current()
        left_out = self._library.cail_timeline_add(self._handle, timed, client and client.handle)
        self._maximum, self._left_out = list, left_out if synchronises else 0
        if self._error:
            raise self._error

    def _exchange(self, values: "ctypes._Pointer[ctypes.c_int64]", count: int, _: int) -> int:
        try:
            for index, value in enumerate(self._maximum(values[:count])):
                values[index] = value
        except BaseException as error:  # noqa: BLE001  # It cannot pass through C.
            self._error = error
            return -errno.EIO
        return 0
