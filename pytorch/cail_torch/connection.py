"""The one connection to the daemon that a process's groups share."""

import errno
import threading
import time

from .abi import Bypass, Collective
from .client import Client, Failure

# An attempt on a frozen daemon or a silent link costs seconds, so such attempts become rare.
REST_FACTOR = 8
REST_SECONDS_MAX = 64.0


class Connection:
    def __init__(self) -> None:
        self.problem, self.is_draining = "", False
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._found_a_daemon: bool | None = None
        self._next_attempt = 0.0

    def get(self) -> Client | None:
        """A live client, or else None with the reason in `problem`."""
        with self._lock:
            if self._client and not self._client.is_connected():
                self._client = None
            began = time.monotonic()
            if began < self._next_attempt:
                return None
            try:
                self._client = self._client or self._connect()
            except (Failure, OSError) as failure:
                self.rest(failure, began)
            return self._client

    def current(self) -> Client | None:
        """The latest client, which may have lost its daemon."""
        return self._client

    def _connect(self) -> Client:
        """A daemon that somebody else has started is theirs to start again."""
        if self._found_a_daemon is None:
            self._found_a_daemon = False
            try:
                client = Client(may_start_daemon=False)
            except Failure:
                pass
            else:
                self._found_a_daemon = True
                return client
        return Client(may_start_daemon=not self._found_a_daemon)

    def rest(self, problem: Failure | OSError, began: float) -> None:
        """After a vain attempt that began at this time."""
        now = time.monotonic()
        self.problem, self.is_draining = str(problem), problem.errno == errno.ESHUTDOWN
        self._next_attempt = now + min(REST_FACTOR * (now - began), REST_SECONDS_MAX)

    def count_bypass(self, collective: Collective, reason: Bypass) -> None:
        if client := self._client:
            client.count_bypass(collective, reason)


connection = Connection()
