"""The sections that run between simulated nodes."""

import itertools
import shlex
from dataclasses import replace

from machine import core_of

from .benchmarks import run_cail_bench
from .results import MIB, NETWORK_PEERS
from .session import OFFLOAD_ALL, Session, Work, commas

NODES, RANKS_A_NODE, PROCESSORS_A_NODE = 4, 3, 4
# The agent's path follows.
NAMED_NODES_FLAGS = {
    "ompi4": "--mca btl self,vader,tcp --mca oob_tcp_if_include lo --mca rtc ^hwloc --mca plm rsh "
             "--mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent",
    "ompi5": "--mca btl self,sm,tcp --prtemca prte_if_include lo --prtemca plm ssh "
             "--prtemca plm_ssh_no_tree_spawn 1 --prtemca plm_ssh_agent",
}

# Stands in for ssh. Open MPI tells nodes apart by name, and uses loopback only for a name that
# resolves to it; both are changed in namespaces that end with the job.
AGENT_SCRIPT = """#!/bin/bash
exec unshare --uts --mount sh -c \\
    'hostname "$1" && mount --bind "$2" /etc/hosts && exec sh -c "$3"' \\
    agent "$1$NODE_DOMAIN" "${0%/*}/hosts" "${*:2}"
"""

# Starts Open MPI 5's mpirun. Its daemons pass over loopback unless the bundle's library hides what
# that is, and crash if some node has no second name, which a domain gives each of them.
OMPI5_DOMAIN = ".test"
OMPI5_HEAD_SCRIPT = f"""#!/bin/bash
export NODE_DOMAIN={OMPI5_DOMAIN} LD_PRELOAD=$PEER_ROOT/lib/libhide-loopback.so
exec unshare --uts sh -c 'hostname "cail-head$NODE_DOMAIN" && exec "$@"' head "$@"
"""


def node_processors(cpus: list[int]) -> list[list[int]]:
    """Those of each node. Nodes share no core, unless the machine has too few."""
    chosen = sorted(cpus[:NODES * PROCESSORS_A_NODE], key=lambda cpu: (core_of(cpu), cpu))
    supply = itertools.cycle(chosen)
    return [list(itertools.islice(supply, PROCESSORS_A_NODE)) for _ in range(NODES)]


def variants(choices: list[str]) -> list[tuple[str, ...]]:
    """No setting, and then each combination of the values of KEY=VALUE,VALUE..."""
    values = [[f"{key}={value}" for value in text.split(",")]
              for key, _, text in (choice.partition("=") for choice in choices)]
    return list(dict.fromkeys([(), *itertools.product(*values)]))


def network_mpirun(session: Session, mpi: str, ranks_a_node: int) -> list[str]:
    """A command that gives shared memory inside each of the nodes, and TCP between them."""
    names = [f"cail-node{i}" for i in range(NODES)]
    session.write("hosts", "127.0.0.1 localhost" +
                  "".join(f" {name} {name}{OMPI5_DOMAIN}" for name in names) + "\n")
    agent = session.write("agent", AGENT_SCRIPT)
    common = shlex.split("--mca pml ob1 --mca btl_tcp_if_include lo" +
                         (" --mca accelerator null" if mpi == "ompi5" else ""))
    mpirun, environment = session.mpi(mpi)
    named = [mpirun, *common, *shlex.split(NAMED_NODES_FLAGS[mpi]), agent,
             "--host", ",".join(f"{name}:{ranks_a_node}" for name in names)]
    if mpi == "ompi5":
        named = [session.write("head", OMPI5_HEAD_SCRIPT), *named]
    ranks = NODES * ranks_a_node
    output, _ = session.execute([*named, "--bind-to", "none", "--oversubscribe", "-np", str(ranks),
                                 "sh", "-c", "echo $OMPI_COMM_WORLD_RANK@$(uname -n)"],
                                environment, limit=10)
    places = output.replace(OMPI5_DOMAIN, "").split()
    if all(f"{rank}@{names[rank // ranks_a_node]}" in places for rank in range(ranks)):
        return named
    session.note(f"network: {mpi} uses loopback TCP between all ranks, which is not its best, "
                 "because nodes could not be given names of their own; see log.txt.",
                 failure=True)
    return [mpirun, *common, "--mca", "btl", "self,tcp"]


def network_work(session: Session, section: str, ranks_a_node: int) -> Work:
    ranks = NODES * ranks_a_node
    start = ["--one-clock"] if len(session.cpus) >= ranks else []
    return Work(section, "allreduce,alltoall", ranks, 4, 16 * MIB,
                ["--time", str(2 * session.options.time), *start],
                mpirun=network_mpirun(session, "ompi4", ranks_a_node),
                cpus=[cpu for node in node_processors(session.cpus) for cpu in node[:ranks_a_node]],
                settings=OFFLOAD_ALL)


def network(session: Session) -> None:
    nodes = node_processors(session.cpus)
    work = network_work(session, "network", RANKS_A_NODE)
    mpiruns = {"ompi4": work.mpirun}
    if session.peer_environment:
        mpiruns["ompi5"] = network_mpirun(session, "ompi5", RANKS_A_NODE)
    for variant in variants(session.options.vary):
        name = " ".join(["cail", *(setting.partition(".")[2] for setting in variant)])
        try:
            with session.daemons(nodes, variant):
                run_cail_bench(session, work, name)
        except OSError as error:
            session.note(f"network, {name}: {error}; see log.txt.", failure=True)
    for name, (collectives, tuning) in NETWORK_PEERS.items():
        if name[:5] in mpiruns:
            run_cail_bench(session, replace(work, collectives=collectives,
                                            mpirun=mpiruns[name[:5]] + shlex.split(tuning)), name)
    session.note(f"network: the nodes have processors {'; '.join(map(commas, nodes))}. Each rank "
                 "is bound to one, and the daemon's threads share them all. The peers use shared "
                 "memory inside a node and loopback TCP between nodes. CAIL_MIN_MSG_SIZE=0.")


def per_node(session: Session) -> None:
    with session.daemons(node_processors(session.cpus)):
        for ranks_a_node in (1, 2, PROCESSORS_A_NODE):
            work = replace(network_work(session, "per_node", ranks_a_node), smallest=128)
            run_cail_bench(session, work, "cail", "--factor", "4", turn_about=True)
