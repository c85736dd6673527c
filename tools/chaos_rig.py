"""The clusters and jobs that tools/chaos harms."""

import fcntl
import json
import os
import platform
import re
import signal
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CAIL_CLUSTER = Path(__file__).resolve().with_name("cail-cluster")
PATIENCE = 120  # seconds; the machine may be very busy
TALLY = struct.Struct("3Q")  # struct tally of chaos_job.c: calls, wrong, pause_us
DAWDLE_US = 10000
# More than can have been in flight, so that they were started after the fault had been healed.
PROOF_CALLS = 4
GLIBC = tuple(int(part) for part in re.findall(r"\d+", platform.libc_ver()[1]))
GUARDS_WRITES = platform.machine() == "x86_64" and GLIBC >= (2, 35)
STOPPING = threading.Event()


class Failure(Exception):
    pass


def command(*words: object) -> str:
    line = [str(word) for word in words]
    try:
        done = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE, check=False)
    except subprocess.TimeoutExpired as expired:
        raise Failure(f"`{' '.join(line)}` hangs") from expired
    if done.returncode != 0:
        raise Failure(f"`{' '.join(line)}` failed: {done.stderr.strip()}")
    return done.stdout


@dataclass
class Layout:
    node_of_rank: list[int]
    assist: bool
    memory: str
    allreduce: str
    alltoall: str
    default_routing: bool  # otherwise every call is offloaded
    channels: int

    @property
    def nodes(self) -> int:
        return max(self.node_of_rank) + 1

    @property
    def map(self) -> str:
        return ",".join(map(str, self.node_of_rank))

    def has_unguarded_writes(self, *collectives: str) -> bool:
        """As docs/reliability.md lists them."""
        algorithms = {"allreduce": self.allreduce, "alltoall": self.alltoall}
        forced = not self.default_routing and any(
            algorithms.get(name, "auto") != "auto" for name in collectives)
        return self.memory == "device" or (
            self.memory == "shared" and (self.nodes > 1 or forced or not GUARDS_WRITES))

    def __str__(self) -> str:
        routing = "default routing" if self.default_routing else f"{self.allreduce}, {self.alltoall}"
        return (f"nodes {self.map}, assist {'on' if self.assist else 'off'}, {self.memory}, "
                f"{routing}, {self.channels} channels")


class Cluster:
    def __init__(self, folder: Path, number: int, layout: Layout, links: str, timeout: int) -> None:
        self.timeout = timeout
        self.folder = folder
        self.layout = layout
        self.links = links
        self.prefix = "10.77.0." if links == "soft-roce" else f"10.{number >> 8 & 255}.{number & 255}."

    def start(self) -> None:
        options = ["--set", f"daemon.timeout={self.timeout}",
                   "--set", f"daemon.assist={'on' if self.layout.assist else 'off'}",
                   "--set", f"network.channels={self.layout.channels}",
                   "--transport", "rdma" if self.links == "soft-roce" else "tcp"]
        if self.links != "none":
            options += ["--addresses", self.prefix]
        if self.links == "namespace":
            self.set_addresses("add")
        command(CAIL_CLUSTER, "start", self.folder, self.layout.nodes, *options)

    def stop(self) -> None:
        if (self.folder / "nodes").exists():
            command(CAIL_CLUSTER, "stop", self.folder)

    def check_logs(self) -> None:
        for log in self.folder.glob("*.log"):
            if re.search(r"ERROR: \w+Sanitizer|runtime error:", log.read_text(errors="replace")):
                raise Failure(f"{log.name} holds a sanitizer's report")

    def cailctl(self, node: int, *words: str) -> str:
        return command("env", f"CAIL_SOCKET={self.folder}/node{node}.sock", "cailctl", *words)

    def ask(self, node: int, query: str) -> Any:
        return json.loads(self.cailctl(node, query, "--json"))

    def collectives(self, node: int) -> list[Any]:
        """The counters of each."""
        return [counts for counts in self.ask(node, "stats").values()
                if isinstance(counts, dict) and "paths" in counts]

    def offloaded_calls(self, node: int) -> int:
        """For each of the node's ranks. Device buffers count only if the daemon opened them."""
        calls: int = sum(
            counts["paths"]["daemon_device"] if self.layout.memory == "device" else counts["calls"]
            for counts in self.collectives(node))
        return calls // self.layout.node_of_rank.count(node)

    def routes_as_asked(self, node: int) -> bool:
        """Default routing leaves small calls to MPI. Otherwise every collective is offloaded."""
        rows = self.collectives(node)
        if self.layout.default_routing:
            return any(counts["native"]["too_small"] > 0 for counts in rows)
        return all(counts["calls"] > 0 for counts in rows)

    def groups_formed(self) -> tuple[int, int]:
        """Changes whenever the job forms a new group."""
        return self.pid(0), self.ask(0, "stats")["groups"]["formed"]

    def pid(self, node: int) -> int:
        return int((self.folder / f"node{node}.pid").read_text())

    def signal(self, node: int, number: int) -> None:
        try:
            os.kill(self.pid(node), number)
        except ProcessLookupError as error:
            raise Failure(f"node {node} has died by itself") from error

    def restart(self, node: int) -> None:
        # A dying process loses its command line, which cail-cluster watches, before its lock.
        with (self.folder / f"node{node}.sock.lock").open() as lock:
            deadline = time.monotonic() + PATIENCE
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.flock(lock, fcntl.LOCK_UN)
                    break
                except BlockingIOError as error:
                    if time.monotonic() > deadline:
                        raise Failure(f"node {node} does not stop") from error
                    time.sleep(0.02)
        command(CAIL_CLUSTER, "restart", self.folder, node)

    def set_addresses(self, verb: str) -> None:
        for node in range(self.layout.nodes):
            command("ip", "address", verb, f"{self.prefix}{node + 1}/32", "dev", "lo")

    def reset_links(self, first: int) -> None:
        """Those that one node has accepted. A node that has only dialled has none."""
        for step in range(self.layout.nodes):
            address = f"{self.prefix}{(first + step) % self.layout.nodes + 1}"
            if command("ss", "-HKtn", "state", "established", "src", address):
                return

    @contextmanager
    def harmed(self, fault: str, node: int) -> Iterator[None]:
        if fault in ("kill", "restart"):
            self.signal(node, signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            yield
            self.restart(node)
        elif fault in ("pause", "freeze"):
            self.signal(node, signal.SIGSTOP)
            yield
            self.signal(node, signal.SIGCONT)
        elif fault == "drain":
            self.cailctl(node, "drain")
            yield
            self.cailctl(node, "resume")
        elif fault == "reset":
            self.reset_links(node)
            yield
        elif self.links == "soft-roce":
            command("ip", "link", "set", f"port{node + 1}", "nomaster")
            yield
            command("ip", "link", "set", f"port{node + 1}", "master", "switch")
        else:
            self.set_addresses("delete")
            yield
            self.set_addresses("add")


class Job:
    def __init__(self, cluster: Cluster, program: Path, preload: str) -> None:
        self.cluster = cluster
        self.folder = cluster.folder
        self.program = program
        self.preload = preload
        self.tallies = [self.folder / f"rank-{i}" for i in range(len(cluster.layout.node_of_rank))]
        self.mpirun: subprocess.Popen[bytes] | None = None
        self.calls = 0  # of the runs that have ended

    def environment(self) -> dict[str, str]:
        layout = self.cluster.layout
        open_mpi = {"rmaps_base_oversubscribe": "1", "hwloc_base_binding_policy": "none",
                    "mpi_yield_when_idle": "1", "pml": "ob1", "btl": "self,vader",
                    "oob_tcp_if_include": "lo",  # a namespace has no other interface
                    "btl_vader_single_copy_mechanism": "none"}
        routing = {"CAIL_MIN_MSG_SIZE": "0", "CAIL_ALGO": layout.allreduce,
                   "CAIL_ALLTOALL_ALGO": layout.alltoall}
        heap = {"CAIL_SHARED_HEAP": "1"} if layout.memory == "heap" else {}
        inherited = {name: value for name, value in os.environ.items() if name not in routing}
        return {**{f"OMPI_MCA_{name}": value for name, value in open_mpi.items()}, **inherited,
                # Jobs that share this folder remove it under each other.
                "OMPI_MCA_orte_tmpdir_base": str(self.folder),
                "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
                "ASAN_OPTIONS": "detect_leaks=0", **heap,
                **({} if layout.default_routing else routing)}

    def start(self, seed: int) -> None:
        layout = self.cluster.layout
        for tally in self.tallies:
            tally.write_bytes(TALLY.pack(0, 0, DAWDLE_US))
        line = ["mpirun", "-np", len(self.tallies), CAIL_CLUSTER, "exec", self.folder, layout.map,
                "env", f"LD_PRELOAD={self.preload}", self.program, self.folder, seed, layout.memory]
        with (self.folder / "job.log").open("wb") as log:
            self.mpirun = subprocess.Popen([str(word) for word in line], env=self.environment(),
                                           stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def output(self) -> str:
        return (self.folder / "job.log").read_text(errors="replace")

    def set_pause(self, microseconds: int) -> None:
        for tally in self.tallies:
            with tally.open("r+b") as file:
                os.pwrite(file.fileno(), struct.pack("Q", microseconds), 16)

    def hurry(self) -> None:
        """Call without pause, so that a fault is likely to strike inside a call."""
        self.set_pause(0)

    def dawdle(self) -> None:
        """Leave the processors to the other clusters."""
        self.set_pause(DAWDLE_US)

    def checked_calls(self) -> int:
        """Of the slowest rank. Raises if any rank has seen a wrong result."""
        tallies = [TALLY.unpack(tally.read_bytes()) for tally in self.tallies]
        if any(wrong for _, wrong, _ in tallies):
            raise Failure(f"wrong result:\n{self.output()}")
        return int(min(calls for calls, _, _ in tallies))

    def has_ended(self) -> bool:
        assert self.mpirun
        if STOPPING.is_set():
            raise Failure("interrupted")
        if self.mpirun.poll() is None:
            return False
        self.calls += self.checked_calls()
        return True

    def await_offloading(self) -> bool:
        """True once every node has counted new calls; False if the job has ended."""
        deadline = time.monotonic() + PATIENCE
        for node in range(self.cluster.layout.nodes):
            goal = self.cluster.offloaded_calls(node) + PROOF_CALLS
            calls, moved = self.checked_calls(), time.monotonic()
            while (self.cluster.offloaded_calls(node) < goal
                   or not self.cluster.routes_as_asked(node)):
                if self.has_ended():
                    return False
                if self.checked_calls() != calls:
                    calls, moved = self.checked_calls(), time.monotonic()
                if time.monotonic() > deadline:
                    hangs = time.monotonic() - moved > PATIENCE / 2
                    raise Failure(f"the job {'hangs' if hangs else 'stays native'} after call "
                                  f"{calls}:\n{self.output()}")
                time.sleep(0.15)
        return True

    def explain_failure(self, fault: str) -> str:
        """Name the documented case that has ended the job, or raise."""
        layout, output = self.cluster.layout, self.output()
        lost = re.findall(rf"(\w+) of \d+, in place, .*{layout.memory}\): "
                          ".*overwriting part of its input", output)
        if fault in ("kill", "freeze") and lost and layout.has_unguarded_writes(*lost):
            return "input lost"
        # The abort does not name its call.
        at_risk = layout.has_unguarded_writes("allreduce", "alltoall")
        if at_risk and fault == "freeze" and "may yet write" in output:
            return "aborted"
        raise Failure(f"the job failed after a {fault}:\n{output}")

    def finish(self) -> None:
        assert self.mpirun
        (self.folder / "quit").touch()
        deadline = time.monotonic() + PATIENCE
        while not self.has_ended():
            if time.monotonic() > deadline:
                raise Failure(f"the job hangs at its end:\n{self.output()}")
            time.sleep(0.05)
        if self.mpirun.returncode != 0:
            raise Failure(f"the job failed at its end:\n{self.output()}")

    def kill(self) -> None:
        if self.mpirun and self.mpirun.poll() is None:
            self.mpirun.terminate()
            try:
                self.mpirun.wait(10)
            except subprocess.TimeoutExpired:
                self.mpirun.kill()
                self.mpirun.wait()
