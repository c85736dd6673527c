check_PROGRAMS += tests/faults/simulation
tests_faults_simulation_SOURCES = \
	tests/faults/check.h tests/faults/random.h \
	tests/faults/sim/main.c \
	tests/faults/sim/memory.c \
	tests/faults/sim/node.c \
	tests/faults/sim/program.c \
	tests/faults/sim/rank.c \
	tests/faults/sim/scenario.c \
	tests/faults/sim/system.c \
	tests/faults/sim/values.c \
	tests/faults/sim/world.c tests/faults/sim/world.h \
	tests/faults/wires.c tests/faults/wires.h
# The library's objects, because it exports none of what the simulated ranks call.
tests_faults_simulation_LDADD = $(libcail_client_libcail_client_la_OBJECTS) \
	libcail-client/libarena.la libcail-client/libuser_daemon.la $(engine_libraries)
tests_faults_simulation_DEPENDENCIES = $(tests_faults_simulation_LDADD)
tests_faults_simulation_LDFLAGS = -Wl,--wrap=clock_gettime,--wrap=sched_yield,--wrap=poll \
	-Wl,--wrap=eventfd_write,--wrap=call_chunk_bytes,--wrap=waiter_pause,--wrap=host_run \
	-Wl,--wrap=pending_add,--wrap=pending_remove,--wrap=copy_large,--wrap=epoll_wait \
	-Wl,--wrap=getsockopt,--wrap=mapping_init,--wrap=mapping_done,--wrap=fallocate \
	-Wl,--wrap=client_call,--wrap=chunks_within,--wrap=guarded_copy

EXTRA_DIST += \
	tests/faults/bare.c tests/faults/bare.h \
	tests/faults/deferred.pml \
	tests/faults/doorbell.pml tests/faults/progress.pml tests/faults/models.bats \
	tests/faults/fuzz tests/faults/fuzz.h \
	tests/faults/fuzz-config.c tests/faults/fuzz-frames.c \
	tests/faults/fuzz-messages.c tests/faults/fuzz-ring.c \
	tests/faults/one_mapping.c tests/faults/races.c \
	tests/faults/sanitized.bats tests/faults/sanitized.mk \
	tests/faults/simulation.bats
