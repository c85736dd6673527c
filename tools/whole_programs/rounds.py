"""Calibrates each program, and runs its contenders in rotating order while the time lasts."""

import argparse
import contextlib
import itertools
import shutil
import subprocess
import time
import uuid
from collections.abc import Generator
from pathlib import Path

from machine import describe_processors

from .installation import Failure, Installation, Missing
from .job import measure
from .memory import WarmPages
from .programs import PROGRAMS, require_near
from .results import TRIAL, Run, append_run, read_runs

RUN_ERRORS = (Failure, OSError, ValueError, subprocess.SubprocessError)


def native_first(contender: str) -> bool:
    """A sort key. A program's first result is the reference for its others."""
    return contender != "native"


def last_lines(path: Path, count: int) -> str:
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    return "".join(f"\n    {path.name}: {line[:200]}" for line in list(filter(None, lines))[-count:])


class Rounds:
    """Goes on from the runs that the output folder already has."""

    def __init__(self, options: argparse.Namespace, installed: Installation) -> None:
        self.options, self.installed = options, installed
        self.deadline = time.monotonic() + options.budget
        self.results = options.output / "results.jsonl"
        self.runs = read_runs(self.results) if self.results.exists() else []
        # What is left to run: a contender that fails is dropped.
        self.plan: dict[str, list[str]] = dict(options.programs)
        self.steps: dict[str, int] = dict(options.steps)
        # Of one run of each program that has had its trial.
        self.expected_seconds: dict[str, float] = {}
        # Of each program's last good run.
        self.step_seconds: dict[str, float] = {}
        self.warm_pages = WarmPages()
        self.failed = False

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def good_runs(self, name: str) -> list[Run]:
        return [run for run in self.runs if not run.failure and run.round != TRIAL and
                (run.program, run.ranks) == (name, self.options.ranks) and
                run.steps == self.steps.get(name, run.steps)]

    def run(self, name: str, contenders: list[str], steps: int, round_name: str) -> list[str]:
        """Runs the contenders in turns, and returns those that failed."""
        turn = self.options.turn if len(contenders) > 1 else 0
        runs = [Run(name, contender, self.options.ranks, steps, round_name, describe_processors(),
                    turn) for contender in contenders]
        folders = {contender: self.options.output / f"{len(self.runs):03}-{name}-{contender.split()[0]}"
                   for contender in contenders}
        with contextlib.ExitStack() as stack:
            jobs = [stack.enter_context(contextlib.closing(self.job(run, folders[run.contender])))
                    for run in runs]
            while jobs:
                jobs = [job for job in jobs if next(job, True) is None]
        for run in sorted(runs, key=lambda run: native_first(run.contender)):
            self.record(run, folders[run.contender])
        return [run.contender for run in runs if run.failure]

    def job(self, run: Run, folder: Path) -> Generator[None, None, None]:
        """Prepares and measures a run. Yields between its turns."""
        # A run that was interrupted has left its files, which must not pass for this one's.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            command = PROGRAMS[run.program].prepare(self.installed, folder, run.ranks, run.steps)
            yield from measure(self.installed, folder, command, run, self.options.timeout,
                               self.deadline)
        except RUN_ERRORS as error:
            run.failure = f"{error}{', when the budget ran out' * (self.time_left() <= 0)}"

    def check(self, run: Run, folder: Path) -> None:
        program = PROGRAMS[run.program]
        outcome = program.check(folder, (folder / "stdout").read_text(errors="replace"), run.steps)
        run.result = outcome.result
        for first in [other for other in self.good_runs(run.program) if other.steps == run.steps][:1]:
            require_near(f"against {first.contender}, it", run.result, first.result, program.tolerance)
        self.step_seconds[run.program] = outcome.step_seconds

    def record(self, run: Run, folder: Path) -> None:
        try:
            if not run.failure:
                self.check(run, folder)
        except RUN_ERRORS as error:
            run.failure = str(error)
        if run.failure:
            self.failed = True
            print(f"FAILED: {run.program}, {run.contender}: {run.failure}; see {folder}" +
                  last_lines(folder / "stdout", 6) + last_lines(folder / "stderr", 20), flush=True)
        else:
            memory = "" if run.turn_seconds else f", {run.peak_bytes >> 20} MiB"
            print(f"{run.program}, {run.contender}, {run.steps} steps: {run.seconds:.2f} s{memory}",
                  flush=True)
        self.runs.append(run)
        append_run(self.results, run)

    def paired(self, name: str) -> list[str]:
        return sorted((other for other in self.plan[name] if other != "barriers"), key=native_first)

    def try_out(self, name: str) -> bool:
        """Also if the steps are known: the first contender must not pay for cold caches."""
        if earlier := self.good_runs(name):
            self.steps[name] = earlier[-1].steps
        program = PROGRAMS[name]
        trial_steps = min(program.trial_steps, self.steps.get(name, program.trial_steps))
        if self.run(name, ["native"], trial_steps, TRIAL):
            return False
        # One share more than the jobs need, since a longer run may grow.
        at_once = len(self.paired(name)) if self.options.turn else 1
        self.warm_pages.keep((at_once + 1) * self.runs[-1].peak_bytes)
        step_seconds = self.step_seconds[name]
        steps = self.steps.setdefault(name, program.steps_for(self.options.seconds, step_seconds))
        self.expected_seconds[name] = self.runs[-1].seconds + (steps - trial_steps) * step_seconds
        return True

    def has_time(self, name: str) -> bool:
        """For a round of the program."""
        earlier = self.good_runs(name)
        longest = max((run.seconds for run in earlier), default=self.expected_seconds.get(name, 0))
        fits = len(self.plan[name]) * (1.05 * longest + 0.5) <= self.time_left()
        if not fits and not earlier:
            print(f"FAILED: {name}: no round fits what is left of --budget", flush=True)
            self.failed = True
        return fits

    def drop(self, name: str, contender: str) -> None:
        self.plan[name] = [other for other in self.plan[name] if other != contender]

    def play(self, name: str) -> bool:
        """One round of a program. Returns whether it can have another."""
        # Barriers change the run's time, so they have no ratio that more runs would sharpen.
        if any(run.contender == "barriers" for run in self.good_runs(name)):
            self.drop(name, "barriers")
        if not self.plan[name] or not self.has_time(name):
            return False
        if name not in self.expected_seconds and not (self.try_out(name) and self.has_time(name)):
            return False

        paired = self.paired(name)
        first = len({run.round for run in self.good_runs(name)}) % max(1, len(paired))
        order = paired[first:] + paired[:first]
        batches = [order] if self.options.turn else [[contender] for contender in order]
        round_name = uuid.uuid4().hex[:8]
        for batch in batches + [["barriers"]] * ("barriers" in self.plan[name]):
            if self.time_left() <= 0:
                return False
            for contender in self.run(name, batch, self.steps[name], round_name):
                if contender == "native":
                    return False
                self.drop(name, contender)
        # One that is left alone by failures has nothing to be compared with.
        left = self.paired(name)
        return len(left) > 1 or left == paired

    def play_all(self) -> None:
        for _ in itertools.islice(itertools.count(), self.options.rounds):
            for name in list(self.plan):
                try:
                    if self.play(name):
                        continue
                except Missing as why:
                    print(f"SKIPPED: {name}: {why}", flush=True)
                del self.plan[name]
            if not self.plan:
                return
