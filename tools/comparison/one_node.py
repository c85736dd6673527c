"""The sections that run on one node."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace

from .benchmarks import run_cail_bench, run_peer_bench
from .results import COLLECTIVES, HOST_PEERS, KIB, MIB, PEERS, SIZES
from .session import OFFLOAD_ALL, Session, Work, commas
from .summary import OVERLAP_BYTES

HOST_CONTENDERS = ("cail", "cail-shared", *PEERS, "copy")
LATE_SIZES = (64, 4 * KIB, 256 * KIB)
DEFAULTS_SIZES = (8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB)
LARGE_GATHERS = {"CAIL_GATHER_MIN": "32K", "CAIL_SCATTER_MIN": "32K"}


def in_passes(session: Session, jobs: list[tuple[Work, str]], sizes: Sequence[int]) -> None:
    """Repeated while a whole pass fits, because the speed of a shared host drifts."""
    with session.daemons():
        for done in range(1, session.options.passes + 1):
            left = session.time_left()
            for work, contender in jobs:
                run_peer_bench(session, work, contender, session.options.sizes or sizes)
            if done < session.options.passes and 2 * session.time_left() - left < 5:
                session.note(f"{jobs[0][0].section}: the budget allowed {done} of the passes.")
                break


def against_all(session: Session, section: str, sizes: Sequence[int], *flags: str) -> None:
    heap = ["cail-heap"] if section == "peers" else []
    jobs = []
    for ranks in session.options.ranks or (8, 14):
        work = Work(section, commas(session.options.collectives), ranks, flags=[*flags])
        if ranks > len(session.cpus):
            session.note(f"{section}: {ranks} ranks are left out, for want of processors.")
        else:
            jobs += [(work, name) for name in ("cail", "cail-forced", *heap, *HOST_PEERS)]
    if jobs:
        in_passes(session, jobs, sizes)


def peers(session: Session) -> None:
    against_all(session, "peers", SIZES)


def late(session: Session) -> None:
    against_all(session, "late", LATE_SIZES, "-l", str(session.options.late))
    session.note(f"late: the last rank is {session.options.late:g} us late, "
                 "and the root is rank 0.")


def defaults(session: Session) -> None:
    jobs = [(Work("defaults", commas(session.options.collectives), ranks, flags=["-n"]), "cail")
            for ranks in session.options.ranks or (2, 3, 4, 8, 16, 32)]
    in_passes(session, jobs, DEFAULTS_SIZES)


def host(session: Session) -> None:
    with session.daemons():
        for work in (Work("host", "allreduce", 8, 8, 64 * MIB, settings=OFFLOAD_ALL),
                     Work("host", "alltoall", 8, 64, 64 * MIB),
                     Work("host", "allreduce", 14, 8, 64 * MIB, settings=OFFLOAD_ALL)):
            for contender in HOST_CONTENDERS:
                run_cail_bench(session, work, contender,
                               *(["--time", "0.01"] if contender == "copy" else []))
    session.note("On one node the daemon has two workers, on processors "
                 f"{commas(session.cpus[-2:])}. Host allreduce runs with CAIL_MIN_MSG_SIZE=0, "
                 "and alltoall with the defaults.")


def gpu_runs(session: Session, section: str) -> None:
    both = "allreduce,alltoall"
    with session.daemons():
        for ranks in session.options.ranks or (2, 4):
            # Only the two collectives that have a target at 4 ranks take every power of two.
            fine = Work(section, both, ranks, 32 * KIB, 256 * MIB, device=True)
            rest = [name for name in COLLECTIVES[2 if ranks == 4 else 0:] if name != "barrier"]
            coarse = replace(fine, collectives=commas(rest), largest=128 * MIB,
                             flags=["--factor", "8"], settings=LARGE_GATHERS)
            for work in (fine, coarse) if ranks == 4 else (coarse,):
                for contender in ("cail", "cail-forced", *PEERS[1:], "nccl"):
                    run_cail_bench(session, work, contender, "--min-rounds", "3")
            if ranks == 4:
                run_cail_bench(session, Work(section, both, 1, 4 * fine.smallest, 4 * fine.largest,
                                             device=True), "copy", "--time", "0.02")
                # Staged through the host, larger sizes would take long and never be the best.
                run_cail_bench(session, replace(fine, largest=4 * MIB), "ompi4")


def has_gpu(session: Session, section: str) -> bool:
    name, problem = session.execute(["nvidia-smi", "--query-gpu=name,driver_version",
                                     "--format=csv,noheader"])
    session.note(f"{section}: skipped, no GPU was found." if problem else
                 f"{section}: {name.strip()}. Open MPI 4.1 is staged by the host, up to 4 MiB. "
                 "Gathers and scatters are offloaded from 32 KiB.")
    return not problem


def device(session: Session) -> None:
    if has_gpu(session, "device"):
        gpu_runs(session, "device")


def mps(session: Session) -> None:
    control = shutil.which("nvidia-cuda-mps-control", path=session.environment["PATH"])
    if not control:
        session.note("mps: skipped, nvidia-cuda-mps-control was not found.")
        return
    if not has_gpu(session, "mps"):
        return
    (session.scratch / "mps").mkdir(exist_ok=True)
    session.extra = {f"CUDA_MPS_{name}_DIRECTORY": str(session.scratch / "mps")
                     for name in ("PIPE", "LOG")}
    try:
        if problem := session.execute([control, "-d"])[1]:
            raise OSError(f"MPS did not start: {problem}")
        gpu_runs(session, "mps")
        if not session.execute([control], text="get_server_list\n")[0].strip():
            session.note("mps: no MPS server ran, so these rows are without MPS.", failure=True)
    finally:
        session.execute([control], text="quit\n")
        session.extra = {}


def overlap(session: Session) -> None:
    with session.daemons():
        for ranks in session.options.ranks or (8, 14):
            alone = Work("overlap", "allreduce", ranks, 32 * KIB, OVERLAP_BYTES,
                         ["--overlap", "--factor", "4", "--min-rounds", "12"])
            others = replace(alone, collectives=commas(COLLECTIVES[1:6]), smallest=64 * KIB,
                             largest=2 * MIB, flags=[*alone.flags, "--factor", "6"])
            beside = replace(alone, section="compute", smallest=OVERLAP_BYTES,
                             flags=[*alone.flags, "--compute", str(session.options.compute)])
            for contender in ("cail", "cail-heap"):
                for work in (alone, beside):
                    run_cail_bench(session, work, contender, turn_about=True)
            run_cail_bench(session, others, "cail", turn_about=True)
    session.note("overlap: the computation is twice as long as the call alone; in the rows named "
                 f"compute, {session.options.compute:g} s.")


def training(session: Session) -> None:
    with session.daemons():
        for ranks, (section, flags), contender in itertools.product(
                session.options.ranks or (8, 14),
                (("training", []), ("training-overlap", ["--overlap"])), ("cail", "cail-heap")):
            work = Work(section, "allreduce", ranks, 4 * MIB, 4 * MIB, ["--train", "6", *flags])
            run_cail_bench(session, work, contender, turn_about=True)
