"""The CSV that tools/compare writes and tools/plot reads."""

import csv
from dataclasses import astuple, dataclass, fields
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
PEERS = ("ompi4", "ompi5-ob1", "ompi5-ucx", "ompi5-ucc")
HOST_PEERS = ("ompi4", "impi", "impi-heap", "ompi5-ucc", "ompi5-ucx", "ompi5-ob1", "mpich",
              "mpich-shm", "mpich-p2p", "mvapich", "ompi4-sm")
# Named as MPI's functions are, and in the order in which cail-bench runs them.
COLLECTIVES = ("allreduce", "alltoall", "bcast", "reduce", "allgather", "reduce_scatter_block",
               "gather", "scatter", "barrier", "allgatherv", "alltoallv", "reduce_scatter")
# Of the peers section. A barrier has only size 0, and calls with a block for each rank begin at 64.
SIZES = (8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB, 8 * MIB, 32 * MIB)
HAN = "--mca coll_han_priority 100"
SIMPLE_HAN = HAN + " --mca coll_han_use_simple_allreduce 1"
RING = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 4"
# What each runs between nodes, and its flags. Han, the hierarchical component, has no alltoall. UCX
# is left out, because it would find the nodes to be one machine and use shared memory throughout.
NETWORK_PEERS = {
    "ompi4": ("allreduce,alltoall", "--mca coll ^han"),
    "ompi5-ob1": ("allreduce,alltoall", "--mca coll ^han"),
    "ompi4-han": ("allreduce", HAN),
    "ompi5-han": ("allreduce", HAN),
    "ompi4-han-simple": ("allreduce", SIMPLE_HAN),
    "ompi5-han-simple": ("allreduce", SIMPLE_HAN),
    "ompi4-ring": ("allreduce", f"--mca coll ^han {RING}"),
}
ALL_PEERS = tuple(dict.fromkeys((*PEERS, *HOST_PEERS, "nccl", *NETWORK_PEERS)))


@dataclass(frozen=True)
class Row:
    section: str
    collective: str
    ranks: int
    contender: str  # cail, cail and its settings, cail-forced, cail-shared, copy, or a peer
    bytes: int
    seconds: float
    rounds: int
    hidden: str  # in the overlap section, the share that computation hid
    offloaded: str  # for CAIL, 1 or 0
    daemon_cores: str = ""  # the processor time of one daemon, over the time that passed
    with_read_seconds: str = ""  # from peer-bench: the call, and reading its result
    blocking_seconds: str = ""  # beside a non-blocking call of CAIL's: its blocking form


def write_rows(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in fields(Row))
        writer.writerows(astuple(row) for row in rows)


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [Row(*(field.type(record[field.name]) for field in fields(Row)
                      if field.name in record))
                for record in csv.DictReader(file)]


def select(rows: list[Row], section: str, collective: str, ranks: int) -> list[Row]:
    return [r for r in rows if (r.section, r.collective, r.ranks) == (section, collective, ranks)]


def best(rows: list[Row], *contenders: str) -> dict[int, Row]:
    """The fastest of the contenders at each size, by rising size."""
    ordered = sorted(rows, key=lambda row: (row.bytes, -row.seconds))
    return {row.bytes: row for row in ordered if row.contender in contenders}


def ratios(rows: list[Row], contender: str, *against: str) -> dict[int, float]:
    """How many times faster it is at each size than the best of those peers, or of all."""
    peers = best(rows, *(against or ALL_PEERS))
    return {size: peers[size].seconds / row.seconds
            for size, row in best(rows, contender).items() if size in peers}


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"


def markdown_table(heading: list[str], lines: list[list[str]]) -> str:
    table = [heading, ["---"] * len(heading), *lines]
    return "".join("| " + " | ".join(line) + " |\n" for line in table)


def cail_variants(rows: list[Row]) -> list[str]:
    """The contenders that are CAIL with other settings."""
    return list(dict.fromkeys(row.contender for row in rows if row.contender.startswith("cail ")))
