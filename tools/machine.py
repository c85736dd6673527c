"""The processors and processes of the machine that a measurement runs on."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path


def core_of(cpu: int) -> int:
    """The first thread of the processor's core."""
    path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return int(path.read_text().replace("-", ",").split(",")[0]) if path.exists() else cpu


def processors() -> list[int]:
    """The allowed processors: one thread of each core first, then their siblings."""
    return sorted(os.sched_getaffinity(0), key=lambda cpu: (core_of(cpu) != cpu, cpu))


def processor_fact(name: str) -> str:
    """A field of /proc/cpuinfo."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def describe_processors() -> str:
    return (f"{len(processors())} processors ({processor_fact('model name')}), "
            f"Linux {os.uname().release}")


def exit_on_signals() -> None:
    """Jobs and daemons have sessions of their own, so only the caller's clean-up ends them."""
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda *_: sys.exit(1))


def descendants(pid: int) -> list[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(path.name)] = int((path / "stat").read_bytes().rpartition(b")")[2].split()[1])
    found = [pid]
    for parent in found:
        found.extend(child for child in parents if parents[child] == parent)
    return found[1:]


def stop(process: subprocess.Popen[bytes]) -> None:
    # Ranks have process groups of their own, and one left spinning would slow every later job.
    ranks = descendants(process.pid) if process.poll() is None else []
    for ending in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
    for pid in ranks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
