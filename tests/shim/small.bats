# The route of blocking calls below a collective's minimum; see shim/route/small_calls.h.
load ../helpers
load random

SMALL=$BUILD/tests/shim/small
ALL='allgather allgatherv allreduce alltoall alltoallv barrier bcast gather reduce reduce_scatter scatter'

# names CONDITION: the collectives whose counters meet it on some node
names() {
    all_stats | jq -r "to_entries[] | select(.value | objects | has(\"paths\") and ($1)) | .key" |
        sort -u | xargs
}

# The collectives that were offloaded, each of them every time.
assert_offloaded() {
    assert_equal "$(names '.calls > 0')" "$1" "what was offloaded"
    assert_equal "$(names '.calls > 0 and (.native | add) > 0')" '' "what took both routes"
}

@test "small calls are taken on one node, whatever type or memory one rank has" {
    start_daemon
    mpi_run 3 "$SMALL" each_blocking unlike_ranks
    assert_offloaded "$ALL"
    assert_equal "$(names '.calls != .paths.assisted_staged')" ''
}

@test "a minimum in a variable or in cail.conf holds for its own collective" {
    start_daemon tuning.{allreduce,reduce,allgatherv,gather}_min=32768
    CAIL_ALLTOALL_MIN=1024 CAIL_BCAST_MIN=32768 mpi_run 3 "$SMALL" each_blocking unlike_ranks
    assert_offloaded 'allgather alltoallv barrier reduce_scatter scatter'

    stop_daemon
    start_daemon tuning.bcast_min=32768
    CAIL_MIN_MSG_SIZE=32768 CAIL_ALLGATHER_MIN=1024 CAIL_REDUCE_SCATTER_MIN=1024 \
        CAIL_SCATTER_MIN=1024 mpi_run 3 "$SMALL" each_blocking
    assert_offloaded 'allgatherv alltoall alltoallv barrier gather reduce'
}

# An alltoall has no minimum by default.
@test "small calls are not taken with assist = off" {
    start_daemon daemon.assist=off
    mpi_run 3 "$SMALL" each_blocking
    assert_offloaded alltoall
}

@test "small calls are not taken across nodes" {
    start_cluster 2
    cluster_run 4 block "$SMALL" each_blocking
    assert_offloaded alltoall
}

@test "small non-blocking calls are not taken" {
    start_daemon
    mpi_run 3 "$SMALL" each_nonblocking
    assert_offloaded ''
    assert_equal "$(names '(.native | add) >= 3')" "$ALL"
}

@test "a communicator without a group gets one at its 256th small call, on all ranks at once" {
    start_daemon
    CAIL_NONBLOCKING=0 assert_expected mpi_run 3 "$SMALL" group_comes_late
}

@test "the same where one rank has device memory" {
    simulate_a_gpu
    start_daemon
    CAIL_NONBLOCKING=0 assert_expected mpi_run 3 "$SMALL" group_comes_late
}

@test "the same under MPICH" {
    build_with_mpich small
    start_daemon
    CAIL_NONBLOCKING=0 assert_expected run_with_mpich 3 small group_comes_late_for_bcast
}

all_are_served() { counter_is '[.allreduce, .bcast, .reduce | .calls > 30] | all' true; }

@test "a program of small calls returns to a restarted daemon" {
    start_daemon
    mpi_run 3 "$SMALL" until_stopped >/dev/null 2>job.log &
    local job=$!
    wait_until 60 all_are_served
    kill_daemon
    start_daemon
    wait_until 60 all_are_served
    touch stop
    wait "$job"
}

@test "barriers and broadcasts leave the variables open until the first allreduce" {
    start_daemon
    assert_expected mpi_run 3 "$SMALL" settings_come_late
}

@test "counts that do not match: an alltoallv runs as on MPI, and an allgatherv returns" {
    start_daemon
    mpi_run 3 "$SMALL" alltoallv_with_room allgatherv_sends_less
    assert_counter '[.alltoallv.calls, .alltoallv.native.invalid_arguments] | @csv' 18,18
}

@test "a receiver may name more than a broadcast, scatter or gather sends" {
    start_daemon
    mpi_run 3 "$SMALL" rooted_with_room
    assert_counter '[.bcast, .scatter, .gather | .calls] | @csv' 12,12,12
}

# Earlier releases of cailctl tune wrote that, and it does not ask for these collectives.
@test "the same at a site with allreduce_min = 0" {
    start_daemon tuning.allreduce_min=0
    mpi_run 3 "$SMALL" rooted_with_room
    assert_counter '[.bcast, .scatter, .gather | .calls] | @csv' 12,12,12
}
