# shellcheck shell=bash
# More cases for tests/gpu/run, which need the simulated driver. machine.h has its variables.

on_gpus=(sizes ordered_sum odd_blocks_in_place interior_pointers)

# Ranks as Slurm starts them: each sees one GPU, the one with its number.
# shellcheck disable=SC2016,SC2034
give_each_rank_a_gpu() {
    launcher=(sh -c 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$@"' sh)
}

# paths_are WORD...: for each GPU that the daemon has used, the only way in which it had chunks.
paths_are() {
    holds "[[key for key, n in vars(g).items() if n] for g in gpus] == \
           [[path + '_chunks'] if path != 'none' else [] for path in '$*'.split()]"
}

rank_on_each_gpu() {
    export SIMULATED_GPUS=4
    CUDA_VISIBLE_DEVICES=3,1,0,2 start_daemon
    give_each_rank_a_gpu
    job 4 "${on_gpus[@]}" idle_buffer
    paths_are peer peer peer peer
    holds 'made == calls and engine.host_chunks == 0'
    # Each GPU had a slice of the large calls, and only the first ran the small ones.
    holds 'gpus[0].peer_chunks > gpus[1].peer_chunks == gpus[3].peer_chunks'
    holds 'gpu.launches >= sum(g.peer_chunks for g in gpus) > 0'
    cailctl stats | grep -E '^Chunks on GPU-[-0-9]+3: 0 local, [1-9][0-9]* with peers, 0 through'
    cailctl metrics | grep -E '^cail_gpu_peer_chunks_total\{gpu="GPU-[-0-9]+3"\} [1-9]'
}

ranks_on_each_gpu() {
    export SIMULATED_GPUS=3 ORDINALS=20121
    start_daemon
    job 5 "${on_gpus[@]}"
    CAIL_ALGO=ring CAIL_ALLTOALL_ALGO=bruck job 5 sizes
    paths_are peer peer peer
    holds 'allreduce.algorithms.ring.calls > 0 == engine.host_chunks'
    job 5 broadcasts uneven_blocks mixed_kinds
    holds 'made == calls and all(g.staged_chunks > 0 for g in gpus)'
}

two_islands() {
    export SIMULATED_GPUS=4 SIMULATED_PEERS=01,23
    start_daemon
    ORDINALS=0123 job 4 "${on_gpus[@]}" uneven_blocks
    paths_are staged staged staged staged
    holds 'gpu.launches == 0'
    ORDINALS=23 job 2 sizes
    holds '[g.peer_chunks > 0 for g in gpus] == [False, False, True, True]'
}

one_gpu_reaches_all() {
    export SIMULATED_GPUS=3 SIMULATED_PEERS=01,12 ORDINALS=012
    start_daemon
    job 3 "${on_gpus[@]}"
    paths_are none peer none
}

too_many_peers() {
    export SIMULATED_GPUS=3 SIMULATED_PEER_LIMIT=1 ORDINALS=012
    start_daemon
    job 3 ordered_sum
    paths_are staged staged staged
    (($(grep -c 'goes through the host: cannot open' daemon.log) == 1))
}

peer_access_off() {
    export SIMULATED_GPUS=2 ORDINALS=01
    start_daemon daemon.gpu_peer_access=off
    job 2 ordered_sum
    paths_are staged staged
    ORDINALS=1 job 2 ordered_sum
    holds 'gpus[1].local_chunks > 0'
}

# The second job finds a daemon that has closed its contexts.
killed_rank_of_two_gpus() {
    export SIMULATED_GPUS=2 ORDINALS=01
    start_daemon
    start_job
    kill -KILL "$(awk '/^rank 1 is pid/ { print $5 }' job.log)"
    if wait "$JOB_PID"; then fail "the job survived"; fi
    wait_until 15000 holds 'gpu.in_use == 0'
    job 2 ordered_sum
    paths_are peer peer
}

gpu_hidden_from_daemon() {
    export SIMULATED_GPUS=3 ORDINALS=012
    CUDA_VISIBLE_DEVICES=2,0 start_daemon
    job 3 ordered_sum
    paths_are staged staged
    holds 'made == calls and paths.daemon_device == 2 * paths.device_staged'
    grep -q 'not among the 2 that caild sees' daemon.log
}

beside_mig() {
    export SIMULATED_GPUS=3 SIMULATED_MIG=2
    start_daemon
    give_each_rank_a_gpu
    job 2 ordered_sum
    paths_are peer peer
    job 3 ordered_sum
    holds 'made == calls and paths.device_staged > 0 and len(gpus) == 2'
}

only_mig() {
    export SIMULATED_GPUS=2 SIMULATED_MIG=01
    start_daemon
    job 2 ordered_sum
    paths_are local
}

two_nodes_of_two_gpus() {
    export SIMULATED_GPUS=4 ORDINALS=0123
    start_cluster 2
    job 4 sizes broadcasts
    holds 'made / 2 == calls and len(gpus) == 2'
    # Blocks for other nodes are packed on the host.
    holds 'all(g.peer_chunks > 1 and g.staged_chunks > 0 for g in gpus)'
}

# overlaps SCENARIO BYTES-A-CHUNK: the GPUs stop after two pieces of work. Had each chunk been
# copied, sent and copied back in turn, one would have been sent and finished.
overlaps() {
    start_cluster 2
    printf 12 >marks-allowed
    job 2 "$1" &
    wait_until 15000 holds "network.bytes_sent >= 2 * $2"
    holds "network.bytes_sent < 3 * $2 and engine.device_chunks == engine.host_chunks == 0"
    rm marks-allowed
    wait $!
    holds 'calls == paths.daemon_device == 1'
}

allreduce_overlaps() { overlaps large_allreduce $((341 << 10)); }
alltoall_overlaps() { overlaps large_alltoall $((124 << 10)); }

cases+=(rank_on_each_gpu ranks_on_each_gpu two_islands one_gpu_reaches_all too_many_peers
    peer_access_off gpu_hidden_from_daemon beside_mig only_mig two_nodes_of_two_gpus
    killed_rank_of_two_gpus allreduce_overlaps alltoall_overlaps)
