"""Where the programs, Open MPI and CAIL are, and the environment that jobs run in."""

import os
import subprocess
from pathlib import Path

from machine import processor_fact

HERE = Path(__file__).resolve().parent


class Failure(Exception):
    """A run failed, or its result is wrong."""


class Missing(Exception):
    """Something that a program needs is not installed."""


class Installation:
    def __init__(self, prefix: Path, bundle: Path | None, scratch: Path) -> None:
        self.prefix, self.bundle, self.scratch = prefix, bundle, scratch
        self.usr = (bundle or Path("/")) / "usr"
        # Container images set Open MPI's variables, for one to switch single-copy transfers off.
        self.environment = {name: value for name, value in os.environ.items()
                            if not name.startswith(("OMPI_", "OPAL_", "PMIX_", "PYTHON"))}
        self.environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LC_ALL": "C"}
        libraries = [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        if bundle:
            libraries.insert(0, str(self.usr / "lib"))
            self.environment |= {
                "OPAL_DESTDIR": str(bundle), "PMIX_DESTDIR": str(bundle),
                "PYTHONHOME": str(self.usr), "PYTHONNOUSERSITE": "1",
                "HWLOC_PLUGINS_PATH": str(self.usr / "lib/hwloc"),
                "GMXLIB": str(self.usr / "share/gromacs/top")}
        self.environment["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
        # OpenBLAS takes a processor that is newer than itself for a very old one.
        if "avx512vl" in processor_fact("flags"):
            self.environment.setdefault("OPENBLAS_CORETYPE", "SkylakeX")

    def file(self, path: str) -> str:
        """A path below /usr."""
        if not (self.usr / path).exists():
            raise Missing(f"{self.usr / path} is missing; `./quickstart programs` installs it")
        return str(self.usr / path)

    def compiled(self, name: str, header: str | None = None) -> str:
        if self.bundle:
            return self.file(f"bin/{name}")
        if header:
            self.file(header)
        path = self.scratch / name
        if not path.exists() and subprocess.run([HERE / "compile", path], check=False).returncode:
            raise Failure(f"{name} could not be compiled")
        return str(path)

    def mpirun(self) -> list[str]:
        """For one node, with no need of ssh or of a network. Only the caller signals ranks."""
        return [self.file("bin/mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe",
                "--bind-to", "none", "--mca", "plm", "isolated", "--mca", "pml", "ob1",
                "--mca", "btl", "self,vader", "--mca", "ess_base_forward_signals", "none"]
