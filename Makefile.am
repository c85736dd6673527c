ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) -I$(srcdir)/proto \
	-I$(srcdir)/libcail-client -DBINDIR='"$(bindir)"' -DSBINDIR='"$(sbindir)"' \
	-DLIBDIR='"$(libdir)"' -DSYSCONFDIR='"$(sysconfdir)"' \
	$(LIBEVENT_CFLAGS) $(INIH_CFLAGS) $(JANSSON_CFLAGS) $(SYSTEMD_CFLAGS) $(HWLOC_CFLAGS) \
	$(CRYPTO_CFLAGS) $(LIBDW_CFLAGS) $(RDMA_CFLAGS) $(CMOCKA_CFLAGS)
# Fused multiply-add would make results depend on the processor.
AM_CFLAGS = -std=gnu11 -Wall -Wextra -Wconversion -ffp-contract=off -pthread

bin_PROGRAMS =
sbin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
include_HEADERS =
CLEANFILES =
EXTRA_DIST = README.md autogen.sh docs .ci/run .clang-format .clang-tidy .gitignore

# One program for each entry, written with cmocka; tests/run runs them.
unit_tests =
if HAVE_CMOCKA
check_PROGRAMS += $(unit_tests)
endif

include proto/local.mk
include libcail-client/local.mk
include libcail-heap/local.mk
include caild/local.mk
include cuda/local.mk
include shim/local.mk
include pytorch/local.mk
include etc/local.mk
include man/local.mk
include tests/local.mk
