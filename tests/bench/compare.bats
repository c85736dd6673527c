#!/usr/bin/env bats
# tools/compare and tools/plot.
load ../helpers

compare() {
    "$SOURCE/tools/compare" --prefix "$PREFIX" --output out --max-bytes 32768 --time 0 "$@"
}

# bats test_tags=soak
@test "compare runs each contender, and CAIL's calls are offloaded" {
    skip_if_sanitized 'compare preloads only the shim'
    run -0 compare --sections overlap training --ranks 2 --collectives allreduce --compute 0.0001 \
        --contenders cail
    assert_equal "$(cut -d, -f1,4,5,9 out/results.csv | LC_ALL=C sort -u)" "$(printf '%s\n' \
        {compute,overlap},{cail\,32768\,1,ompi4\,32768\,} section,contender,bytes,offloaded \
        training{,-overlap},{cail\,32768\,1,ompi4\,32768\,})"
    assert_contains "$(<out/summary.md)" 'speed against the blocking call'
    assert_contains "$(<out/summary.md)" '| training-overlap | 2 | cail |'
}

# bats test_tags=soak
@test "compare runs four named nodes, for each value of a setting and under both MPIs" {
    skip_if_sanitized 'compare preloads only the shim'
    unshare --uts --mount true || skip 'this machine allows no namespaces'
    run -0 compare --sections network --max-bytes 48 --vary daemon.workers=1 \
        --contenders cail ompi4-han ompi5-han ${OMPI5_BUNDLE:+--peer-bundle "$OMPI5_BUNDLE"}
    assert_equal "$(awk -F, '$5 == 48 { print $2, $4, $9, ($10 > 0) }' out/results.csv | LC_ALL=C sort)" \
        "$(printf '%s\n' 'allreduce cail 1 1' 'allreduce cail workers=1 1 1' 'allreduce ompi4-han  0' \
            ${OMPI5_BUNDLE:+'allreduce ompi5-han  0'} 'alltoall cail 1 1' 'alltoall cail workers=1 1 1')"
}

# bats test_tags=soak
@test "compare runs nodes of one, two and four ranks beside the MPI beneath" {
    skip_if_sanitized 'compare preloads only the shim'
    unshare --uts --mount true || skip 'this machine allows no namespaces'
    run -0 compare --sections per_node --max-bytes 128 --collectives allreduce
    assert_equal "$(cut -d, -f3,4,9 out/results.csv | xargs)" \
        "$(echo ranks,contender,offloaded {4,8,16},{cail\,1,ompi4\,})"
    assert_contains "$(<out/summary.md)" 'per_node, 16 ranks, cail: at each size'
}

@test "compare times and checks every collective, with a late rank and against the MPI beneath" {
    skip_if_sanitized 'compare preloads only the shim'
    (($(nproc) >= 2)) || skip 'each rank needs a processor'
    run -0 compare --sections peers late defaults --ranks 2 --sizes 1K --contenders cail ompi4 impi
    assert_equal "$(cut -d, -f1,4 out/results.csv | LC_ALL=C sort | uniq -c | xargs)" \
        "$(echo 12\ {defaults,late,peers},{cail,ompi4} 1 section,contender)"
    assert_contains "$output" 'impi is left out'
    "$SOURCE/tools/plot" out/results.csv plots
}

@test "compare leaves out wrong results, and fails" {
    skip_if_sanitized 'compare preloads only the shim'
    mkdir -p corrupt/lib
    ln -s "$PREFIX"/{bin,sbin} corrupt
    echo 'int MPI_Scatter(void) { return 0; }' | cc -shared -fPIC -x c -o corrupt/lib/libcail.so -
    run -1 compare --prefix corrupt --sections defaults --ranks 3 --sizes 64 --collectives scatter
    assert_contains "$output" 'cail: WRONG scatter results'
    assert_equal "$(cut -d, -f4 out/results.csv | xargs)" 'contender ompi4'
}

@test "compare goes on after a job that times out, and says so" {
    run -1 compare --sections overlap --timeout 0.01
    assert_contains "$(<out/summary.md)" 'allreduce, 8 ranks, cail-heap: no end within'
    assert_contains "$(<out/summary.md)" 'collectives, 14 ranks, cail: no end within'
}

@test "plot takes the best peer at each size and the geometric mean over sizes" {
    cat >results.csv <<'CSV'
section,collective,ranks,contender,bytes,seconds,rounds,hidden,offloaded
host,allreduce,8,cail,32768,1e-05,5,,1
host,allreduce,8,ompi4,32768,2e-05,5,,
host,allreduce,8,ompi5-ucc,32768,3e-05,5,,
host,allreduce,8,copy,32768,1e-06,5,,
host,allreduce,8,cail,67108864,0.01,5,,1
host,allreduce,8,cail-shared,67108864,0.04,5,,1
host,allreduce,8,ompi4,67108864,0.2,5,,
host,allreduce,8,ompi5-ucc,67108864,0.08,5,,
CSV
    "$SOURCE/tools/plot" results.csv out
    run -0 cat out/tables.md
    assert_contains "$output" "8 ranks, cail, 32 KiB to 64 MiB | 2x | 4.00x (2.00 to 8.00) | met |"
    assert_contains "$output" "cail-shared, 32 KiB to 64 MiB | 2.7x | 2.00x (2.00 to 2.00) | MISSED |"
    assert_contains "$output" "14 ranks, cail, 32 KiB to 64 MiB | 2x |  | not measured |"
    python3 -c 'import sys, xml.dom.minidom as m; m.parse(sys.argv[1])' out/host-allreduce-8.svg

    echo nonsense >>results.csv
    run -2 "$SOURCE/tools/plot" results.csv out
    assert_contains "$output" "cannot read results.csv"
}

@test "the summary holds each contender's best pass to the mean and the floor, and names each loss" {
    cat >results.csv <<'CSV'
section,collective,ranks,contender,bytes,seconds,rounds,hidden,offloaded
peers,barrier,8,cail,0,4e-06,5,,
peers,barrier,8,cail,0,1e-06,5,,
peers,barrier,8,impi,0,2e-06,5,,
peers,barrier,8,ompi4,0,3e-06,5,,
peers,bcast,8,cail,8,1e-06,5,,
peers,bcast,8,cail,64,2e-06,5,,
peers,bcast,8,mpich,8,8e-06,5,,
peers,bcast,8,mvapich,64,1e-06,5,,
late,reduce,8,cail,64,1e-06,5,,
late,reduce,8,ompi4,64,3e-06,5,,
late,reduce,8,impi,64,2e-06,5,,
defaults,gather,3,cail,64,1e-06,5,,
defaults,gather,3,cail,512,4e-06,5,,
defaults,gather,3,ompi4,64,2e-06,5,,
defaults,gather,3,ompi4,512,2e-06,5,,
mps,scatter,2,cail,32768,1e-05,5,,1
mps,scatter,2,ompi5-ucc,32768,3e-05,5,,
mps,scatter,2,nccl,32768,2e-05,5,,
CSV
    "$SOURCE/tools/plot" results.csv out
    run -0 cat out/tables.md
    assert_contains "$output" "| barrier | 2.00 | 2.00 | 1.1 | met | 3.00 |"
    assert_contains "$output" "| bcast | 2.00 | 0.50 at 64 B | 1.3 | MISSED: under 0.85, 7 of 9 sizes not measured |"
    assert_contains "$output" "| reduce | 1.0 / 3.0 / 2.0 |"
    assert_contains "$output" "| 3 | 2 | 1.00 | 0.50 | MISSED | gather 0.50 at 512 B |"
    assert_contains "$output" "| scatter | 3.00 | 3.00 at 32 KiB | 2.00 | 2.00 at 32 KiB | 2.00 | met |"
}

@test "between nodes each range has its own mean, for each setting, with the daemon's cores" {
    cat >results.csv <<'CSV'
section,collective,ranks,contender,bytes,seconds,rounds,hidden,offloaded,daemon_cores
network,allreduce,12,cail,4,1e-05,5,,1,0.5
network,allreduce,12,cail,16384,1e-05,5,,1,1.5
network,allreduce,12,cail channels=2,16384,4e-05,5,,1,2
network,allreduce,12,ompi4,4,1e-05,5,,,
network,allreduce,12,ompi4,16384,9e-05,5,,,
network,allreduce,12,ompi5-han,16384,4e-05,5,,,
network,alltoall,12,cail,32736,1e-05,5,,1,1
network,alltoall,12,cail,65520,1e-05,5,,1,1
network,alltoall,12,ompi4,32736,1e-05,5,,,
network,alltoall,12,ompi4,65520,3e-05,5,,,
CSV
    "$SOURCE/tools/plot" results.csv out
    run -0 cat out/tables.md
    assert_contains "$output" "cail, 4 B to 16 KiB | 1.2x | 2.00x (1.00 to 4.00), 1.00 cores a daemon | met |"
    assert_contains "$output" "cail channels=2, 4 B to 16 KiB | 1.2x | 1.00x (1.00 to 1.00), 2.00 cores a daemon | MISSED |"
    assert_contains "$output" "cail, 48 B to 32 KiB | 1.5x | 1.00x (1.00 to 1.00), 1.00 cores a daemon | MISSED |"
    assert_contains "$output" "cail, 64 KiB to 16 MiB | 1x | 3.00x (3.00 to 3.00), 1.00 cores a daemon | only to 63.98 KiB |"
}
