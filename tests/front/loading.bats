# How the front finds a program's MPI, and what it does without a module for it.
# shellcheck disable=SC2154 # use_mpi sets the variables.
load ../helpers
load ../shim/jobs
load front

@test "a late-loaded MPI is the one that runs, though the system has another of its name" {
    local system
    compile app app.c
    system=$(ldd app | awk '$1 ~ /^libmpi\.so/ { print $1, $3 }')
    mkdir own
    # A copy that tells itself apart.
    sed 's/Open MPI v%d/Copy MPI v%d/' "${system#* }" >"own/${system% *}"
    compile app.so app.c "-Wl,-rpath,$PWD/own"
    cc -o loader "$FRONT/loader.c"
    assert_offloads 2 2 cailrun ./loader ./app.so
    assert_contains "$(<output)" '2 ranks on Copy MPI'
    assert_silent
}

@test "a program that reaches MPI through a library of its own is offloaded" {
    use_debian_mpich
    compile libapp.so app.c
    cc -o app -L. -lapp "-Wl,-rpath,$PWD"
    assert_offloads 2 2 cailrun ./app
    assert_contains "$(<output)" '2 ranks on MPICH'
}

@test "two privately loaded MPIs each get their own calls" {
    compile open.so app.c
    use_debian_mpich
    compile mpich.so app.c
    cc -o loader "$FRONT/loader.c"
    # Open MPI does not know this launcher, so it runs each process as a job of one rank.
    OMPI_MCA_ess_singleton_isolated=1 assert_offloads 4 4 cailrun ./loader ./mpich.so ./open.so
    assert_lines output '2 ranks on MPICH' 1
    assert_lines output '1 ranks on Open MPI' 2
}

@test "an unknown MPI gets its calls untouched, and the job one line" {
    cc -shared -fPIC -o libforeign.so "$FRONT/foreign.c"
    cc -DPROGRAM -o app "$FRONT/foreign.c" -L. -lforeign "-Wl,-rpath,$PWD"
    launch cailrun ./app
    assert_one_line "$PWD/libforeign.so is no MPI that CAIL knows" 'use Open MPI'
    CAIL_DISABLE=1 launch cailrun ./app
    assert_silent

    cc -DSERIAL -shared -fPIC -o libforeign.so "$FRONT/foreign.c"
    launch cailrun ./app
    assert_silent
}

@test "a family whose module is missing or damaged runs natively, with one line" {
    compile app app.c
    cp -a "$PREFIX" moved
    rm moved/lib/cail/cail-openmpi.so
    assert_offloads 0 0 moved/bin/cailrun ./app
    assert_one_line libmpi.so --with-openmpi
    echo damaged >moved/lib/cail/cail-openmpi.so
    assert_offloads 0 0 moved/bin/cailrun ./app
    assert_one_line libmpi.so "$PWD/moved/lib/cail/cail-openmpi.so"
}

@test "the front finds its modules in the build tree, by a relative path and through a link" {
    compile app app.c
    ln -s "$PREFIX/lib/libcail.so" link.so
    cp -a "$PREFIX/lib" .
    for path in "$BUILD/shim/.libs/libcail.so" lib/libcail.so "$PWD/link.so"; do
        assert_offloads 2 2 env LD_LIBRARY_PATH= "LD_PRELOAD=$path" ./app
    done
}

@test "CAIL_DISABLE on any rank passes the whole job through" {
    compile app app.c
    CAIL_DISABLE=' Yes ' assert_offloads 0 0 cailrun ./app
    assert_silent
    # shellcheck disable=SC2016 # The inner shell expands it.
    assert_offloads 0 0 cailrun --report sh -c 'CAIL_DISABLE=$OMPI_COMM_WORLD_RANK exec ./app'
    assert_one_line 'took no part in app: CAIL_DISABLE is set'
    CAIL_DISABLE=none assert_offloads 0 0 cailrun ./app
    assert_one_line "invalid CAIL_DISABLE='none', using on"
    assert_counter .clients.accepted 0
    CAIL_DISABLE=off assert_offloads 2 2 cailrun ./app
}

@test "the root of a job's first, small broadcast does not wait for the others" {
    cat >early.c <<'C'
#include <mpi.h>
int main(void)
{
    int rank, value;
    MPI_Comm unseen;
    MPI_Request request;
    MPI_Init(0, 0);
    MPI_Comm_idup(MPI_COMM_WORLD, &unseen, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    value = 7 + rank;
    if (rank == 1)
        MPI_Recv(0, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Bcast(&value, 1, MPI_INT, 0, unseen);
    if (rank == 0)
        MPI_Send(0, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    return MPI_Finalize() || value != 7;
}
C
    mpicc -o early early.c
    unset CAIL_MIN_MSG_SIZE
    CAIL_BCAST_MIN=32K launch cailrun ./early
    CAIL_BCAST_MIN=32K launch cailrun --report ./early
    assert_counter '.bcast.native | [.too_small, .no_agreement] | @csv' 4,4
    # By default, whichever way two ranks take it.
    launch cailrun ./early
    assert_counter '.bcast | [.calls + .native.too_small, .native.no_agreement] | @csv' 6,6
}

@test "native messages move during an offloaded call, though a probe makes no progress" {
    # As with PSM2, which answers a probe by itself.
    cat >probe.c <<'C'
int PMPI_Iprobe(int source, int tag, void *comm, int *found) { return *found = 0; }
C
    cc -shared -fPIC -o probe.so probe.c
    make -s -C "$BUILD" tests/shim/cases
    SHIM+=:$PWD/probe.so MPI_TIMEOUT=30 assert_expected mpi_run 2 "$CASES" pending_send
}
