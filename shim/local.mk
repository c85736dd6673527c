# The front, which programs preload. It needs only libc.
lib_LTLIBRARIES += shim/libcail.la
shim_libcail_la_SOURCES = \
	shim/intercepted.h \
	shim/log.c shim/log.h \
	shim/module.h \
	shim/parameters.h \
	shim/front/dispatch.c shim/front/dispatch.h \
	shim/front/exports.c shim/front/exports.h \
	shim/front/library.c shim/front/library.h \
	shim/front/narrowing.c shim/front/narrowing.h \
	shim/front/notice.c shim/front/notice.h \
	shim/front/objects.c shim/front/objects.h \
	shim/front/substitutes.c shim/front/substitutes.h
shim_libcail_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
shim_libcail_la_LDFLAGS = -avoid-version -export-symbols-regex '^P?MPIX?_'
shim_libcail_la_LIBADD = proto/libproto.la

# The modules: the same sources, built with each family's mpi.h.
module_sources = \
	shim/entry.c \
	shim/log.c shim/log.h \
	shim/runtime.c shim/runtime.h \
	shim/close/alarm.c shim/close/alarm.h \
	shim/close/closing.c shim/close/closing.h \
	shim/close/deferred.c shim/close/deferred.h \
	shim/close/other_libraries.c shim/close/other_libraries.h \
	shim/close/replay.c shim/close/replay.h \
	shim/close/rescue.c \
	shim/describe/buffer.c shim/describe/buffer.h \
	shim/describe/call.c shim/describe/call.h \
	shim/describe/kept.c shim/describe/kept.h \
	shim/describe/types.c shim/describe/types.h \
	shim/describe/uneven.c shim/describe/uneven.h \
	shim/execute/blocking.c shim/execute/blocking.h \
	shim/execute/native.c shim/execute/native.h \
	shim/execute/nonblocking.c shim/execute/nonblocking.h \
	shim/execute/offload.c shim/execute/offload.h \
	shim/execute/persistent.c shim/execute/persistent.h \
	shim/mpi/comm.c shim/mpi/comm.h \
	shim/mpi/construction.c shim/mpi/construction.h \
	shim/mpi/family.c shim/mpi/family.h \
	shim/mpi/imports.c shim/mpi/imports.h \
	shim/mpi/memory.c shim/mpi/memory.h \
	shim/mpi/proxy.c shim/mpi/proxy.h \
	shim/mpi/request_table.h \
	shim/mpi/status.c shim/mpi/status.h \
	shim/profile/profile.c shim/profile/profile.h \
	shim/profile/report.c shim/profile/report.h \
	shim/profile/requests.c shim/profile/requests.h \
	shim/profile/sites.c shim/profile/sites.h \
	shim/route/agreement.c shim/route/agreement.h \
	shim/route/connection.c shim/route/connection.h \
	shim/route/declines.h \
	shim/route/limits.c shim/route/limits.h \
	shim/route/ranges.c shim/route/ranges.h \
	shim/route/route.c shim/route/route.h \
	shim/route/settings.c shim/route/settings.h \
	shim/route/small_calls.h
module_cflags = $(AM_CFLAGS) -fvisibility=hidden -fno-plt
# $ORIGIN finds libcail-client.so in a tree that was moved. The loader reads 16 bytes after the $,
# which valgrind reports unless the path is that long.
module_ldflags = -module -avoid-version -export-symbols-regex '^cail_module$$' \
	-Wl,-rpath,'$$ORIGIN/../$(PACKAGE)/..'
module_libs = libcail-client/libcail-client.la proto/libproto.la

pkglib_LTLIBRARIES = shim/cail-abi.la
shim_cail_abi_la_SOURCES = $(module_sources) shim/abi/mpi.h
shim_cail_abi_la_CPPFLAGS = -I$(srcdir)/shim/abi $(AM_CPPFLAGS)
shim_cail_abi_la_CFLAGS = $(module_cflags)
shim_cail_abi_la_LDFLAGS = $(module_ldflags)
shim_cail_abi_la_LIBADD = $(module_libs)

if HAVE_MPICH
pkglib_LTLIBRARIES += shim/cail-mpich.la
shim_cail_mpich_la_SOURCES = $(module_sources)
shim_cail_mpich_la_CFLAGS = $(module_cflags) $(MPICH_CFLAGS)
shim_cail_mpich_la_LDFLAGS = $(module_ldflags)
shim_cail_mpich_la_LIBADD = $(module_libs)
endif

# Only this one links its MPI, whose predefined handles are the addresses of variables.
if HAVE_OPENMPI
pkglib_LTLIBRARIES += shim/cail-openmpi.la
shim_cail_openmpi_la_SOURCES = $(module_sources)
shim_cail_openmpi_la_CFLAGS = $(module_cflags) $(OPENMPI_CFLAGS)
shim_cail_openmpi_la_LDFLAGS = $(module_ldflags)
shim_cail_openmpi_la_LIBADD = $(module_libs) $(OPENMPI_LIBS)
endif

# Libtool links a module again as it installs it. Automake must not see the target's name.
install_modules = install-pkglibLTLIBRARIES
$(install_modules): install-libLTLIBRARIES

# The front looks in cail/ beside itself, also in the build tree.
$(pkglib_LTLIBRARIES): | shim/.libs/$(PACKAGE)
shim/.libs/$(PACKAGE):
	$(AM_V_at)$(MKDIR_P) $(@D) && ln -sfn . $@

bin_PROGRAMS += shim/cailrun
shim_cailrun_SOURCES = shim/cailrun.c
shim_cailrun_LDADD = libcail-client/libuser_daemon.la proto/libproto.la
