"""The programs: how each is set up for a number of steps, and how its result is checked."""

import itertools
import math
import random
import re
import shutil
import string
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from .installation import HERE, Failure, Installation

INPUTS = HERE / "inputs"


@dataclass(frozen=True)
class Outcome:
    result: float  # which all runs with as many steps must agree on
    step_seconds: float  # for calibration


def numbers(pattern: str, text: str) -> list[float]:
    """The number that follows each match. There is at least one."""
    found = re.findall(pattern + r"\s*(-?\d+\.?\d*(?:[eE][-+]?\d+)?)", text, re.MULTILINE)
    if not found:
        raise Failure(f"the output has no number after '{pattern}'")
    return [float(number) for number in found]


def require_near(what: str, value: float, reference: float, tolerance: float) -> None:
    if not math.isclose(value, reference, rel_tol=tolerance):
        raise Failure(f"wrong result: {what} is {value!r}, expected {reference!r}")


def grid(ranks: int) -> tuple[int, int]:
    """The squarest, with its shorter side first."""
    rows = max(n for n in range(1, math.isqrt(ranks) + 1) if ranks % n == 0)
    return rows, ranks // rows


class Program(ABC):
    trial_steps: int  # of the run that calibrates
    tolerance: float  # between runs, relative

    @abstractmethod
    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        """Writes the input into the folder in which the job will run, and returns the command."""

    @abstractmethod
    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        """Raises Failure if the result is wrong."""

    def steps_for(self, seconds: float, step_seconds: float) -> int:
        return max(self.trial_steps, math.ceil(seconds / step_seconds))


class Espresso(Program):
    trial_steps, tolerance = 2, 1e-6
    FIRST_ENERGY = -506.66662

    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        shutil.copy(installed.file("share/espresso/pseudo/Si.pz-vbc.UPF"), folder)
        text = string.Template((INPUTS / "silicon.pw.in").read_text()).substitute(steps=steps)
        shake = random.Random(1)
        for site in itertools.product(range(0, 8, 2), repeat=3):
            for shift in (0, 1) if sum(site) % 4 == 0 else ():
                place = ((x + shift) / 8 + (shake.random() - 0.5) / 100 for x in site)
                text += "Si {:.6f} {:.6f} {:.6f}\n".format(*place)
        (folder / "pw.in").write_text(text)
        return [installed.file("bin/pw.x"), "-in", "pw.in"]

    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        energies = numbers(r"^! +total energy +=", output)
        if len(energies) != steps or "JOB DONE" not in output:
            raise Failure(f"it ended after {len(energies)} of {steps} steps")
        require_near("the first energy", energies[0], self.FIRST_ENERGY, self.tolerance)
        conserved = numbers(r"Ekin \+ Etot \(const\) +=", output)
        require_near("the conserved energy", conserved[-1], conserved[0], 1e-5)
        clocks = [0, *numbers(r"up to now is(?=.*\s+End of self-consistent)", output)]
        return Outcome(energies[-1], max(0.1, clocks[-1] - clocks[-2]))

    def steps_for(self, seconds: float, step_seconds: float) -> int:
        """The first step has no density to start from, and takes as long as three."""
        return super().steps_for(seconds - 2 * step_seconds, step_seconds)


class Lammps(Program):
    # Rounding sends trajectories apart, so only what they conserve can be compared.
    trial_steps, tolerance = 40, 2e-3
    FIRST_ENERGY = -94271.93

    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        shutil.copy(installed.file("share/lammps/examples/peptide/data.peptide"), folder)
        return [installed.file("bin/lmp"), "-in", str(INPUTS / "peptide.lammps"), "-log", "none",
                "-var", "steps", str(steps)]

    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        first, last = numbers("^(?:first|last)_energy", output)
        require_near("the first energy", first, self.FIRST_ENERGY, 1e-4)
        require_near("the conserved energy", last, self.FIRST_ENERGY, 5e-3)
        return Outcome(last, numbers("^Loop time of", output)[-1] / steps)


class Gromacs(Program):
    trial_steps, tolerance = 200, 2e-3
    FIRST_ENERGY = -535372.0

    @staticmethod
    def water_box(installed: Installation) -> Path:
        gmx = [*installed.mpirun(), "-np", "1", installed.file("bin/gmx_mpi"), "-quiet"]
        box = installed.scratch / "water.tpr"
        for tool in () if box.exists() else (
                ["genconf", "-f", installed.file("share/gromacs/top/spc216.gro"),
                 "-nbox", "4", "4", "4", "-o", "water.gro"],
                ["grompp", "-f", str(INPUTS / "water.mdp"), "-p", str(INPUTS / "water.top"),
                 "-c", "water.gro", "-o", box.name]):
            done = subprocess.run([*gmx, *tool], cwd=box.parent, env=installed.environment,
                                  stdin=subprocess.DEVNULL, capture_output=True, text=True,
                                  errors="replace", timeout=60, check=False)
            if done.returncode:
                raise Failure(f"gmx_mpi {tool[0]} failed:\n{done.stderr[-1000:]}")
        return box

    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        # Left to choose a grid, it refuses 14 ranks. Tuning PME or balancing the load by the
        # clock would give each run other work.
        return [installed.file("bin/gmx_mpi"), "mdrun", "-s", str(self.water_box(installed)),
                "-nsteps", str(steps), "-ntomp", "1", "-pin", "off", "-noconfout", "-notunepme",
                "-dlb", "no", "-npme", "0", "-dd", *map(str, reversed(grid(ranks))), "1"]

    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        log = (folder / "md.log").read_text(errors="replace")
        # Values stand under their names, in columns of 15. The last are averages.
        conserved = [float(values[names.index("  Conserved En."):][:15])
                     for names, values in itertools.pairwise(log.splitlines())
                     if "  Conserved En." in names][:-1]
        if len(conserved) < 2:
            raise Failure("md.log has no energy for the last step")
        require_near("the first energy", conserved[0], self.FIRST_ENERGY, 1e-4)
        # GROMACS sizes its neighbour lists for a drift of 8e-7 a step.
        require_near("the conserved energy", conserved[-1], self.FIRST_ENERGY, 1e-3 + 2e-6 * steps)
        return Outcome(conserved[-1], numbers(r"^ +Time: +\S+ ", log)[0] / steps)


class Hpcc(Program):
    """A step is 2^20 elements of the matrix, by which all of its tests are sized."""
    trial_steps, tolerance = 4, 0

    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        rows, columns = grid(ranks)
        text = Path(installed.file("share/doc/hpcc/examples/_hpccinf.txt")).read_text()
        for name, value in (("Ns", math.ceil(1024 * math.sqrt(steps))), ("Ps", rows),
                            ("Qs", columns)):
            text = re.sub(rf"(?m)^\d+(?= +{name}$)", str(value), text)
        (folder / "hpccinf.txt").write_text(text)
        return [installed.file("bin/hpcc")]

    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        log = (folder / "hpccoutf.txt").read_text()
        # RandomAccess may lose 1% of its updates. On 14 ranks it loses a few, on native MPI too.
        if (numbers("^Success=", log) != [1] or "FAILED" in log or
                max(numbers(r"^MPIRandomAccess\w*_ErrorsFraction=", log)) > 1e-4 or
                numbers("^MPIFFT_maxErr=", log)[0] > 1e-12):
            raise Failure("wrong result: one of its own checks failed")
        sized = numbers(r"^(?:HPL|PTRANS|MPIRandomAccess\w*)_(?:time|CheckTime)=", log)
        return Outcome(numbers("^HPL_N=", log)[0], sum(sized) / steps)

    def steps_for(self, seconds: float, step_seconds: float) -> int:
        """RandomAccess takes most of the time, and its table is a power of two."""
        return 1 << super().steps_for(seconds, step_seconds).bit_length() - 1


@dataclass
class OwnProgram(Program):
    """One of inputs/. It aborts if its result is wrong."""
    source: str
    arguments: tuple[str, ...]
    trial_steps: int
    tolerance: float

    def prepare(self, installed: Installation, folder: Path, ranks: int, steps: int) -> list[str]:
        if self.source == "laplace.c":
            command = [installed.compiled("laplace", header="include/hypre/HYPRE.h")]
        else:
            for package in ("mpi4py", "numpy"):
                installed.file(f"lib/python3/dist-packages/{package}")
            command = [installed.file("bin/python3"), str(INPUTS / self.source)]
        return [*command, str(steps), *self.arguments]

    def check(self, folder: Path, output: str, steps: int) -> Outcome:
        return Outcome(numbers(" result", output)[0], numbers("^step_seconds", output)[0])


PROGRAMS: dict[str, Program] = {
    "espresso": Espresso(),
    "lammps": Lammps(),
    "gromacs": Gromacs(),
    "hypre-cg": OwnProgram("laplace.c", ("diagonal",), 2, 1e-8),
    "hypre-amg": OwnProgram("laplace.c", ("amg",), 2, 1e-8),
    "fft": OwnProgram("fft.py", (), 5, 1e-12),
    "training": OwnProgram("training.py", ("blocking",), 9, 1e-4),
    "training-overlap": OwnProgram("training.py", ("overlap",), 9, 1e-4),
    "hpcc": Hpcc(),
    "processes": OwnProgram("processes.py", (str(1 << 21), "4"), 2, 0),
}
