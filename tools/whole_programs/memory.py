"""The node's memory: how much is in use, and keeping free pages equally quick for every job."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
CHUNK = 64 * MIB


def meminfo_bytes(*names: str) -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields.get(f"{name}:", 0)) for name in names) << 10


def node_bytes() -> int:
    """Memory that no file on a disk backs. Unlike smaps, this takes no lock that a rank needs."""
    return meminfo_bytes("AnonPages", "Shmem", "PageTables")


class WarmPages:
    """A virtual machine may hand free blocks of 2 MiB back to its host, after which a first touch
    takes several times as long. Which job gets such pages depends on what ran just before it.
    Holding one page in each MiB keeps the others with the machine, and jobs are given them first.
    Huge pages cannot be kept in this way."""

    def __init__(self) -> None:
        self.chunks: list[mmap.mmap] = []

    def keep(self, size: int) -> None:
        count = min(size, meminfo_bytes("MemAvailable") // 2) // CHUNK + 1
        if count <= len(self.chunks):
            return
        with ThreadPoolExecutor() as pool:
            self.chunks = list(pool.map(
                lambda _: mmap.mmap(-1, CHUNK, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE),
                range(count)))
        for chunk in self.chunks:
            for start in range(0, CHUNK, MIB):
                chunk.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, MIB - mmap.PAGESIZE)
