include_HEADERS += libcail-client/cail.h libcail-client/cail-profile.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = libcail-client/cail.pc

# The allocator, which libcail-heap.so contains too. Link it before libproto.la.
noinst_LTLIBRARIES += libcail-client/libarena.la
libcail_client_libarena_la_SOURCES = \
	libcail-client/arena/arena.c libcail-client/arena/arena.h \
	libcail-client/arena/cache.c libcail-client/arena/cache.h \
	libcail-client/arena/collapse.c libcail-client/arena/collapse.h \
	libcail-client/arena/free.c \
	libcail-client/arena/heaps.c libcail-client/arena/heaps.h \
	libcail-client/arena/inherit.c libcail-client/arena/inherit.h \
	libcail-client/arena/lookup.c \
	libcail-client/arena/pages.c libcail-client/arena/pages.h \
	libcail-client/arena/regions.c libcail-client/arena/regions.h \
	libcail-client/arena/reuse.c libcail-client/arena/reuse.h \
	libcail-client/arena/spans.c libcail-client/arena/spans.h \
	libcail-client/arena/take.c \
	libcail-client/arena/tree.c libcail-client/arena/tree.h

noinst_LTLIBRARIES += libcail-client/libuser_daemon.la
libcail_client_libuser_daemon_la_SOURCES = libcail-client/user_daemon.c libcail-client/user_daemon.h

lib_LTLIBRARIES += libcail-client/libcail-client.la
libcail_client_libcail_client_la_SOURCES = \
	libcail-client/average.c libcail-client/average.h \
	libcail-client/client.c libcail-client/client.h \
	libcail-client/collective.c \
	libcail-client/damage.c \
	libcail-client/failure.c libcail-client/failure.h \
	libcail-client/operation.c libcail-client/operation.h \
	libcail-client/statistics.c \
	libcail-client/waiter.c libcail-client/waiter.h \
	libcail-client/assist/ahead.c libcail-client/assist/ahead.h \
	libcail-client/assist/assist.c libcail-client/assist/assist.h \
	libcail-client/assist/attach.c libcail-client/assist/attach.h \
	libcail-client/assist/barrier.c libcail-client/assist/barrier.h \
	libcail-client/assist/offer.c libcail-client/assist/offer.h \
	libcail-client/assist/relay.c libcail-client/assist/relay.h \
	libcail-client/assist/rounds.c libcail-client/assist/rounds.h \
	libcail-client/assist/scratch.c libcail-client/assist/scratch.h \
	libcail-client/assist/window.c libcail-client/assist/window.h \
	libcail-client/group/formation.c \
	libcail-client/group/group.c libcail-client/group/group.h \
	libcail-client/group/local_peer.c libcail-client/group/local_peer.h \
	libcail-client/group/members.c libcail-client/group/members.h \
	libcail-client/group/rendezvous.c \
	libcail-client/memory/copy.c \
	libcail-client/memory/device.c libcail-client/memory/device.h \
	libcail-client/memory/driver.c libcail-client/memory/driver.h \
	libcail-client/memory/exports.c libcail-client/memory/exports.h \
	libcail-client/memory/heap.c libcail-client/memory/heap.h \
	libcail-client/memory/hold.c libcail-client/memory/hold.h \
	libcail-client/memory/program_memory.c libcail-client/memory/program_memory.h \
	libcail-client/memory/vmm.c libcail-client/memory/vmm.h \
	libcail-client/profile/part.c \
	libcail-client/profile/report.c \
	libcail-client/profile/timeline.c libcail-client/profile/timeline.h \
	libcail-client/profile/totals.c libcail-client/profile/totals.h \
	libcail-client/stage/host_staging.c libcail-client/stage/host_staging.h \
	libcail-client/stage/staging.c libcail-client/stage/staging.h \
	libcail-client/submit/backlog.c libcail-client/submit/backlog.h \
	libcail-client/submit/claims.c libcail-client/submit/claims.h \
	libcail-client/submit/daemon.c libcail-client/submit/daemon.h \
	libcail-client/submit/takeover.c libcail-client/submit/takeover.h \
	libcail-client/stage/undo.c libcail-client/stage/undo.h \
	libcail-client/submit/notice.c \
	libcail-client/submit/pending.c libcail-client/submit/pending.h \
	libcail-client/submit/pieces.c libcail-client/submit/pieces.h \
	libcail-client/submit/queued.c \
	libcail-client/submit/request.c libcail-client/submit/request.h
libcail_client_libcail_client_la_LIBADD = libcail-client/libarena.la \
	libcail-client/libuser_daemon.la proto/libreduce.la \
	proto/libproto.la
libcail_client_libcail_client_la_LDFLAGS = -version-info 1:0:1 -no-undefined \
	-Wl,--version-script=$(srcdir)/libcail-client/libcail-client.map
EXTRA_libcail_client_libcail_client_la_DEPENDENCIES = libcail-client/libcail-client.map
EXTRA_DIST += libcail-client/libcail-client.map

noinst_PROGRAMS += libcail-client/example/cail-example
libcail_client_example_cail_example_SOURCES = libcail-client/example/example.c
libcail_client_example_cail_example_LDADD = libcail-client/libcail-client.la

exampledir = $(docdir)/examples
dist_example_DATA = libcail-client/example/example.c
