noinst_LTLIBRARIES += tests/client/librig.la
tests_client_librig_la_SOURCES = \
	tests/client/children.c tests/client/children.h \
	tests/client/job.c tests/client/job.h \
	tests/client/node.c tests/client/node.h \
	tests/client/require.c tests/client/require.h
tests_client_librig_la_LIBADD = proto/libproto.la $(JANSSON_LIBS)
client_test_libs = tests/client/librig.la libcail-client/libcail-client.la

check_PROGRAMS += tests/client/bench_fairness
tests_client_bench_fairness_SOURCES = tests/client/bench_fairness.c
tests_client_bench_fairness_LDADD = $(client_test_libs)

check_PROGRAMS += tests/client/chaos_job
tests_client_chaos_job_SOURCES = tests/client/chaos_job.c
tests_client_chaos_job_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_client_chaos_job_LDADD = tests/bench/libdriver.la proto/libproto.la $(MPI_LIBS)
EXTRA_DIST += tools/chaos tools/chaos_rig.py
