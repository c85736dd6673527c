# A program that probes for functions finds the front's, which work whatever its MPI has.
load ../helpers
load ../shim/jobs
load front

offloaded() { total .{allreduce,allgatherv,alltoallv,reduce_scatter,barrier}.calls; }

@test "Open MPI gets the large-count forms with arrays, and the functions of MPI 4.1" {
    compile app substitutes.c -D_GNU_SOURCE -rdynamic
    launch cailrun ./app every_form statuses_of_arrays bounded_memory
    assert_silent
    assert_equal "$(offloaded)" '12 12 12 12 2' 'the offloaded calls'
    CAIL_DISABLE=1 launch cailrun ./app every_form bounded_memory

    OMPI_MCA_odls_base_sigkill_timeout=0 run ! launch cailrun ./app too_large
    assert_contains "$(<errors)" 'this MPI has no MPI_Reduce_scatter_c, and a count does not fit'
}

@test "MPICH has the large-count forms, and gets the functions of MPI 4.1" {
    use_debian_mpich
    compile app substitutes.c -D_GNU_SOURCE -rdynamic
    launch cailrun ./app every_form statuses_of_arrays bounded_memory
    assert_silent
    assert_equal "$(offloaded)" '12 12 4 12 2' 'the offloaded calls'
}
