shim_test_cppflags = $(AM_CPPFLAGS) $(MPI_CFLAGS)
shim_test_libs = tests/shim/libharness.la $(MPI_LIBS) -lm

check_LTLIBRARIES += tests/shim/libharness.la
tests_shim_libharness_la_SOURCES = \
	tests/shim/blocks.c tests/shim/blocks.h \
	tests/shim/harness.c tests/shim/harness.h \
	tests/shim/shapes.c tests/shim/shapes.h
tests_shim_libharness_la_CPPFLAGS = $(shim_test_cppflags)

check_PROGRAMS += tests/shim/cases
tests_shim_cases_SOURCES = \
	tests/shim/broadcasts.c \
	tests/shim/cases.c tests/shim/cases.h \
	tests/shim/declines.c \
	tests/shim/faults.c \
	tests/shim/gathers.c \
	tests/shim/habits.c \
	tests/shim/layouts.c \
	tests/shim/lifetimes.c \
	tests/shim/locking.c \
	tests/shim/reductions.c \
	tests/shim/requests.c \
	tests/shim/routes.c
tests_shim_cases_CPPFLAGS = $(shim_test_cppflags)
tests_shim_cases_LDADD = $(shim_test_libs)

# Preloaded; -rpath makes libtool build a shared object.
check_LTLIBRARIES += tests/shim/counting.la
tests_shim_counting_la_LDFLAGS = -module -avoid-version -rpath $(libdir)

# These three export stand-ins for functions of cail.h.
check_PROGRAMS += tests/shim/replays
tests_shim_replays_SOURCES = tests/shim/replays.c
tests_shim_replays_CPPFLAGS = $(shim_test_cppflags)
tests_shim_replays_LDADD = $(shim_test_libs)
tests_shim_replays_LDFLAGS = -export-dynamic

check_PROGRAMS += tests/shim/rescues
tests_shim_rescues_CPPFLAGS = $(shim_test_cppflags)
tests_shim_rescues_LDADD = $(shim_test_libs)
tests_shim_rescues_LDFLAGS = -export-dynamic

check_PROGRAMS += tests/shim/staging
tests_shim_staging_SOURCES = tests/shim/staging.c
tests_shim_staging_CPPFLAGS = $(shim_test_cppflags)
tests_shim_staging_LDADD = $(shim_test_libs)
tests_shim_staging_LDFLAGS = -export-dynamic

# And this one, for device memory.
check_PROGRAMS += tests/shim/persistent
tests_shim_persistent_SOURCES = tests/shim/persistent.c
tests_shim_persistent_CPPFLAGS = $(shim_test_cppflags)
tests_shim_persistent_LDADD = $(shim_test_libs)
tests_shim_persistent_LDFLAGS = -export-dynamic

check_PROGRAMS += tests/shim/overhead
tests_shim_overhead_CPPFLAGS = $(shim_test_cppflags)
tests_shim_overhead_LDADD = $(MPI_LIBS) -lm

check_LTLIBRARIES += tests/shim/librandom.la
tests_shim_librandom_la_SOURCES = \
	tests/shim/random_buffer.c tests/shim/random_buffer.h \
	tests/shim/random_call.c tests/shim/random_call.h \
	tests/shim/random_data.c tests/shim/random_data.h \
	tests/shim/random_device.c tests/shim/random_device.h \
	tests/shim/random_draw.c tests/shim/random_draw.h \
	tests/shim/random_issue.c \
	tests/shim/random_numbers.h
tests_shim_librandom_la_CPPFLAGS = $(shim_test_cppflags)
random_test_libs = tests/shim/librandom.la $(shim_test_libs) -ldl

check_PROGRAMS += tests/shim/late tests/shim/random tests/shim/small
tests_shim_late_CPPFLAGS = $(shim_test_cppflags)
tests_shim_late_LDADD = $(random_test_libs)
tests_shim_random_CPPFLAGS = $(shim_test_cppflags)
tests_shim_random_LDADD = $(random_test_libs)
tests_shim_small_CPPFLAGS = $(shim_test_cppflags)
tests_shim_small_LDADD = $(random_test_libs)
if HAVE_CUDA
if HAVE_CMOCKA
EXTRA_tests_shim_random_DEPENDENCIES = tests/gpu/simulated/driver.la \
	tests/gpu/simulated/module.la tests/gpu/simulated/nvml.la
endif
endif

EXTRA_DIST += \
	tests/shim/bindings.F90 \
	tests/shim/broadcast.bats \
	tests/shim/cailrun.bats \
	tests/shim/deferred.bats \
	tests/shim/dropin.bats \
	tests/shim/inputs \
	tests/shim/gathers.bats \
	tests/shim/interposing.bats \
	tests/shim/jobs.bash \
	tests/shim/late.bats \
	tests/shim/other-mpis.bats \
	tests/shim/persistent.F90 \
	tests/shim/persistent.bats \
	tests/shim/programs.bats \
	tests/shim/random.bash \
	tests/shim/random.bats \
	tests/shim/real-programs \
	tests/shim/recovery.bats \
	tests/shim/settings.bats \
	tests/shim/small.bats
