check_PROGRAMS += tests/heap/model
tests_heap_model_SOURCES = tests/heap/model.c tests/heap/support.h
tests_heap_model_LDADD = libcail-client/libcail-client.la

check_PROGRAMS += tests/heap/habits
tests_heap_habits_SOURCES = \
	tests/heap/habits.c \
	tests/heap/habits.h \
	tests/heap/habits_cache.c \
	tests/heap/habits_forks.c \
	tests/heap/habits_growth.c \
	tests/heap/habits_limits.c \
	tests/heap/habits_pages.c
tests_heap_habits_LDADD = libcail-client/libcail-client.la

check_PROGRAMS += tests/heap/job
tests_heap_job_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_heap_job_LDADD = $(MPI_LIBS)

check_PROGRAMS += tests/heap/bench_memory

EXTRA_DIST += tests/heap/collectives.bats tests/heap/malloc.bats
