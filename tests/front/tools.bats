# Profilers and memory checkers beside CAIL, and the report of a job that CAIL took no part in.
load ../helpers
load ../shim/jobs
load front

assert_profiled_and_offloaded() {
    assert_offloads 2 2 "$@"
    assert_lines errors 'profiler: 1 rank, 1 dup, 1 allreduce' 2
    assert_silent
}

check_profilers() {
    compile libprofiler.so profiler.c
    compile app app.c
    compile linked app.c -L. -lprofiler "-Wl,-rpath,$PWD"
    compile built-in app.c "$FRONT/profiler.c"
    compile linked.so app.c -L. -lprofiler "-Wl,-rpath,$PWD"
    cc -o loader "$FRONT/loader.c"
    assert_profiled_and_offloaded cailrun ./linked
    assert_profiled_and_offloaded cailrun ./built-in
    assert_profiled_and_offloaded cailrun ./loader ./linked.so
    assert_profiled_and_offloaded env "LD_PRELOAD=$PWD/libprofiler.so:$SHIM" ./app
    assert_profiled_and_offloaded env "LD_PRELOAD=$SHIM:$PWD/libprofiler.so" ./app
}

@test "a profiler sees each call once, and it is offloaded: Open MPI" {
    check_profilers
}

@test "a profiler sees each call once, and it is offloaded: MPICH" {
    use_debian_mpich
    check_profilers
}

@test "a program with AddressSanitizer runs as it is, and keeps its options" {
    compile app app.c -fsanitize=address
    # Open MPI leaks, so the job fails unless the option gets through.
    ASAN_OPTIONS=detect_leaks=0 assert_offloads 2 2 cailrun ./app
}

# bats test_tags=soak
@test "valgrind runs a job that is offloaded, and finds no fault in CAIL" {
    need valgrind
    compile app app.c -g
    assert_offloads 2 2 cailrun valgrind --quiet --num-callers=2 ./app
    refute_contains "$(grep -E '(at|by) 0x' errors)" cail
    refute_contains "$(<errors)" 'Invalid read'
}

@test "--report names the limit that kept a non-blocking call native" {
    compile app app.c
    CAIL_IALLTOALL_RANKS_MAX=1 launch cailrun --report ./app
    assert_contains "$(<errors)" 'over 1 rank a node; raise CAIL_IALLTOALL_RANKS_MAX'
}

@test "--report says why CAIL took no part" {
    cat >direct.c <<'C'
#include "tests/native.h"
int main(int argc, char **argv)
{
    int initialized;
    return argc == 1 ? MPI_Initialized(&initialized)
                     : NATIVE(Init)(&argc, &argv) || NATIVE(Finalize)();
}
C
    mpicc -D_GNU_SOURCE -I"$SOURCE" -o direct direct.c
    launch cailrun --report ./direct
    assert_one_line 'took no part in direct: it never called MPI_Init'
    launch cailrun --report ./direct init
    assert_one_line 'its MPI_Init went to MPI directly'

    echo 'const int zero = 0; int main(void) { return zero; }' | cc -fsanitize=address -x c -o plain -
    launch cailrun --report ./plain
    assert_one_line 'it loaded no MPI library'
    CAIL_SOCKET=$PWD/new.sock cailrun --report ./plain 2>errors 3>&-
    assert_one_line 'it loaded no MPI library'

    # A wrapper script and its tools have nothing to explain.
    compile app app.c
    launch cailrun --report bash -c './plain; ./app; exit'
    refute_contains "$(<errors)" 'took no part'
}

@test "--report names an MPI that is linked into the program" {
    use_debian_mpich
    local archive libraries
    archive=$(cc -print-file-name=libmpich.a)
    [[ -f $archive ]] || skip "MPICH has no static library"
    read -ra libraries < <(ldd "${archive%.a}.so" | awk '$2 == "=>" { print $3 }' | xargs)
    compile app app.c "$archive" "${libraries[@]}"
    assert_offloads 0 0 cailrun --report ./app
    assert_one_line 'its MPI is linked statically'
}
