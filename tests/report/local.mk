check_PROGRAMS += tests/report/job
tests_report_job_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_report_job_LDADD = $(MPI_LIBS)

EXTRA_DIST += tests/report/late.f90 tests/report/report.bats
