"""Runs a group's calls in order: on a thread of its own, or on that of a caller who would wait."""

import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from torch.distributed import DistBackendError

from .errors import Disagreement
from .work import Work

# It takes the error that has ended the group, if there is one, and must then raise it.
Task = Callable[[BaseException | None], None]


class _Thread:
    """Runs each work that it is given, and those before it. It starts with the first."""

    def __init__(self, name: str, run: Callable[[Work], None]) -> None:
        self._name, self._run = name, run
        self._wanted: SimpleQueue[Work | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def give(self, work: Work) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            self._thread.start()
        self._wanted.put(work)

    def _serve(self) -> None:
        while (work := self._wanted.get()) is not None:
            self._run(work)
            del work  # or it would hold its tensors until the next call

    def stop(self, seconds: float | None) -> None:
        if self._thread:
            self._wanted.put(None)
        if self._thread and not self.is_current():
            self._thread.join(seconds)
        self._thread = None


class Runner:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._error: DistBackendError | None = None
        self._pending: deque[tuple[Task, Work]] = deque()  # the first may be running
        self._turn = threading.Lock()
        self._background = _Thread("cail", self.run_now)
        self._watcher = _Thread("cail-watcher", self.run_now)

    def is_idle(self) -> bool:
        return not self._pending

    def has_ended(self) -> bool:
        return self._error is not None

    def add(self, task: Task, work: Work) -> None:
        """Fix the call's place in the order. One of the next three functions must follow."""
        self._pending.append((task, work))

    def run_in_background(self, work: Work) -> None:
        # A future's callback may start a call and wait for it, as PowerSGD's does.
        if self._background.is_current():
            self.run_now(work)
        else:
            self._background.give(work)

    def watch(self, work: Work) -> None:
        """For queued calls, whose thread must run no callback: that could wait for their stream."""
        self._watcher.give(work)

    def run_now(self, work: Work) -> None:
        while not work.finished:
            with self._turn:
                if work.finished:
                    return
                finished = self._run_first()
            finished.complete_futures()

    def drain(self) -> None:
        for _, work in self._pending.copy():
            self.run_now(work)

    def _run_first(self) -> Work:
        task, work = self._pending[0]
        failure = None
        try:
            task(self._error)
        except BaseException as error:  # noqa: BLE001  # The work raises it.
            failure = error
            # This rank has missed a call, so its next would be matched with the wrong one.
            if not isinstance(error, Disagreement):
                self.end(f"an earlier call of this process group has failed: {error}")
        self._pending.popleft()
        work.finish(failure)
        return work

    def end(self, why: str) -> None:
        """Fail the calls that have not begun."""
        self._error = self._error or DistBackendError(why)

    def stop(self, seconds: float | None) -> None:
        """Wait this long for the pending calls."""
        self._background.stop(seconds)
        self._watcher.stop(seconds)
