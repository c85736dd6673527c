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


class Runner:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._error: DistBackendError | None = None
        self._pending: deque[tuple[Task, Work]] = deque()  # the first may be running
        self._turn = threading.Lock()
        self._wanted: SimpleQueue[Work | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def is_idle(self) -> bool:
        return not self._pending

    def has_ended(self) -> bool:
        return self._error is not None

    def add(self, task: Task, work: Work) -> None:
        """Fix the call's place in the order. One of the next two functions must follow."""
        self._pending.append((task, work))

    def run_in_background(self, work: Work) -> None:
        # A future's callback may start a call and wait for it, as PowerSGD's does.
        if threading.current_thread() is self._thread:
            self.run_now(work)
            return
        if not self._thread:
            self._thread = threading.Thread(target=self._serve, name="cail", daemon=True)
            self._thread.start()
        self._wanted.put(work)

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

    def _serve(self) -> None:
        while (work := self._wanted.get()) is not None:
            self.run_now(work)
            del work  # or it would hold its tensors until the next call

    def end(self, why: str) -> None:
        """Fail the calls that have not begun."""
        self._error = self._error or DistBackendError(why)

    def stop(self, seconds: float | None) -> None:
        """Wait this long for the pending calls."""
        if self._thread:
            self._wanted.put(None)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(seconds)
        self._thread = None
