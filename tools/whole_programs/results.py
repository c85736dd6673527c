"""The results file: one line of JSON for each run."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

# The round of a run that only calibrates.
TRIAL = "trial"


@dataclass
class Run:
    program: str
    contender: str  # with any further arguments of cailrun
    ranks: int
    steps: int
    round: str  # runs with the same are paired
    machine: str
    turn_seconds: float = 0  # or it had the machine from its start to its end
    failure: str = ""
    seconds: float = 0
    peak_bytes: int = 0
    result: float = 0
    offloaded_calls: int = 0  # of all ranks
    report: dict[str, Any] | None = None  # from cailrun, or from the barrier profiler


def append_run(path: Path, run: Run) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(run)), file=file)


def read_runs(path: Path) -> list[Run]:
    try:
        return [Run(**json.loads(line)) for line in path.read_text().splitlines()]
    except (TypeError, ValueError) as error:
        raise OSError(f"{path} is not a results file of whole-programs: {error}") from error
