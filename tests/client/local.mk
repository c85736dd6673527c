noinst_LTLIBRARIES += tests/client/librig.la
tests_client_librig_la_SOURCES = \
	tests/client/children.c tests/client/children.h \
	tests/client/job.c tests/client/job.h \
	tests/client/node.c tests/client/node.h \
	tests/client/require.c tests/client/require.h \
	tests/client/rogue.c tests/client/rogue.h \
	tests/client/suite.h
tests_client_librig_la_LIBADD = proto/libproto.la $(JANSSON_LIBS)
client_test_libs = tests/client/librig.la libcail-client/libcail-client.la

unit_tests += tests/client/test_calls
tests_client_test_calls_SOURCES = tests/client/test_calls.c
tests_client_test_calls_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_refusals
tests_client_test_refusals_SOURCES = tests/client/test_refusals.c
tests_client_test_refusals_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_bcast
tests_client_test_bcast_SOURCES = tests/client/test_bcast.c
tests_client_test_bcast_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_nonblocking
tests_client_test_nonblocking_SOURCES = tests/client/test_nonblocking.c
tests_client_test_nonblocking_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_waiting
tests_client_test_waiting_SOURCES = tests/client/test_waiting.c
tests_client_test_waiting_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_window
tests_client_test_window_SOURCES = tests/client/test_window.c
tests_client_test_window_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_setup
tests_client_test_setup_SOURCES = tests/client/test_setup.c
tests_client_test_setup_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_frameworks
tests_client_test_frameworks_SOURCES = tests/client/test_frameworks.c
tests_client_test_frameworks_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_memory
tests_client_test_memory_SOURCES = tests/client/test_memory.c
tests_client_test_memory_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_faults
tests_client_test_faults_SOURCES = tests/client/test_faults.c
tests_client_test_faults_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_guards
tests_client_test_guards_SOURCES = tests/client/test_guards.c
tests_client_test_guards_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

unit_tests += tests/client/test_limits
tests_client_test_limits_SOURCES = tests/client/test_limits.c
tests_client_test_limits_LDADD = $(client_test_libs) $(CMOCKA_LIBS)

check_PROGRAMS += tests/client/bench_fairness
tests_client_bench_fairness_SOURCES = tests/client/bench_fairness.c
tests_client_bench_fairness_LDADD = $(client_test_libs)

check_PROGRAMS += tests/client/chaos_job
tests_client_chaos_job_SOURCES = tests/client/chaos_job.c
tests_client_chaos_job_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_client_chaos_job_LDADD = tests/bench/libdriver.la proto/libproto.la $(MPI_LIBS)
check_LTLIBRARIES += tests/client/liblose-input.la
tests_client_liblose_input_la_SOURCES = tests/client/lose_input.c
tests_client_liblose_input_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_client_liblose_input_la_LIBADD = $(MPI_LIBS)
tests_client_liblose_input_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
EXTRA_DIST += tools/chaos tools/chaos_rig.py
EXTRA_DIST += tests/client/chaos.bats tests/client/daemon.bats tests/client/example.bats
