"""Private daemons, and jobs whose ranks are forked, because importing PyTorch takes seconds."""

import faulthandler
import functools
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, ClassVar

import cail_torch
import torch
import torch.distributed as dist
import torch.distributed.tensor  # which assert_close() would import in every rank

CAIL_CLUSTER = Path(__file__).resolve().parents[2] / "tools/cail-cluster"


@dataclass
class Cluster:
    folder: Path
    nodes: int  # with 0, no daemon runs and none can be started

    def socket(self, node: int) -> str:
        return str(self.folder / f"node{node}.sock") if self.nodes else "absent.sock"

    def ask(self, command: str, node: int = 0) -> Any:
        environment = {**os.environ, "CAIL_SOCKET": self.socket(node)}
        words = ["cailctl", command, "--json"]  # Its status is 1 if there is a stall.
        answer = subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=False)
        return json.loads(answer.stdout)

    def count(self, *paths: str) -> list[int]:
        """Counters such as allreduce.calls, each summed over the nodes."""
        stats = [self.ask("stats", node) for node in range(self.nodes)]
        return [
            sum(functools.reduce(lambda part, key: part[key], path.split("."), s) for s in stats)
            for path in paths
        ]

    def signal(self, node: int, number: int = signal.SIGKILL) -> None:
        os.kill(self._pid(node), number)

    def _pid(self, node: int) -> int:
        return int((self.folder / f"node{node}.pid").read_text())

    def restart(self, node: int) -> None:
        """After it was killed. It keeps its socket while the driver takes its context apart."""
        wait_until(lambda: _has_exited(self._pid(node)))
        self.control("restart", str(node))

    def control(self, verb: str, *arguments: str) -> None:
        command = [str(CAIL_CLUSTER), verb, str(self.folder), *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _has_exited(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


@contextmanager
def start_cluster(nodes: int, *settings: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="cail-torch.") as folder:
        cluster = Cluster(Path(folder), nodes)
        if not nodes:
            yield cluster
            return
        options = [word for setting in settings for word in ("--set", setting)]
        cluster.control("start", str(nodes), "--transport", "tcp", *options)
        try:
            yield cluster
        finally:
            cluster.control("stop")


@dataclass
class Rank:
    index: int
    size: int
    device: torch.device
    cluster: Cluster
    store: dist.Store

    def meet(self, name: str) -> None:
        """Wait for all ranks without a collective."""
        self.store.set(f"{name}/{self.index}", "")
        self.store.wait([f"{name}/{other}" for other in range(self.size)])


@dataclass
class Job:
    cluster: Cluster
    ranks: int
    device: str = "cpu"
    environment: Mapping[str, str] | None = None
    statuses: tuple[int, ...] = (0,)  # with which a rank may exit
    seconds: ClassVar[float] = 100

    def run(self, program: Callable[..., None], *arguments: object) -> str:
        """Returns what the ranks have printed."""
        with tempfile.TemporaryDirectory(dir=self.cluster.folder) as folder:
            context: Any = multiprocessing.get_context(_start_method(self.device))
            ranks = [
                context.Process(
                    target=self._be_rank, args=(index, folder, self.seconds, program, arguments)
                )
                for index in range(self.ranks)
            ]
            for rank in ranks:
                rank.start()
            deadline = time.monotonic() + self.seconds
            while (living := [rank.sentinel for rank in ranks if rank.is_alive()]) and (
                all(rank.exitcode in (None, *self.statuses) for rank in ranks)
                and time.monotonic() < deadline
            ):
                wait(living, 0.1)
            statuses = [rank.exitcode for rank in ranks]
            for rank in ranks:
                rank.kill()
                rank.join()
            errors = Path(folder, "errors").read_text()
        if any(status not in self.statuses for status in statuses):
            raise RuntimeError(f"{program.__name__} ended with {statuses}:\n{errors[-6000:]}")
        return errors

    def _be_rank(
        self,
        index: int,
        folder: str,
        seconds: float,
        program: Callable[..., None],
        arguments: tuple[object, ...],
    ) -> None:
        errors = os.open(f"{folder}/errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(errors, 1)
        os.dup2(errors, 2)
        faulthandler.enable()
        faulthandler.dump_traceback_later(max(seconds - 1 + index / 100, 1))
        os.environ.update(
            CAIL_SOCKET=self.cluster.socket(index % max(self.cluster.nodes, 1)),
            XDG_RUNTIME_DIR=folder,
            GLOO_SOCKET_IFNAME="lo",
            **(self.environment or {}),
        )
        Path(folder, f"cail-{os.geteuid()}").touch()  # in the way of the user's own daemon
        torch.set_num_threads(1)
        try:
            cail_torch.register()
            store = dist.FileStore(f"{folder}/store", -1)
            device = torch.device("cuda:0" if self.device == "cuda" else "cpu")
            dist.init_process_group("cail", store=store, rank=index, world_size=self.ranks)
            rank = Rank(index, self.ranks, device, self.cluster, store)
            program(rank, *arguments)
            rank.meet("end")
            dist.destroy_process_group()
        except BaseException:  # noqa: BLE001
            os.write(2, f"rank {index}: {traceback.format_exc()}".encode())
            os._exit(70)


def _use_gpu() -> None:
    os.close(2)
    torch.zeros(1, device="cuda")


@functools.cache
def _start_method(device: str) -> str:
    """CUDA does not survive a fork if an import has initialised it."""
    if device == "cpu":
        return "fork"
    trial = multiprocessing.get_context("fork").Process(target=_use_gpu)
    trial.start()
    trial.join()
    return "fork" if trial.exitcode == 0 else "spawn"


@contextmanager
def raises(*parts: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        assert all(part in str(error) for part in parts), f"expected {parts} in: {error}"
    else:
        raise AssertionError(f"no exception with {parts}")


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
