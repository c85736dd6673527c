"""Runs cail-bench and peer-bench, and makes rows of their output."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import replace

from . import peers
from .peers import family
from .results import COLLECTIVES, Row
from .session import Session, Work, commas

# Where cail-bench's name is not that of the MPI function.
BENCH_NAMES = {"reduce_scatter_block": "reduce_scatter", "reduce_scatter": "reduce_scatterv"}


def run_cail_bench(session: Session, work: Work, contender: str, *flags: str,
                   turn_about: bool = False) -> None:
    """With turn_about, it times ompi4 too."""
    names = [name for name in work.collectives.split(",") if name in session.options.collectives]
    if not names or not session.takes_part(contender):
        return
    work = replace(work, collectives=commas(names))
    largest = min(work.largest, session.options.max_bytes or work.largest)
    buffers = "device" if work.device else "shared" if contender == "cail-shared" else "host"
    program = [session.bench, "--format", "csv", "--buffers", buffers, "--collective",
               "copy" if contender == "copy" else
               commas([BENCH_NAMES.get(name, name) for name in names]),
               "--time", str(session.options.time), "--min", str(min(work.smallest, largest)),
               "--max", str(largest), *work.flags, *flags]
    if not turn_about:
        program += ["--only", "cail" if contender.startswith("cail") else "native"]
    if contender == "nccl":
        program += ["--nccl"]
    if not (outcome := session.job(work, contender, program)):
        return

    output, problem = outcome
    rows = read_cail_bench(work, contender, output)
    session.rows += rows
    session.save()
    # A peer that fails in one collective is tried on the rest, unless it hung from the start.
    if problem and (rows or ("collective,buffers" in output and "no end" not in problem)):
        done = {row.collective for row in rows if row.bytes > 0.99 * largest}
        if failed := [name for name in names if name not in done]:
            session.note(f"{work.section}, {work.ranks} ranks: {contender} stopped in {failed[0]}.")
            run_cail_bench(session, replace(work, collectives=commas(failed[1:])), contender,
                           *flags, turn_about=turn_about)


def read_cail_bench(work: Work, contender: str, output: str) -> list[Row]:
    ours = {BENCH_NAMES.get(name, name): name for name in COLLECTIVES}
    # The peers write warnings, and stray bytes, to standard output.
    lines = re.findall(rf"(?:collective,buffers|(?:{'|'.join(ours)}|copy),"
                       r"(?:host|shared|device)),.*", output)
    names = {"cail": contender, "native": "ompi4" if contender[:4] == "cail" else contender}
    if contender == "cail-heap":
        names["native"] = "ompi4-heap"
    # One process copies for all ranks of a GPU.
    ranks = 4 if contender == "copy" and work.device else work.ranks
    return [Row(work.section, collective, ranks, name,
                int(result["bytes"]) * work.ranks // ranks, float(result[f"{side}_seconds"]),
                int(result["rounds"]), result[f"{side}_hidden"],
                result["offloaded"] if side == "cail" else "",
                result["daemon_cores"] if side == "cail" else "", "",
                result["cail_blocking_seconds"] if side == "cail" else "")
            for result in csv.DictReader(lines)
            if result.get("cail_blocking_seconds") is not None  # or the line was cut short
            for side, name in names.items() if result[f"{side}_seconds"]
            for collective in (work.collectives.split(",") if contender == "copy"
                               else [ours[result["collective"]]])]


def build_peer_bench(session: Session, mpi: str) -> str | None:
    if mpi not in session.built:
        command = peers.build_command(session.scratch, mpi)
        session.built[mpi] = not session.execute(command, limit=60)[1]
    if not session.built[mpi]:
        why = ("it needs mpi.h from the bundle of mpich"
               if mpi == "impi" and "mpich" not in session.families
               else "peer-bench.c did not build; see log.txt")
        session.note(f"{mpi} is left out: {why}.", failure=True)
    return str(session.scratch / f"peer-bench-{mpi}") if session.built[mpi] else None


def offloaded_calls(session: Session) -> dict[str, int]:
    output, problem = session.execute(["cailctl", "stats", "--json"],
                                      {**session.environment, "CAIL_SOCKET": session.sockets[0]})
    if problem:
        raise OSError("caild does not answer")
    stats = json.loads(output)
    return {name: stats.get(name.removesuffix("_block"), {}).get("calls", 0)
            for name in session.options.collectives}


def run_peer_bench(session: Session, work: Work, contender: str, sizes: Sequence[int]) -> None:
    if (contender, work.ranks) in session.broken or not session.takes_part(contender) or \
            not (program := build_peer_bench(session, family(contender))):
        return
    crowded, is_cail = work.ranks > len(session.cpus), contender.startswith("cail")
    sizes = [size for size in sizes if size <= (session.options.max_bytes or size)]
    before = offloaded_calls(session) if is_cail else {}
    if not (outcome := session.job(work, contender, [
            program, *work.flags, *["-y"] * crowded, str(session.options.time), work.collectives,
            commas(sizes or [0])])):
        return

    output, problem = outcome
    name = f"{work.section}, {work.ranks} ranks, {contender}"
    if problem and "row," not in output:
        if family(contender) == "impi" and session.intel_pins:
            session.note("Intel MPI is tried without its own pinning.")
            session.intel_pins = False
            run_peer_bench(session, work, contender, sizes)
        else:
            session.broken.add((contender, work.ranks))
    elif not crowded and f"cpus {commas(session.cpus[:work.ranks])}\n" not in output:
        session.note(f"{name}: left out, because its ranks were not bound as asked.", failure=True)
    else:
        record_peer_bench(session, work, contender, output)
    if is_cail and (native := [name for name, calls in offloaded_calls(session).items()
                               if calls == before[name]]):
        session.note(f"{name}: the daemon counted no {', '.join(native)}.")
    session.save()


def record_peer_bench(session: Session, work: Work, contender: str, output: str) -> None:
    for library in re.findall(r"^library (.*)", output, re.MULTILINE):
        session.note(f"{family(contender)} is {' '.join(library.split())}.")
    for side, collective, size, rounds, seconds, with_read, wrong in re.findall(
            r"row,(\w+),(\w+),(\d+),(\d+),([-+.e\d]+),([-+.e\d]+),(\d+)\n", output):
        name = "ompi4" if side == "native" else contender
        if int(wrong):
            session.note(f"{work.section}, {work.ranks} ranks, {name}: WRONG {collective} "
                         "results, which are left out.", failure=True)
        else:
            session.rows.append(Row(work.section, collective, work.ranks, name, int(size),
                                    float(seconds), int(rounds), "", "", "", with_read))
