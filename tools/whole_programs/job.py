"""Runs one job as one contender, and measures its time and the node's memory."""

import contextlib
import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from machine import processors, stop

from .installation import Failure, Installation
from .results import Run

CONTENDERS = ("native", "cail", "heap", "barriers")
REPORT = "report.json"
SAMPLE_SECONDS = 0.005


def node_bytes() -> int:
    """Memory that no file on a disk backs. Unlike smaps, this takes no lock that a rank needs."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields.get(name, 0)) for name in ("AnonPages:", "Shmem:", "PageTables:")) << 10


def launcher(installed: Installation, contender: str) -> list[str]:
    name, *arguments = shlex.split(contender)
    if name == "native":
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
def daemon(installed: Installation, folder: Path, run: Run) -> Iterator[None]:
    """One for each run, so that its memory and its counters are that run's."""
    def cailctl(*arguments: str) -> str:
        return subprocess.run([installed.prefix / "bin/cailctl", *arguments], text=True, timeout=20,
                              env=installed.environment, stdout=subprocess.PIPE, check=True).stdout

    with (folder / "daemon.log").open("w") as log:
        process = subprocess.Popen(
            [installed.prefix / "sbin/caild", "--socket", installed.environment["CAIL_SOCKET"]],
            env=installed.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            start_new_session=True)
    try:
        cailctl("wait-ready", "--timeout", "10")
        yield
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


def measure(installed: Installation, folder: Path, command: list[str], run: Run,
            limit: float) -> None:
    """Fills in the run's measurements, and leaves stdout and stderr in the folder."""
    command = mpirun(installed, run.ranks, [*launcher(installed, run.contender), *command])
    (folder / "command").write_text(shlex.join(command) + "\n")
    idle_bytes = node_bytes()
    with contextlib.ExitStack() as stack:
        if run.contender not in ("native", "barriers"):
            stack.enter_context(daemon(installed, folder, run))
        stdout, stderr = (stack.enter_context((folder / name).open("w"))
                          for name in ("stdout", "stderr"))
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=installed.environment, stdout=stdout,
                                   stderr=stderr, stdin=subprocess.DEVNULL, start_new_session=True)
        stack.callback(stop, process)
        run.peak_bytes = watch(process, start + limit) - idle_bytes
        run.seconds = time.monotonic() - start
        if process.returncode is None:
            raise Failure(f"no end within {limit:.0f} s")
        if process.returncode:
            raise Failure(f"exit status {process.returncode}")
    if b"runs without the shared heap" in (folder / "stderr").read_bytes():
        raise Failure("the shared heap stood aside")
    if (folder / REPORT).exists():
        run.report = json.loads((folder / REPORT).read_text())
    elif run.contender == "barriers" or f"--report={REPORT}" in shlex.split(run.contender):
        raise Failure(f"it wrote no {REPORT}")
