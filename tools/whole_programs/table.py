"""Markdown tables of runs."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median, stdev

from comparison.results import markdown_table

from .results import TRIAL, Run

# Student's t for a two-sided 95% interval, from one degree of freedom.
STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
# Of a run. Under it a collective has no line of its own, and no transfer is worth winning back.
SHARE_MIN = 0.01
PARTS = ("wait_seconds", "transfer_seconds")


def estimate(samples: list[float], show: Callable[[float], str]) -> str:
    """The mean, and from two samples its 95% confidence interval."""
    if len(samples) < 2:
        return "".join(map(show, samples))
    freedom, mean = len(samples) - 1, fmean(samples)
    t = STUDENT_T[freedom - 1] if freedom <= len(STUDENT_T) else 1.96 + 2.7 / freedom
    margin = t * stdev(samples) / math.sqrt(len(samples))
    return f"{show(mean)} ({show(mean - margin)} to {show(mean + margin)})"


def ratio(pairs: list[tuple[float, float]]) -> str:
    """The geometric mean."""
    return estimate([math.log(value / base) for value, base in pairs if min(value, base) > 0],
                    lambda log: f"{math.exp(log):.3f}")


def split(runs: list[Run], only: str = "") -> list[float]:
    """The mean seconds of waiting, of transfer and of the whole, or [] without a report."""
    reports = [run.report for run in runs if run.report]
    if not reports:
        return []
    return [*(fmean(sum(row.get(part) or 0 for name, row in report["collectives"].items()
                        if only in ("", name)) for report in reports) for part in PARTS),
            fmean(report["wall_seconds"] for report in reports)]


def shares(seconds: list[float]) -> list[str]:
    return [f"{part / seconds[2]:.1%}" for part in seconds[:2]] or ["", ""]


def contender_cells(runs: list[Run], rivals: dict[str, list[Run]], against: str) -> list[str]:
    name = runs[0].contender
    bases = {run.round: run for rival, others in rivals.items() for run in others
             if rival.split()[0] == against and name not in (rival, "barriers")}
    pairs = [(run, bases[run.round]) for run in runs if run.round in bases]
    native, won = split(rivals.get("barriers", [])), ""
    if native and native[1] >= SHARE_MIN * native[2] and against == "native":
        won = estimate([(base.seconds - run.seconds) / native[1] for run, base in pairs],
                       "{:.0%}".format)
    peaks = [run.peak_bytes for run in runs if not run.turn_seconds]
    return [name, str(len(runs)), f"{median(run.seconds for run in runs):.2f}",
            ratio([(run.seconds, base.seconds) for run, base in pairs]),
            f"{median(peaks) / 2**20:.0f}" if peaks else "",
            ratio([(run.peak_bytes, base.peak_bytes) for run, base in pairs
                   if not run.turn_seconds]),
            *shares(split(runs)), won]


def collective_lines(title: str, rivals: dict[str, list[Run]]) -> list[list[str]]:
    names = {name for runs in rivals.values() for run in runs if run.report
             for name in run.report["collectives"]}
    lines = []
    for name in sorted(names):
        splits = {rival: seconds for rival, runs in rivals.items() if (seconds := split(runs, name))}
        if any(wait + transfer >= SHARE_MIN * whole for wait, transfer, whole in splits.values()):
            lines += [[title, name, rival, *(f"{part:.3f}" for part in seconds[:2]),
                       *shares(seconds)] for rival, seconds in splits.items()]
    return lines


def tables(runs: list[Run], against: str) -> str:
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    # A file that has grown since it was copied repeats runs, which would narrow the intervals.
    for run in {(run.round, run.contender): run for run in runs}.values():
        if not run.failure and run.round != TRIAL:
            title = f"{run.program}, {run.steps} steps, {run.ranks} ranks"
            groups[title][run.contender].append(run)
    text = markdown_table(
        ["Program", "Contender", "Runs", "Seconds", f"Time over {against} (95%)", "MiB",
         f"Memory over {against} (95%)", "Waiting", "Transfer", "Transfer won back (95%)"],
        [[title, *contender_cells(own, rivals, against)]
         for title, rivals in groups.items() for own in rivals.values()])
    if lines := [line for group in groups.items() for line in collective_lines(*group)]:
        text += "\n" + markdown_table(["Program", "Collective", "Contender", "Waiting, s",
                                       "Transfer, s", "Waiting", "Transfer"], lines)
    notes = [f"{run.machine}." for run in runs]
    notes += [f"FAILED: {run.program}, {run.contender}: {' '.join(run.failure.split())}"
              for run in runs if run.failure]
    return text + "\n" + "".join(f"- {note}\n" for note in dict.fromkeys(notes))
