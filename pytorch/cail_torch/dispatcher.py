"""Gives each call of a group its place in the order, and chooses how it runs."""

import functools
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import torch
from torch import Tensor

from . import settings
from .abi import Bypass
from .buffers import Buffers, Memory
from .call import Call
from .client import Failure
from .communicator import Communicator
from .connection import connection
from .device_memory import DeviceMemory
from .errors import end_process
from .profile import profile
from .queued import CallStream, QueuedBuffers
from .runner import Runner
from .work import StreamWork, Work

ABORT_SECONDS = 2.0
PROVEN_CALLS_MAX = 4096
_HOST = Memory()


def _signature(call: Call) -> tuple[object, ...]:
    return call.collective, call.block_bytes, call.root, call.tensors[0].dtype


class Dispatcher:
    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._runner = Runner()
        self._lock = threading.Lock()  # orders the calls of different threads
        self._aborted = False
        self._blocking_wait = settings.is_on("TORCH_CAIL_BLOCKING_WAIT")
        self._devices: dict[torch.device, DeviceMemory] = {}
        self._proven: set[tuple[object, ...]] = set()  # CUDA calls on which the ranks have agreed
        self._queued_on: torch.device | None = None  # if the last call was queued

    def submit(self, call: Call, results: Sequence[Tensor]) -> Work:
        device, call.site = call.device(), profile.site()
        with self._lock:
            if device.type == "cuda":
                work = self._add_on_device(call, results, device)
            else:
                work, self._queued_on = Work(results, device), None
                self._runner.add(functools.partial(self._run, call, _HOST), work)
        if isinstance(work, StreamWork):
            return work
        if call.blocking:
            self._runner.run_now(work)
        else:
            self._runner.run_in_background(work)
        return work

    def _buffers(self, call: Call, memory: Memory) -> Buffers:
        return Buffers(call, memory, self._communicator.rank, self._communicator.size)

    def _run(self, call: Call, memory: Memory, error: BaseException | None) -> None:
        if error:
            raise error
        if call.reduction and call.inputs[0].is_sparse:
            self._communicator.gloo.reduce_sparse(call.inputs[0], call.reduction)
            connection.count_bypass(call.collective, Bypass.TYPE)
            return
        buffers = self._buffers(call, memory)
        self._communicator.run(buffers)
        buffers.deliver()

    def _add_on_device(self, call: Call, results: Sequence[Tensor], device: torch.device) -> Work:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a CUDA graph cannot capture a collective of the cail backend")
        if device not in self._devices:
            self._devices[device] = DeviceMemory(device)
        memory, calls = self._devices[device], CallStream.of(device)
        calls.stream.wait_stream(torch.cuda.current_stream(device))

        if self._may_enqueue(call, calls) and (work := self._enqueue(call, results, memory, calls)):
            return work
        work, self._queued_on = Work(results, device), None
        ready = calls.stream.record_event()
        calls.unqueued.add(ready)
        self._runner.add(functools.partial(self._run_after, ready, call, memory, calls), work)
        return work

    def _run_after(
        self,
        ready: torch.cuda.Event,
        call: Call,
        memory: DeviceMemory,
        calls: CallStream,
        error: BaseException | None,
    ) -> None:
        try:
            with torch.cuda.stream(memory.own_stream):
                ready.synchronize()  # The program's own work is no part of the call's time.
                self._run(call, memory, error)
                memory.own_stream.synchronize()
        finally:
            calls.unqueued.remove(ready)
        if len(self._proven) >= PROVEN_CALLS_MAX:
            self._proven.clear()
        if not call.tensors[0].is_sparse:
            self._proven.add(_signature(call))

    def _may_enqueue(self, call: Call, calls: CallStream) -> bool:
        """
        A stream must never wait for a thread that uses CUDA, which the program can block while it
        waits for that stream. That goes for the calls of other groups too, since another rank may
        have queued them. And a queued call can raise no exception, so the first of each size is not
        queued.
        """
        return (
            not (self._blocking_wait or self._runner.has_ended() or calls.unqueued)
            and (self._runner.is_idle() or self._queued_on == calls.stream.device)
            and not (call.send_sizes or call.recv_sizes or call.tensors[0].is_sparse)
            and _signature(call) in self._proven
        )

    def _enqueue(
        self, call: Call, results: Sequence[Tensor], memory: DeviceMemory, calls: CallStream
    ) -> Work | None:
        # Read only now: with no call pending but queued ones, no other group can take its place.
        group, stream = self._communicator.group, calls.stream
        if not group or group.spans_nodes:
            return None
        with torch.cuda.stream(stream):
            buffers = self._buffers(call, memory)
            queued = group.enqueue(buffers.describe(), stream.cuda_stream)
            if not queued:
                return None
            watched, self._queued_on = Work((), torch.device("cpu")), stream.device
            self._runner.add(
                functools.partial(self._watch, QueuedBuffers(buffers, queued)), watched
            )
            self._runner.watch(watched)
            buffers.deliver()
        work = StreamWork(results, stream, watched)
        # Memory is then reused in the order of the caller's stream, however far the host is ahead.
        if call.blocking:
            work.wait()
        else:
            for tensor in call.tensors:
                tensor.data.record_stream(stream)
        return work

    def _watch(self, buffers: QueuedBuffers, error: BaseException | None) -> None:
        """Rescue a queued call if it fails."""
        try:
            if error:
                with suppress(Failure):
                    buffers.queued.wait()  # It needs its group until then.
                raise error
            self._communicator.run(buffers)
        except Exception as failure:
            if not self._aborted:
                end_process(
                    "a collective has failed that the program's stream has already been told to "
                    f"use (TORCH_CAIL_BLOCKING_WAIT=1 raises an exception instead): {failure}"
                )
            raise
        finally:
            buffers.queued.release()

    def drain(self) -> None:
        self._runner.drain()

    def abort(self) -> None:
        self._aborted = True
        self._runner.end("the process group has been aborted")
        self._communicator.set_timeout(timedelta(milliseconds=1))

    def close(self) -> None:
        """Other ranks need the pending calls, unless this one is dying of an exception."""
        if os.getpid() != self._runner.pid:
            return
        if hasattr(sys, "last_value") and not threading.main_thread().is_alive():
            self.abort()
        self._runner.stop(ABORT_SECONDS if self._aborted else None)
        failed = self._runner.has_ended()
        self._runner.end("the process group has been destroyed")
        self._communicator.close(failed)
        for memory in self._devices.values():
            memory.close()
