unit_tests += tests/algorithms/test_reduce tests/algorithms/test_schedules \
	tests/algorithms/test_engine tests/algorithms/test_crew

algorithms_test_libs = caild/algorithms/libalgorithms.la proto/libreduce.la proto/libproto.la \
	$(CMOCKA_LIBS)

tests_algorithms_test_reduce_SOURCES = tests/algorithms/test_reduce.c \
	tests/algorithms/oracle.c tests/algorithms/oracle.h tests/algorithms/unit.h
tests_algorithms_test_reduce_LDADD = $(algorithms_test_libs) -lm

tests_algorithms_test_schedules_SOURCES = tests/algorithms/test_schedules.c \
	tests/algorithms/costs.c tests/algorithms/costs.h tests/algorithms/unit.h
tests_algorithms_test_schedules_LDADD = $(algorithms_test_libs)

tests_algorithms_test_engine_CFLAGS = $(AM_CFLAGS)
tests_algorithms_test_engine_SOURCES = caild/engine/guarded_copy.c tests/algorithms/test_engine.c tests/algorithms/unit.h
tests_algorithms_test_engine_LDADD = $(algorithms_test_libs)

tests_algorithms_test_crew_CFLAGS = $(AM_CFLAGS)
tests_algorithms_test_crew_SOURCES = caild/engine/crew.c tests/algorithms/test_crew.c \
	tests/algorithms/unit.h
tests_algorithms_test_crew_LDADD = $(CMOCKA_LIBS)

noinst_PROGRAMS += tests/algorithms/model
tests_algorithms_model_LDADD = caild/algorithms/libalgorithms.la proto/libproto.la

EXTRA_DIST += tests/algorithms/model.bats
