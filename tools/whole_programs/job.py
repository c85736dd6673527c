"""Runs one job as one contender, in turns or at once, and measures its time and the node's memory."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from machine import descendants, processors, stop

from .installation import Failure, Installation
from .memory import node_bytes
from .results import Run

DEFAULT_CONTENDERS = ("native", "cail", "heap", "barriers")
CONTENDERS = (*DEFAULT_CONTENDERS, "control")
REPORT = "report.json"
SAMPLE_SECONDS = 0.005
# A job's start waits for timers, which would run out unseen in another job's turn.
FIRST_TURN_SECONDS = 1


def launcher(installed: Installation, contender: str) -> list[str]:
    name, *arguments = shlex.split(contender)
    if name in ("native", "control"):
        return []
    if name == "barriers":
        return ["env", f"LD_PRELOAD={installed.compiled('barrier-profiler.so')}",
                f"BARRIER_PROFILE={REPORT}"]
    heap = ["--shared-heap"] if name == "heap" else []
    return [str(installed.prefix / "bin/cailrun"), *heap, *arguments]


def mpirun(installed: Installation, ranks: int, command: list[str]) -> list[str]:
    """Binds each rank to a processor, if there are enough."""
    cpus = processors()
    start = [*installed.mpirun(), "--mca", "mpi_yield_when_idle", str(int(ranks > len(cpus)))]
    if ranks > len(cpus):
        return [*start, "-np", str(ranks), *command]
    for cpu in cpus[:ranks]:
        start += ["-np", "1", "taskset", "-c", str(cpu), *command, ":"]
    return start[:-1]


@contextlib.contextmanager
def daemon(installed: Installation, environment: dict[str, str], folder: Path,
           run: Run) -> Iterator[int]:
    """One for each run, so that its memory and its counters are that run's. Yields its id."""
    def cailctl(*arguments: str) -> str:
        return subprocess.run([installed.prefix / "bin/cailctl", *arguments], text=True, timeout=20,
                              env=environment, stdout=subprocess.PIPE, check=True).stdout

    with (folder / "daemon.log").open("w") as log:
        process = subprocess.Popen(
            [installed.prefix / "sbin/caild", "--socket", environment["CAIL_SOCKET"]],
            env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            start_new_session=True)
    try:
        cailctl("wait-ready", "--timeout", "10")
        yield process.pid
        stats = cailctl("stats", "--json")
    finally:
        stop(process)
    (folder / "stats.json").write_text(stats)
    run.offloaded_calls = sum(row["calls"] for row in json.loads(stats).values()
                              if isinstance(row, dict) and "paths" in row)
    if run.offloaded_calls == 0:
        raise Failure("no call was offloaded")


def watch(process: subprocess.Popen[bytes], deadline: float) -> int:
    """Returns the peak of the node's memory, sampled from the processor that ranks take last."""
    allowed, peak = os.sched_getaffinity(0), 0
    os.sched_setaffinity(0, processors()[-1:])
    try:
        while process.poll() is None and time.monotonic() < deadline:
            peak = max(peak, node_bytes())
            time.sleep(SAMPLE_SECONDS)
    finally:
        os.sched_setaffinity(0, allowed)
    return peak


@contextlib.contextmanager
def paused(leaders: list[int]) -> Iterator[None]:
    """Stops the process groups that these processes lead, if they do."""
    def send(number: signal.Signals) -> None:
        for leader in leaders:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(leader, number)

    try:
        send(signal.SIGSTOP)
        yield
    finally:
        send(signal.SIGCONT)


def take_turns(process: subprocess.Popen[bytes], daemons: list[int], run: Run, start: float,
               limit: float, deadline: float) -> Iterator[None]:
    """Yields after each turn but the last, and adds only the job's own turns to its time."""
    length = max(run.turn_seconds, FIRST_TURN_SECONDS)
    ranks: list[int] = []
    while True:
        watch(process, min(start + min(length, limit - run.seconds), deadline))
        if process.returncode is None and len(ranks) < run.ranks:
            ranks = descendants(process.pid)
        run.seconds += time.monotonic() - start
        if process.returncode is not None or run.seconds >= limit or time.monotonic() >= deadline:
            return
        with paused([process.pid, *ranks, *daemons]):
            yield
            start, length = time.monotonic(), run.turn_seconds


def measure(installed: Installation, folder: Path, command: list[str], run: Run,
            limit: float, deadline: float) -> Iterator[None]:
    """Fills in the run's measurements, and leaves stdout and stderr in the folder.

    The limit is on the job's own seconds, and the deadline on time.monotonic().
    Yields with the job stopped whenever it is another job's turn."""
    command = mpirun(installed, run.ranks, [*launcher(installed, run.contender), *command])
    (folder / "command").write_text(shlex.join(command) + "\n")
    socket = installed.scratch / f"{run.contender.split()[0]}.sock"
    environment = installed.environment | {"CAIL_SOCKET": str(socket)}
    idle_bytes = node_bytes()
    with contextlib.ExitStack() as stack:
        daemons = [] if run.contender in ("native", "barriers", "control") else [
            stack.enter_context(daemon(installed, environment, folder, run))]
        stdout, stderr = (stack.enter_context((folder / name).open("w"))
                          for name in ("stdout", "stderr"))
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=stdout,
                                   stderr=stderr, stdin=subprocess.DEVNULL, start_new_session=True)
        stack.callback(stop, process)
        if run.turn_seconds:
            # The node's memory is then that of all the jobs.
            yield from take_turns(process, daemons, run, start, limit, deadline)
        else:
            run.peak_bytes = watch(process, min(start + limit, deadline)) - idle_bytes
            run.seconds = time.monotonic() - start
        if process.returncode is None:
            raise Failure(f"no end within {run.seconds:.0f} s")
        if process.returncode:
            raise Failure(f"exit status {process.returncode}")
    if b"runs without the shared heap" in (folder / "stderr").read_bytes():
        raise Failure("the shared heap stood aside")
    if (folder / REPORT).exists():
        run.report = json.loads((folder / REPORT).read_text())
    elif run.contender == "barriers" or f"--report={REPORT}" in shlex.split(run.contender):
        raise Failure(f"it wrote no {REPORT}")
