noinst_LTLIBRARIES += tests/bench/libdriver.la
tests_bench_libdriver_la_SOURCES = tests/bench/driver.c tests/bench/driver.h
tests_bench_libdriver_la_LIBADD = -ldl

bin_PROGRAMS += tests/bench/cail-bench
tests_bench_cail_bench_SOURCES = \
	tests/bench/bench.h \
	tests/bench/calls.c \
	tests/bench/device.c \
	tests/bench/host.c \
	tests/bench/links.c \
	tests/bench/main.c \
	tests/bench/measure.c \
	tests/bench/nccl.c \
	tests/bench/offload.c \
	tests/bench/options.c \
	tests/bench/report.c \
	tests/bench/training.c \
	tests/bench/works.c
tests_bench_cail_bench_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS) -fopenmp-simd
tests_bench_cail_bench_LDADD = tests/bench/libdriver.la libcail-client/libcail-client.la \
	proto/libproto.la $(MPI_LIBS) $(JANSSON_LIBS) -ldl -lm
# For a tree that was moved.
tests_bench_cail_bench_LDFLAGS = $(AM_LDFLAGS) -Wl,-rpath,'$$ORIGIN/../lib'

EXTRA_DIST += tools/compare tools/comparison tools/growth tools/make-peer-bundle tools/plot
EXTRA_DIST += tools/peer-bench.c tools/prune-fatbin tools/take-figures tools/wire-bound
EXTRA_DIST += tests/bench/bench.bats tests/bench/compare.bats tests/bench/wire-bound.bats
EXTRA_DIST += tools/bundle.bash tools/machine.py tools/make-programs-bundle tools/whole-programs
EXTRA_DIST += tools/whole_programs tests/bench/take-figures.bats tests/bench/whole-programs.bats

# Built with `all`, since two areas use it. Without -rpath libtool would make only an archive.
noinst_LTLIBRARIES += tests/bench/libcail-corrupt.la
tests_bench_libcail_corrupt_la_SOURCES = tests/bench/corrupt.c
tests_bench_libcail_corrupt_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_bench_libcail_corrupt_la_LIBADD = $(MPI_LIBS)
tests_bench_libcail_corrupt_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
