"""The handles that collectives return."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future


class Work(dist.Work):
    """A call that is complete, on its device too, once finish() has been called."""

    def __init__(self, results: Sequence[Tensor], device: torch.device) -> None:
        super().__init__()
        self.results, self.device = results, device
        self.earlier: Sequence[Work] = ()  # of a coalesced call, whose errors are this one's too
        self.finished = False
        self._error: BaseException | None = None
        self._futures: list[Future[list[Tensor]]] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @staticmethod
    def of_nothing() -> "Work":
        work = Work((), torch.device("cpu"))
        work.finish(None)
        return work

    def finish(self, error: BaseException | None) -> None:
        self._error, self.finished = error, True
        self._unfinished.release()

    def complete_futures(self) -> None:
        """After finish(). This runs their callbacks. Threads may race here: each pop is atomic."""
        while self._futures:
            try:
                future = self._futures.pop()
            except IndexError:
                return
            future.set_result(self.result())

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.finished:
            seconds = timeout.total_seconds() if timeout else 0
            if not self._unfinished.acquire(timeout=seconds if seconds > 0 else -1):
                raise dist.DistBackendError(f"timed out after {timeout}; the call goes on")
            self._unfinished.release()
        self._raise_error()
        return True

    def get_future(self) -> Future[list[Tensor]]:
        future = self._new_future()
        # Only an exception from a callback reaches C++ callers, such as DDP, as an error.
        checked = future.then(self._checked_value)
        self._futures.append(future)
        if self.finished:
            self.complete_futures()
        return checked

    def _new_future(self) -> Future[list[Tensor]]:
        return Future(devices=[self.device] if self.device.type == "cuda" else None)

    def _checked_value(self, future: Future[list[Tensor]]) -> list[Tensor]:
        self._raise_error()
        return future.value()

    def _raise_error(self) -> None:
        if error := self.exception():
            raise error

    def exception(self) -> BaseException | None:
        for work in self.earlier:
            if error := work.exception():
                return error
        return self._error

    def is_completed(self) -> bool:
        return self.finished

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        return list(self.results)


class StreamWork(Work):
    """A call that is queued on `stream`. Waiting for it only orders the caller's stream."""

    def __init__(self, results: Sequence[Tensor], stream: torch.cuda.Stream, watched: Work) -> None:
        """`watched` finishes when the call has run, or has been rescued."""
        super().__init__(results, stream.device)
        self._done = stream.record_event()
        self._stream, self._watched = stream, watched

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:  # As with NCCL, this asks to block.
            self._watched.wait(timeout)
        self._raise_error()
        torch.cuda.current_stream(self.device).wait_event(self._done)
        return True

    def get_future(self) -> Future[list[Tensor]]:
        self._raise_error()
        future = self._new_future()
        with torch.cuda.stream(self._stream):
            future.set_result(self.result())
        return future

    def exception(self) -> BaseException | None:
        return super().exception() or self._watched.exception()

    def is_completed(self) -> bool:
        return bool(self._done.query())


class Receipt(dist.Work):
    """Gloo's receive into a host copy, which `store` then moves to the caller's tensor."""

    def __init__(self, receive: dist.Work, store: Callable[[], object]) -> None:
        super().__init__()
        self._receive = receive
        self._store: Callable[[], object] | None = store

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._store:
            self._receive.wait(timeout or timedelta(0))
            self._store()
            self._store = None
        return True

    def is_completed(self) -> bool:
        return self._store is None

    def _source_rank(self) -> int:
        return int(self._receive._source_rank())
