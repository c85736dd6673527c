"""One invocation of tools/compare: its libraries, daemons, jobs and notes."""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from machine import describe_processors, processors, stop

from . import peers
from .peers import Environment, family
from .results import Row, write_rows
from .summary import summary

OMPI4_FLAGS = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
OFFLOAD_ALL = {"CAIL_MIN_MSG_SIZE": "0"}

# Runs as each rank. Binding here is the same under every mpirun.
RANK_SCRIPT = """#!/bin/bash
read -ra cpus <<<"$1"
read -ra sockets <<<"$2"
rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} ranks=${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}
export CAIL_SOCKET=${sockets[rank * ${#sockets[@]} / ranks]}
exec taskset -c "${cpus[rank % ${#cpus[@]}]}" env "${@:3}"
"""


@dataclass
class Work:
    """What all contenders of one comparison run."""
    section: str
    collectives: str
    ranks: int
    smallest: int = 0  # for cail-bench
    largest: int = 0
    flags: list[str] = field(default_factory=list)  # for the benchmark
    device: bool = False
    mpirun: list[str] = field(default_factory=list)  # with flags, in place of that for one node
    cpus: list[int] = field(default_factory=list)  # of each rank, in place of all in turn
    settings: Environment = field(default_factory=dict)  # CAIL's


def commas(items: Sequence[object]) -> str:
    return ",".join(map(str, items))


class Session:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.started = time.monotonic()
        self.log = (options.output / "log.txt").open("w", buffering=1)
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self.failed = False
        self.cpus = processors()
        self.sockets: list[str] = []
        self.extra: Environment = {}  # for daemons and jobs alike
        prefix = options.prefix
        # Container images switch this off, which would slow the peers' large messages.
        os.environ.pop("OMPI_MCA_btl_vader_single_copy_mechanism", None)
        self.bench = str(prefix / "bin/cail-bench")
        self.environment = {
            **os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PATH": f"{prefix}/bin:{prefix}/sbin:{os.environ['PATH']}:/usr/local/nvidia/bin",
            "LD_LIBRARY_PATH": f"{prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        }
        self.peer_environment: Environment = {}  # Open MPI 5's
        self.families = {"ompi4"}
        self.built: dict[str, bool] = {}  # whether peer-bench could be, for each family
        self.broken: set[tuple[str, int]] = set()  # contenders and rank counts that gave nothing
        self.intel_pins = True
        self.mpirun = shutil.which("mpirun.openmpi") or "mpirun"
        self.write("rank", RANK_SCRIPT)

    def write(self, name: str, text: str, mode: int = 0o700) -> str:
        path = self.scratch / name
        path.touch(mode)
        path.write_text(text)
        return str(path)

    def note(self, text: str, failure: bool = False) -> None:
        self.failed |= failure
        if text not in self.notes:
            self.notes.append(text)
            print(text, file=sys.stderr, flush=True)

    def save(self) -> str:
        write_rows(self.options.output / "results.csv", self.rows)
        text = summary(self.rows) + "\n" + "".join(f"- {note}\n" for note in self.notes)
        (self.options.output / "summary.md").write_text(text)
        return text

    def time_left(self) -> float:
        return self.options.budget - (time.monotonic() - self.started)

    def execute(self, command: list[str], environment: Environment | None = None,
                limit: float = 15, text: str = "") -> tuple[str, str]:
        """Returns the output, complete or not, and why the command failed, or ''."""
        print(f"$ {shlex.join(command)}", file=self.log)
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                process = subprocess.Popen(
                    command, env={**(environment or self.environment), **self.extra},
                    stdin=subprocess.PIPE, stdout=output, stderr=self.log, start_new_session=True)
            except OSError as error:
                return "", str(error)
            try:
                process.communicate(text.encode(), limit)
                problem = f"exit status {process.returncode}" if process.returncode else ""
            except subprocess.TimeoutExpired:
                problem = f"no end within {limit:.0f} s"
            finally:
                stop(process)
            output.seek(0)
            return output.read(), problem

    def unpack(self, bundle: Path) -> None:
        _, problem = self.execute(["tar", "-xf", str(bundle), "-C", str(self.scratch)], limit=60)
        found = {name for name in peers.BUNDLES if (self.scratch / name).exists()} - self.families
        if problem or not found:
            self.note(f"{bundle} is left out: {problem or 'it holds no new peer'}.", failure=True)
            for name in found:
                shutil.rmtree(self.scratch / name)
        elif found == {"ompi5"}:
            self.open_ompi5(bundle)
        else:
            self.families |= found

    def open_ompi5(self, bundle: Path) -> None:
        listing, _ = self.execute(["bash", "-c", 'source "$0" && env -0',
                                   str(self.scratch / "ompi5/env.sh")])
        environment = dict(entry.split("=", 1) for entry in listing.split("\0") if "=" in entry)
        if f"{self.scratch}/ompi5/lib/libmpi" not in \
                self.execute(["ldd", self.bench], environment)[0]:
            self.note(f"Open MPI 5 is left out: cail-bench cannot use {bundle}.", failure=True)
            shutil.rmtree(self.scratch / "ompi5")
        else:
            self.families.add("ompi5")
            self.peer_environment = environment
            if "network" in self.options.sections and \
                    not (self.scratch / "ompi5/lib/libhide-loopback.so").exists():
                self.note(f"{bundle} is too old for the network section; make it anew.")

    def describe_machine(self) -> None:
        self.note(f"{describe_processors()}. Ranks take processors {commas(self.cpus)} in turn, "
                  "and are not bound when they outnumber them.")
        versions = [self.execute(command, environment)[0].partition("\n")[0]
                    for command, environment in (
                        ([self.bench, "--version"], None), ([self.mpirun, "--version"], None),
                        *([(["mpirun", "--version"], self.peer_environment)]
                          if self.peer_environment else []))]
        self.note("; ".join(versions) + ". CAIL runs over the first Open MPI.")

    @contextlib.contextmanager
    def daemons(self, nodes: Sequence[list[int]] = (),
                variant: Sequence[str] = ()) -> Iterator[None]:
        """A daemon within each node's processors, or one with workers on the last two of all."""
        processes = []
        self.sockets = [str(self.scratch / f"node{i}.sock") for i in range(len(nodes) or 1)]
        key = self.write("key", os.urandom(32).hex(), 0o600)
        try:
            for i, socket in enumerate(self.sockets):
                settings = [f"daemon.socket={socket}"]
                if nodes:
                    settings += ["network.listen=127.0.0.1:0", "network.transport=tcp",
                                 f"network.key_file={key}"]
                else:
                    settings += [f"daemon.worker_cpus={commas(self.cpus[-2:])}",
                                 f"daemon.workers={len(self.cpus[-2:])}"]
                text = "".join("[{}]\n{}\n".format(*setting.split(".", 1))
                               for setting in [*settings, *self.options.set, *variant])
                processes.append(subprocess.Popen(
                    ["taskset", "-c", commas(nodes[i] if nodes else self.cpus),
                     "caild", "-c", self.write(f"node{i}.conf", text, 0o600)],
                    env={**self.environment, **self.extra}, stdin=subprocess.DEVNULL,
                    stdout=self.log, stderr=self.log, start_new_session=True))
                if self.execute(["cailctl", "wait-ready", "--timeout", "5"],
                                {**self.environment, "CAIL_SOCKET": socket})[1]:
                    raise OSError("caild did not start")
            yield
            stats = self.execute(["cailctl", "stats"],
                                 {**self.environment, "CAIL_SOCKET": self.sockets[0]})[0]
            print(stats, file=self.log)
        finally:
            for process in processes:
                stop(process)

    def mpi(self, contender: str) -> tuple[str, Environment]:
        if contender.startswith("ompi5"):
            return "mpirun", self.peer_environment
        return self.mpirun, self.environment

    def launcher(self, work: Work, contender: str) -> tuple[list[str], Environment]:
        crowded = work.ranks > len(self.cpus)
        if family(contender) in peers.HYDRA_FAMILIES:
            command, environment = peers.hydra(self.scratch, contender,
                                               commas(self.cpus[:work.ranks]))
            environment |= {} if self.intel_pins else peers.INTEL_UNPINNED
        else:
            mpirun, environment = self.mpi(contender)
            if work.mpirun:
                command = [*work.mpirun]
            elif contender.startswith("ompi5"):
                name = f"PEER_{contender[6:].upper()}_{'CUDA' if work.device else 'HOST'}"
                command = [mpirun, *environment[name].split()]
            else:
                command = [mpirun, *OMPI4_FLAGS]
            command += ["--mca", "coll_sm_priority", "100"] if contender == "ompi4-sm" else []
            command += ["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle",
                        str(int(crowded))]

        settings = peers.rank_settings(self.scratch, contender, work.ranks, environment)
        if contender.startswith("cail"):
            settings = {"LD_PRELOAD": f"{self.options.prefix}/lib/libcail.so", **work.settings,
                        **(OFFLOAD_ALL if contender == "cail-forced" else {})}
        if contender == "cail-heap":
            settings["LD_PRELOAD"] += f":{self.options.prefix}/lib/libcail-heap.so"
            settings["CAIL_SHARED_HEAP"] = "1"
        return [*command, "-np", str(work.ranks), str(self.scratch / "rank"),
                ("," if crowded else " ").join(map(str, work.cpus or self.cpus)),
                " ".join(self.sockets),
                *(f"{name}={value}" for name, value in settings.items())], environment

    def takes_part(self, contender: str) -> bool:
        if contender.split()[0] not in self.options.contenders:
            return False
        if family(contender) not in self.families:
            self.note(f"{family(contender)} is left out: no --peer-bundle has it.")
        return family(contender) in self.families

    def job(self, work: Work, contender: str, program: list[str]) -> tuple[str, str] | None:
        """What execute() returns, or None if there was no time."""
        what = work.collectives if work.collectives.count(",") < 2 else "collectives"
        name = f"{work.section} {what}, {work.ranks} ranks, {contender}"
        if self.time_left() < 2:
            self.note(f"{name}: not run, the time budget is spent.", failure=True)
            return None

        command, environment = self.launcher(work, contender)
        start = time.monotonic()
        output, problem = self.execute([*command, *program], environment,
                                       min(self.options.timeout, self.time_left()))
        print(output, file=self.log)
        print(f"{time.monotonic() - start:5.1f} s  {name}", file=sys.stderr, flush=True)
        if problem:
            self.note(f"{name}: {problem}; see log.txt.", failure=True)
        return output, problem
