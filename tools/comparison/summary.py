"""The targets that the results of tools/compare are held to, and the report on them."""

import statistics
from dataclasses import dataclass, replace

from .results import (
    ALL_PEERS,
    COLLECTIVES,
    KIB,
    MIB,
    SIZES,
    Row,
    best,
    cail_variants,
    markdown_table,
    ratios,
    select,
    size_name,
)

Series = dict[int, float]


@dataclass(frozen=True)
class Target:
    section: str
    collective: str
    ranks: int
    contender: str
    smallest: int
    largest: int
    ratio: float


TARGETS = [
    *(Target("host", "allreduce", ranks, contender, smallest, largest, ratio)
      for contender, smallest, largest, ratio in (("cail", 32 * KIB, 64 * MIB, 2),
                                                  ("cail-shared", 32 * KIB, 64 * MIB, 2.7),
                                                  ("cail", 8, 16 * KIB, 1.5))
      for ranks in (8, 14)),
    Target("host", "alltoall", 8, "cail", 64, 64 * MIB, 1.3),
    Target("host", "alltoall", 8, "cail-shared", 64, 64 * MIB, 1.7),
    *(Target(section, collective, 4, "cail", 32 * KIB, 256 * MIB, ratio)
      for section, ratio in (("device", 4), ("mps", 3))
      for collective in ("allreduce", "alltoall")),
]
NETWORK_TARGETS = [
    Target("network", "allreduce", 12, "cail", 32 * KIB, 16 * MIB, 2),
    Target("network", "allreduce", 12, "cail", 4, 16 * KIB, 1.2),
    Target("network", "alltoall", 12, "cail", 48, 32 * KIB, 1.5),
    Target("network", "alltoall", 12, "cail", 64 * KIB, 16 * MIB, 1),
]
OVERLAP_BYTES = 8 * MIB
COPY_BYTES, COPY_TARGET = 256 * MIB, 0.9
# Against the best of all MPIs, for the sizes under SMALL_BELOW and from there on, or for all.
PEER_TARGETS = {"allreduce": (1.4, 1.7), "alltoall": (2.3, 1.1), "bcast": (1.3,), "reduce": (1.3,),
                "allgather": (1.3,), "reduce_scatter_block": (1.3,), "alltoallv": (1.2,),
                "barrier": (1.1,)}
# With the shared heap, for the sizes from HEAP_FROM on.
HEAP_TARGETS, HEAP_FROM = {"allreduce": 2.3, "alltoall": 1.3}, 256 * KIB
SMALL_BELOW, PEER_FLOOR = 32 * KIB, 0.85
DEFAULTS_TARGET = 0.95
UCC_TARGET = 2


def verdict(value: float, target: float) -> str:
    return "met" if value >= target else "MISSED"


def target_line(rows: list[Row], target: Target) -> list[str]:
    def within(size: int) -> bool:
        # An alltoall's size is rounded down to whole elements for each rank.
        return target.smallest - 4 * target.ranks * (target.collective == "alltoall") <= size \
            <= target.largest

    chosen = select(rows, target.section, target.collective, target.ranks)
    found = {size: r for size, r in ratios(chosen, target.contender).items() if within(size)}
    name = (f"{target.section} {target.collective}, {target.ranks} ranks, {target.contender}, "
            f"{size_name(target.smallest)} to {size_name(target.largest)}")
    if not found:
        return [name, f"{target.ratio}x", "", "not measured"]

    mean = statistics.geometric_mean(found.values())
    own = best(chosen, target.contender)
    detail = f"{mean:.2f}x ({min(found.values()):.2f} to {max(found.values()):.2f})"
    if native := sum(own[size].offloaded == "0" for size in found):
        detail += f", {native} of {len(found)} sizes not offloaded"
    if target.section == "network" and all(own[size].daemon_cores for size in found):
        cores = statistics.mean(float(own[size].daemon_cores) for size in found)
        detail += f", {cores:.2f} cores a daemon"
    complete = max(found) > target.largest * 0.99
    return [name, f"{target.ratio}x", detail,
            verdict(mean, target.ratio) if complete else f"only to {size_name(max(found))}"]


def copy_line(rows: list[Row]) -> list[str]:
    chosen = select(rows, "mps", "allreduce", 4)
    cail, copy = (best(chosen, name).get(COPY_BYTES) for name in ("cail", "copy"))
    line = [f"mps allreduce at {size_name(COPY_BYTES)}, of copy bandwidth", f"{COPY_TARGET:.0%}"]
    if not cail or not copy:
        return [*line, "", "not measured"]
    share = copy.seconds / cail.seconds
    return [*line, f"{share:.0%}", verdict(share, COPY_TARGET)]


def targets_table(rows: list[Row]) -> str:
    def measured(section: str) -> bool:
        return any(r.section == section and r.collective in COLLECTIVES[:2] for r in rows)

    lines = [target_line(rows, target) for target in TARGETS if measured(target.section)]
    lines += [target_line(rows, replace(target, contender=contender))
              for target in NETWORK_TARGETS if measured("network")
              for contender in ("cail", *cail_variants(rows))]
    lines += [copy_line(rows)] if measured("mps") else []
    return titled("Allreduce and alltoall", ["Work", "Target", "Measured", "Verdict"], lines)


def titled(title: str, heading: list[str], lines: list[list[str]]) -> str:
    return f"### {title}\n\n{markdown_table(heading, lines)}\n" if lines else ""


def by_collective(rows: list[Row]) -> dict[str, list[Row]]:
    return {name: chosen for name in COLLECTIVES
            if (chosen := [row for row in rows if row.collective == name])}


def mean(series: Series) -> str:
    return f"{statistics.geometric_mean(series.values()):.2f}" if series else ""


def worst(series: Series) -> str:
    size = min(series, key=series.__getitem__, default=0)
    return f"{series[size]:.2f}" + (f" at {size_name(size)}" if size else "") if series else ""


def peer_line(name: str, rows: list[Row], contender: str, target: float,
              sizes: list[int]) -> list[list[str]]:
    """With no target, only the floor counts. The verdict is whole if all the sizes are there."""
    if not (found := ratios(rows, contender)):
        return []
    judged = verdict(statistics.geometric_mean(found.values()), target)
    if judged == "met" and min(found.values()) < PEER_FLOOR:
        judged = f"MISSED: under {PEER_FLOOR}"
    if missing := len(set(sizes) - set(found)):
        judged += f", {missing} of {len(sizes)} sizes not measured"
    with_read = [replace(row, seconds=float(row.with_read_seconds)) for row in rows
                 if row.with_read_seconds]
    return [[name, mean(found), worst(found), str(target or ""), judged,
             mean(ratios(rows, contender, "ompi4")), mean(ratios(with_read, contender))]]


def peers_table(title: str, rows: list[Row], contender: str) -> str:
    lines = []
    for name, chosen in by_collective(rows).items():
        sizes = [0] if name == "barrier" else \
            [*SIZES[0 if name in ("allreduce", "bcast", "reduce") else 1:]]
        if contender == "cail-heap":
            lines += peer_line(f"{name} from {size_name(HEAP_FROM)}",
                               [row for row in chosen if row.bytes >= HEAP_FROM], contender,
                               HEAP_TARGETS.get(name, 0), [s for s in sizes if s >= HEAP_FROM])
            continue
        targets = PEER_TARGETS.get(name, (0,))
        if len(targets) == 1:
            lines += peer_line(name, chosen, contender, targets[0], sizes)
            continue
        for small, target in zip((True, False), targets):
            lines += peer_line(f"{name} {'under' if small else 'from'} {size_name(SMALL_BELOW)}",
                               [row for row in chosen if (row.bytes < SMALL_BELOW) == small],
                               contender, target, [s for s in sizes if (s < SMALL_BELOW) == small])
    return titled(f"{title}: best peer over CAIL",
                  ["Call", "Mean", "Worst", "Target", "Verdict", "MPI beneath", "With read"], lines)


def grid(title: str, cells: dict[str, dict[int, str]]) -> str:
    sizes = sorted({size for line in cells.values() for size in line})
    return titled(title, ["Call", *map(size_name, sizes)],
                  [[name, *(line.get(size, "") for size in sizes)]
                   for name, line in cells.items() if line])


def sizes_table(title: str, rows: list[Row], contender: str) -> str:
    return grid(f"{title}: at each size",
                {name: {size: f"{ratio:.2f}" for size, ratio in ratios(chosen, contender).items()}
                 for name, chosen in by_collective(rows).items()})


def late_table(title: str, rows: list[Row], contender: str) -> str:
    def line(chosen: list[Row]) -> dict[int, str]:
        columns = best(chosen, contender), best(chosen, "ompi4"), best(chosen, *ALL_PEERS)
        return {size: " / ".join(f"{column[size].seconds * 1e6:.1f}" if size in column else "-"
                                 for column in columns) for size in columns[0]}

    return grid(f"{title}: mean microseconds of the others, CAIL / MPI beneath / best peer",
                {name: line(chosen) for name, chosen in by_collective(rows).items()})


def defaults_table(rows: list[Row]) -> str:
    rows = [row for row in rows if row.section == "defaults"]
    lines = []
    for ranks in sorted({row.ranks for row in rows}):
        found = {name: ratios(select(rows, "defaults", name, ranks), "cail") for name in COLLECTIVES}
        losses = [f"{name} " + ", ".join(under) for name, series in found.items()
                  if (under := [worst({size: ratio}) for size, ratio in series.items()
                                if ratio < DEFAULTS_TARGET])]
        if values := [ratio for series in found.values() for ratio in series.values()]:
            lines.append([str(ranks), str(len(values)), f"{statistics.geometric_mean(values):.2f}",
                          f"{min(values):.2f}", verdict(min(values), DEFAULTS_TARGET),
                          "; ".join(losses)])
    return titled("defaults: the MPI beneath over CAIL",
                  ["Ranks", "Points", "Mean", "Worst", "Verdict", f"Under {DEFAULTS_TARGET}"], lines)


def native_beside(rows: list[Row], contender: str) -> dict[int, Row]:
    """The MPI beneath, as it was timed in the same job."""
    return best(rows, "ompi4-heap" if contender == "cail-heap" else "ompi4")


def overlap_table(title: str, rows: list[Row], contender: str) -> str:
    def line(chosen: list[Row]) -> dict[int, str]:
        native = native_beside(chosen, contender)
        return {size: f"{float(row.blocking_seconds) / row.seconds:.2f} / "
                      f"{native[size].seconds / row.seconds:.2f} / {float(row.hidden):.0%}"
                      + "*" * (row.offloaded == "0")
                for size, row in best(chosen, contender).items() if row.blocking_seconds}

    return grid(f"{title}: speed against the blocking call / against the MPI beneath / hidden",
                {name: line(chosen) for name, chosen in by_collective(rows).items()})


def training_table(rows: list[Row]) -> str:
    lines = [[row.section, str(row.ranks), row.contender, f"{native.seconds * 1e3:.1f}",
              f"{row.seconds * 1e3:.1f}", f"{native.seconds / row.seconds:.2f}"]
             for row in rows if row.section.startswith("training") and row.contender[:4] == "cail"
             for native in native_beside(select(rows, row.section, row.collective, row.ranks),
                                         row.contender).values()]
    return titled("A training step", ["Form", "Ranks", "Contender", "MPI, ms", "CAIL, ms", "Ratio"],
                  lines)


def gpu_table(title: str, rows: list[Row], contender: str) -> str:
    lines = []
    for name, chosen in by_collective(rows).items():
        ucc, nccl = (ratios(chosen, contender, peer) for peer in ("ompi5-ucc", "nccl"))
        if not (own := best(chosen, contender)):
            continue
        remarks = [verdict(statistics.geometric_mean(ucc.values()), UCC_TARGET)] if ucc else []
        remarks += [f"{peer} only to {size_name(max(series))}"
                    for peer, series in (("UCC", ucc), ("NCCL", nccl)) if 0 < len(series) < len(own)]
        if native := sum(row.offloaded == "0" for row in own.values()):
            remarks.append(f"{native} of {len(own)} sizes not offloaded")
        lines.append([name, mean(ucc), worst(ucc), mean(nccl), worst(nccl),
                      mean(ratios(chosen, contender)), ", ".join(remarks)])
    return titled(f"{title}: peer over CAIL",
                  ["Call", "UCC", "Worst", "NCCL", "Worst", "Best peer", f"{UCC_TARGET}x UCC"], lines)


def summary(rows: list[Row]) -> str:
    """Markdown tables for the sections that were measured. Means are geometric, over the sizes."""
    tables = [table(f"{section}, {ranks} ranks, {contender}",
                    [row for row in rows if (row.section, row.ranks) == (section, ranks)], contender)
              for section, table in (("peers", sizes_table), ("peers", peers_table),
                                     ("per_node", sizes_table),
                                     ("late", late_table), ("device", gpu_table),
                                     ("mps", gpu_table), ("overlap", overlap_table),
                                     ("compute", overlap_table))
              for contender in ("cail", "cail-forced", "cail-heap")
              for ranks in sorted({row.ranks for row in rows})]
    return "".join([*tables, defaults_table(rows), training_table(rows),
                    targets_table(rows)]).removesuffix("\n")
