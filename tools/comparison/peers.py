"""How tools/compare builds for, and starts, the peers that are not Open MPI.

Each takes the folder in which the archives of tools/make-peer-bundle were unpacked.
"""

import os
import shutil
from pathlib import Path

Environment = dict[str, str]
BUNDLES = ("ompi5", "impi", "mpich", "mvapich", "nccl")
HYDRA_FAMILIES = ("impi", "mpich", "mvapich")
MPICH_SETTINGS = {
    # The release_gather collectives, with cells of 64 KiB in place of 8.
    "mpich-shm": {
        **{f"{name}_POSIX_INTRA_ALGORITHM": "release_gather"
           for name in ("BCAST", "REDUCE", "ALLREDUCE", "BARRIER")},
        **{f"{name}_INTRANODE_{key}": value for name in ("BCAST", "REDUCE")
           for key, value in (("BUFFER_TOTAL_SIZE", "524288"), ("NUM_CELLS", "8"))},
        "CH4_CMA_ENABLE": "1", "CH4_SHM_POSIX_IQUEUE_CELL_SIZE": "32768",
        "CH4_IPC_CMA_P2P_THRESHOLD": "32768",
    },
    # The point-to-point algorithms over single-copy transfers, which suit large sizes.
    "mpich-p2p": {"DEVICE_COLLECTIVES": "none", "CH4_CMA_ENABLE": "1"},
}
# For a machine whose topology Intel MPI cannot read.
INTEL_UNPINNED = {"I_MPI_PIN": "0", "I_MPI_HYDRA_TOPOLIB": "ipl"}
# Ranks that share a GPU hang unless all their kernels fit on it at once.
NCCL_BLOCKS_A_GPU = 128


def family(contender: str) -> str:
    """The library that it runs on: one of BUNDLES, or ompi4 for the system's."""
    name = contender.partition("-")[0]
    return name if name in BUNDLES else "ompi4"


def build_command(root: Path, mpi: str) -> list[str]:
    """Compiles peer-bench.c to peer-bench-MPI."""
    source = Path(__file__).parents[1] / "peer-bench.c"
    flags = ["-O3", "-march=native", "-D_GNU_SOURCE", str(source), "-o", f"{root}/peer-bench-{mpi}",
             "-ldl"]
    if mpi == "ompi4":
        return [shutil.which("mpicc.openmpi") or "mpicc", *flags]
    # Intel's run-time package has no header, but it shares MPICH's ABI.
    return ["cc", *flags, f"-I{root}/{'mpich' if mpi == 'impi' else mpi}/include",
            f"-L{root}/{mpi}/lib", "-lmpi", f"-Wl,-rpath-link,{root}/{mpi}/lib"]


def hydra(root: Path, contender: str, cpus: str) -> tuple[list[str], Environment]:
    """The launcher and its environment, for ranks that will be bound to these processors."""
    home = root / family(contender)
    environment = {**os.environ, "PATH": f"{home}/bin:{os.environ['PATH']}",
                   "LD_LIBRARY_PATH": f"{home}/lib"}
    if family(contender) == "impi":
        # It shapes its trees by its own pinning, so it is told the same processors.
        environment |= {"I_MPI_ROOT": str(home), "FI_PROVIDER_PATH": f"{home}/lib",
                        "I_MPI_FABRICS": "shm", "I_MPI_DEBUG": "5",
                        "I_MPI_PIN_PROCESSOR_LIST": cpus}
    else:
        environment |= {"UCX_MODULE_DIR": f"{home}/lib/ucx", "UCX_TLS": "self,sm",
                        "UCX_WARN_UNUSED_ENV_VARS": "n"}
    if contender == "impi-heap":
        environment["I_MPI_SHM_HEAP"] = "1"
    environment |= {f"MPIR_CVAR_{name}": value
                    for name, value in MPICH_SETTINGS.get(contender, {}).items()}
    return [f"{home}/bin/mpiexec.hydra", "-launcher", "fork", "-hosts", "localhost",
            "-localhost", "localhost"], environment


def rank_settings(root: Path, contender: str, ranks: int, inherited: Environment) -> Environment:
    """Variables for the ranks, and not for their launcher."""
    if contender == "impi-heap":
        # Without the proxy, only MPI_Alloc_mem would use the shared heap.
        return {"LD_PRELOAD": f"{root}/impi/lib/libmpi_shm_heap_proxy.so"}
    if contender != "nccl":
        return {}
    defaults = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0",
                "NCCL_MAX_CTAS": str(max(1, NCCL_BLOCKS_A_GPU // max(2, ranks))),
                "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0",
                "NCCL_DEBUG": "WARN"}
    return {name: inherited.get(name, value) for name, value in defaults.items()} | {
        "LD_LIBRARY_PATH": f"{root}/nccl/lib:{inherited['LD_LIBRARY_PATH']}"}
