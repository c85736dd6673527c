"""
The route of a group's calls: to CAIL, to gloo while that is away, and back. Calls come one at a
time, and all ranks change route at the same one.
"""

import errno
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist

from . import abi, settings
from .abi import Bypass, Cause, Remedy
from .buffers import Buffers
from .client import Failure, Group
from .connection import connection
from .disagreement import explain_disagreement
from .errors import OutageWarning, end_process
from .gloo import Gloo
from .profile import Timeline, profile
from .queued import QueuedBuffers

AnyBuffers = Buffers | QueuedBuffers

# The longest interval between two votes on returning, in seconds and in calls.
OUTAGE_INTERVAL, REFUSAL_INTERVAL = (1.0, 64), (32.0, 4096)
# A long call runs beside the program's computing, whose processor its waits must not take.
GIVING_WAY_BYTES_MIN = 1 << 20
OUTAGES: dict[object, Bypass] = {
    Cause.DRAINED: Bypass.DRAINING,
    Cause.DAEMON_LOST: Bypass.NO_DAEMON,
    Cause.LINK_LOST: Bypass.NO_DAEMON,
}
FORMING_OUTAGES = {errno.ENOTCONN: Bypass.NO_DAEMON, errno.ESHUTDOWN: Bypass.DRAINING}
_PROCESS = uuid.uuid4().hex


def _unused_part(store: dist.Store, rank: int) -> dist.Store:
    """After destroy_process_group(), PyTorch gives a new group the keys of an old one."""
    return dist.PrefixStore(f"{store.add(f'uses/{_PROCESS}/{rank}', 1)}/", store)


def _on_cpu(buffers: AnyBuffers) -> bool:
    return isinstance(buffers, Buffers) and buffers.memory.stream is None


class Communicator:
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size = rank, size
        store = _unused_part(store, rank)
        self.gloo = Gloo(dist.PrefixStore("gloo/", store), rank, size, timeout)
        self.group: Group | None = None
        self._store, self._timeout = store, timeout
        self._calls = 0
        self._disabled = settings.is_on("CAIL_DISABLE")
        self._absence = Bypass.NO_DAEMON
        self._interval, self._next_vote, self._voted_at = 1, 0, time.monotonic()
        self._vote()
        self._bypass: Bypass | None = None  # of the latest call
        identity, self._owns_profile = profile.join(self.gloo, rank, size)
        self._timeline = Timeline(identity, size, self._owns_profile) if identity else None

    def close(self, failed: bool) -> None:
        self.group = None
        if not failed:  # Otherwise a thread may still be in a call.
            self._stop_timing()
        if self._owns_profile:
            profile.end(self._store, self.rank, self.size, failed)

    def _stop_timing(self) -> None:
        timeline, self._timeline = self._timeline, None
        if timeline:
            timeline.close()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        if group := self.group:
            group.set_timeout(timeout)

    def run(self, buffers: AnyBuffers) -> None:
        """Fill the receive buffer."""
        timeline, self._bypass = self._timeline, None
        if not timeline:
            self._route(buffers)
            return
        times = timeline.begin(), 0
        try:
            self._route(buffers)
        except BaseException:
            self._stop_timing()  # The ranks may be out of step.
            raise
        if isinstance(buffers, QueuedBuffers):
            began, ended = buffers.queued.times()
            times = began, ended if self._bypass is None else 0
        one_node = self.group is not None and not self.group.spans_nodes
        # Later CUDA calls may be queued on the group already.
        maximum = self._maximum_on_node if one_node and _on_cpu(buffers) else self.gloo.maximum
        try:
            timeline.add(buffers.call, self._bypass, times, one_node, maximum)
        except RuntimeError:  # A rank has gone, but this call has its result.
            self._stop_timing()

    def _maximum_on_node(self, words: Sequence[int]) -> list[int]:
        """Gloo's takes as long as many calls. A stopped group fails this and the next call."""
        with suppress(Failure):
            if self.group:
                return self.group.maximum(words)
        return self.gloo.maximum(words)

    def _route(self, buffers: AnyBuffers) -> None:
        self._calls += 1
        if isinstance(buffers, QueuedBuffers) and not self.group:
            with suppress(Failure):
                buffers.queued.wait()  # Its group has stopped, but only now is its input there.
        if not self.group and not self._disabled and self._calls >= self._next_vote:
            self._vote(postpone=isinstance(buffers, QueuedBuffers))
        group = self.group
        if not group:
            self._run_on_gloo(buffers, self._absence)
            return
        if self._timeline and _on_cpu(buffers) and self._timeline.holds_back(buffers.call):
            self._run_on_gloo(buffers, Bypass.COMPARED)
            return
        try:
            self._offload(group, buffers)
        except Failure as failure:
            self._close(group, buffers, failure)
        else:
            if group.spans_nodes:
                self._close(group, buffers, None)

    def _offload(self, group: Group, buffers: AnyBuffers) -> None:
        call = buffers.call
        if isinstance(buffers, QueuedBuffers):
            buffers.queued.wait()
        elif buffers.memory.stream is not None:
            group.run_after(buffers.describe(), buffers.memory.stream)
        elif call.timeout:
            group.set_timeout(call.timeout)
            group.run(buffers.describe(), gives_way=False)
            group.set_timeout(self._timeout)
        else:
            is_long = max(buffers.send.nbytes, buffers.recv.nbytes) >= GIVING_WAY_BYTES_MIN
            group.run(buffers.describe(), gives_way=is_long and not call.blocking)

    def _run_on_gloo(self, buffers: AnyBuffers, reason: Bypass) -> None:
        with buffers.on_host() as (send, recv):
            self.gloo.run(buffers.call, send, recv)
        self._count_bypass(buffers, reason)

    def _count_bypass(self, buffers: AnyBuffers, reason: Bypass) -> None:
        self._bypass = reason
        connection.count_bypass(buffers.call.collective, reason)

    def _close(self, group: Group, buffers: AnyBuffers, failure: Failure | None) -> None:
        """End a call that has failed here, or may have on another node."""
        call = buffers.call
        details = failure.details if failure else None
        if failure and failure.details.buffer_unsafe:
            end_process(f"the daemon may yet write to a tensor: {failure}")
        if failure and failure.errno == errno.EOPNOTSUPP and not failure.details.cause:
            self._run_on_gloo(buffers, Bypass.TOO_LARGE)
            return
        if failure and failure.errno == errno.EIO:
            if not group.spans_nodes:  # The others have their results, and have gone on.
                raise dist.DistBackendError(f"{call} failed: {failure}")
            failure.details.input_lost = buffers.in_place

        damage, rescue = abi.Damage(), abi.Rescue()
        library, in_place = abi.library(), buffers.in_place and bool(call.outputs)
        library.cail_damage_assess(details, self.rank, call.block_bytes, in_place, damage)
        library.cail_damage_plan(damage, call.collective, call.block_bytes, rescue)
        warned = 0
        # Across nodes, ranks that disagree all get here, and some may not know of it yet.
        if rescue.remedy != Remedy.GIVE_UP or (
            group.spans_nodes and rescue.cause == Cause.MISMATCH
        ):
            *words, warned = self.gloo.maximum([*damage, OutageWarning.given])
            library.cail_damage_plan(abi.Damage(*words), call.collective, call.block_bytes, rescue)
        if rescue.remedy == Remedy.NONE:
            return

        self.group, self._interval, self._next_vote = None, 1, self._calls + 1
        self._absence = OUTAGES.get(rescue.cause, Bypass.REFUSED)
        why = str(failure or f"see the error of rank {rescue.failed_rank}")
        if rescue.cause == Cause.MISMATCH:
            raise explain_disagreement(self._store, self.rank, self.size, self._calls, call, why)
        if rescue.remedy == Remedy.GIVE_UP:
            raise dist.DistBackendError(f"{call} failed: {why}")
        if rescue.remedy == Remedy.INPUT_LOST:
            raise dist.DistBackendError(f"{call} failed after overwriting its input: {why}")
        if not warned:  # Always from one rank, since several groups may be here at once.
            why = self.gloo.broadcast_text(why, rescue.failed_rank)
        OutageWarning.give(f"continuing on gloo: {why}", self.rank == 0 and not warned)
        self._rescue(buffers, rescue, details.finished_bytes if details else call.block_bytes)

    def _rescue(self, buffers: AnyBuffers, rescue: abi.Rescue, finished_bytes: int) -> None:
        """Only reductions are ever in place, and so have a prefix to preserve."""
        call = buffers.call
        with buffers.on_host() as (send, recv):
            if rescue.remedy == Remedy.SHARE_PREFIX and call.reduction:
                self.gloo.broadcast(recv[: rescue.prefix_bytes], rescue.source)
                self.gloo.reduce(recv[rescue.prefix_bytes :], call.reduction)
            else:
                kept = recv[: finished_bytes if rescue.remedy == Remedy.KEEP_PREFIX else 0].clone()
                self.gloo.run(call, send, recv)
                recv[: len(kept)] = kept
        self._count_bypass(buffers, Bypass.RESCUED)

    def _vote(self, postpone: bool = False) -> None:
        """
        Form a group if every rank has a daemon, and agree on when to ask again. A rank must
        `postpone` that while its call is queued on the group that has stopped.
        """
        client = None if self._disabled or postpone else connection.get()
        seconds, calls = REFUSAL_INTERVAL if self._absence == Bypass.REFUSED else OUTAGE_INTERVAL
        in_time = self._interval * seconds / max(time.monotonic() - self._voted_at, 1e-6)
        interval = 1 if postpone else max(int(min(in_time, 2 * self._interval, calls)), 1)
        lacking = 0 if client else self.size - self.rank
        draining = not client and connection.is_draining
        disabled, lacking, draining_somewhere, negated_interval, warned = self.gloo.maximum(
            [self._disabled, lacking, draining, -interval, OutageWarning.given]
        )
        self._disabled, self._interval = bool(disabled), -negated_interval
        self._next_vote, self._voted_at = self._calls + self._interval, time.monotonic()
        if disabled:
            return
        if lacking or not client:
            if self._absence != Bypass.REFUSED:
                self._absence = Bypass.DRAINING if draining_somewhere else Bypass.NO_DAEMON
            speaks = self.rank == self.size - lacking and not warned
            OutageWarning.give(f"running on gloo: {connection.problem}", speaks)
            return
        try:
            group = Group(client, self.rank, self.size, self.gloo.allgather)
        except Failure as failure:
            connection.rest(failure, self._voted_at)
            self._absence = FORMING_OUTAGES.get(failure.errno, Bypass.REFUSED)
            OutageWarning.give(f"running on gloo: {failure}", self.rank == 0 and not warned)
        else:
            group.set_timeout(self._timeout)
            self.group = group
