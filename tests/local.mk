include tests/algorithms/local.mk
include tests/link/local.mk
include tests/gpu/local.mk
include tests/shim/local.mk
include tests/front/local.mk
include tests/heap/local.mk
include tests/collectives/local.mk
include tests/bench/local.mk
include tests/admin/local.mk
include tests/client/local.mk
include tests/compat/local.mk
include tests/faults/local.mk
include tests/pytorch/local.mk
include tests/report/local.mk

EXTRA_DIST += quickstart tests/run tests/helpers.bash tests/processes.bash \
	tests/mpi_functions.h tests/native.h tests/oracle.h tests/proc.h

.PHONY: test-programs
# In two steps: `all` starts a second make, which under -j would build the same objects at once.
test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_LTLIBRARIES)

# `make check TESTS_ARGS='link shim/routes.bats'` runs a part.
check-local: $(check_PROGRAMS) $(check_LTLIBRARIES)
	MAKE='$(MAKE)' $(srcdir)/tests/run -C . $(TESTS_ARGS)

# How tests/run reads this file's variables.
print-%:
	@: $(info $($*))
