unit_tests += tests/admin/config tests/admin/placement
config_test_libs = caild/config/libconfig.la caild/link/liblink.la caild/liblog.la \
	proto/libproto.la $(CMOCKA_LIBS)
tests_admin_config_LDADD = $(config_test_libs)
tests_admin_config_SOURCES = tests/admin/config.c
tests_admin_placement_LDADD = $(config_test_libs)
tests_admin_placement_SOURCES = tests/admin/placement.c

check_PROGRAMS += tests/admin/job
tests_admin_job_SOURCES = tests/admin/job.c
tests_admin_job_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_admin_job_LDADD = $(MPI_LIBS)

check_PROGRAMS += tests/admin/brief-jobs
tests_admin_brief_jobs_SOURCES = tests/admin/brief-jobs.c
tests_admin_brief_jobs_LDADD = libcail-client/libcail-client.la

EXTRA_DIST += \
	tests/admin/admin.bash \
	tests/admin/alerts.yml \
	tests/admin/cailctl.bats \
	tests/admin/doctor.bats \
	tests/admin/files.bats \
	tests/admin/guest.bash \
	tests/admin/guest.sh \
	tests/admin/guest-upgrade.sh \
	tests/admin/history.bats \
	tests/admin/jobs.bats \
	tests/admin/manuals.bats \
	tests/admin/packages.bats \
	tests/admin/partition.bats \
	tests/admin/runner.bats \
	tests/admin/tune.bats \
	tests/admin/tune-network.bats
